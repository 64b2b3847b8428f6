"""The speed of the kernels that only move data, on a GPU, beside PyTorch. The targets are those for an NVIDIA H100."""

from itertools import permutations
from statistics import geometric_mean
from typing import Any, NamedTuple

from measuring import PRECISIONS, Bench, heading, ms, row, shape_text

import clgpu_ops as clops

EVEN = (16, 256, 256, 256)
ODD = [(31, 130, 223, 225), (13, 77, 301, 199)]
MATRICES = [(16384, 4096), (16381, 4099)]
PERMUTED = (16, 128, 128, 256)
EXPANDED = [*((8, c, 1024, 1024) for c in (1, 2, 3, 5)), (8, 64, 256, 256)]


class Case(NamedTuple):
    title: str
    op: Any
    peer: Any  # The same work in PyTorch.
    shape: tuple[int, ...]
    format: str = "nhc4w4"
    order: str = "nchw"


def _core_cases(bench: Bench, n: int, c: int, h: int, w: int) -> list[Case]:
    to_nchw, to_nhwc = (lambda x: x.permute(0, 3, 1, 2).contiguous()), (lambda x: x.permute(0, 2, 3, 1).contiguous())
    tall = min(n, bench.device.max_image[1] // (-(-c // 4) * h))  # The batch whose nc4hw4 image fits.
    # The output of `expand` is four times its input, so a large input is cut down.
    small = (n, c, h, w) if n * c * h * w <= 1 << 26 else (n, c, -(-h // 2), -(-w // 2))
    return [
        Case("scale", clops.Scale(scale=2, bias=1), lambda x: x * 2 + 1, (n, c, h, w)),
        Case("expand", clops.Expand(times=(1, 1, 2, 2)), lambda x: x.repeat(1, 1, 2, 2), small),
        Case("to NCHW", clops.Transpose(), to_nchw, (n, h, w, c), "nhwc4", "nhwc"),
        Case("to NCHW", clops.Transpose(), to_nchw, (tall, h, w, c), "nc4hw4", "nhwc"),
        Case("to NHWC", clops.Transpose(), to_nhwc, (n, c, h, w), "nhwc4"),
    ]


def core(bench: Bench) -> None:
    columns = ([f"{precision}: of copy", "times eager", "times compiled"] for precision in PRECISIONS)
    heading("Core operators", "operator", "format", "input", *(each for three in columns for each in three))
    for shape in [EVEN, *ODD]:
        for case in _core_cases(bench, *shape):
            is_large_and_even, cells = shape == EVEN and case.shape[0] == EVEN[0], []
            for precision in PRECISIONS:
                name = f"{case.title} {case.format} {shape_text(case.shape)} {precision}"
                arrays = bench.tensors([case.shape], precision)
                result = bench.run(case.op, arrays, format=case.format, order=case.order, mem="image")
                share = bench.goal(name, bench.share(result), 0.95 if is_large_and_even else 0.85)
                eager, compiled = bench.peer_ms(case.peer, arrays, result) / ms(result), ""
                if is_large_and_even:
                    bench.torch.compiler.reset()
                    theirs = bench.peer_ms(bench.torch.compile(case.peer, dynamic=False), arrays, result)
                    compiled = bench.goal(f"{name} over compiled", theirs / ms(result), 0.97)
                cells += share, eager, compiled
            row(case.title, case.format, shape_text(case.shape), *cells)


def matrices(bench: Bench) -> None:
    jobs = {  # With the rank of each input.
        "scale": (clops.Scale(scale=2, bias=1), lambda x: x * 2 + 1, [2]),
        "relu": (clops.Relu(), lambda x: x.relu(), [2]),
        "add": (clops.Add(), lambda a, b: a + b, [2, 2]),
        "add a row": (clops.Add(), lambda a, b: a + b, [2, 1]),
    }
    heading("Matrices: of copy, in fp32 / fp16", "format", "order", "input", *jobs)
    # The default image comes first. It fills one lane in four, and has no target.
    for layout, order, least in [("nhc4w4", "nchw", 0), ("nhc4w4", "nhwc", 0.95), ("plain", "nchw", 0.95)]:
        for shape in MATRICES if least else MATRICES[:1]:
            cells = []
            for title, (op, peer, ranks) in jobs.items():
                shares = []
                for precision in PRECISIONS:
                    arrays = bench.tensors([shape[-rank:] for rank in ranks], precision)
                    result = bench.run(op, arrays, format=layout, order=order)
                    bench.peer_ms(peer, arrays, result)  # For its check of the values.
                    name = f"{title} {layout} {order} {shape_text(shape)} {precision}"
                    shares.append(bench.goal(name, bench.share(result), least))
                cells.append(" / ".join(shares))
            row(layout, order, shape_text(shape), *cells)


def _permutations(bench: Bench) -> list[Case]:
    return [
        Case(
            f"--perm {','.join(map(str, perm))}",
            clops.Transpose(perm=perm),
            lambda x, perm=perm: x.permute(perm).clone(memory_format=bench.torch.contiguous_format),
            PERMUTED,
            "nhwc4",
            "nhwc",
        )
        for perm in permutations(range(4))
    ]


def _doublings() -> list[Case]:
    cases = []
    for shape in EXPANDED:
        for axis in range(4):
            times = tuple(2 if i == axis else 1 for i in range(4))
            title = f"C={shape[1]}, axis {axis}"
            cases.append(Case(title, clops.Expand(times=times), lambda x, times=times: x.repeat(times), shape))
    return cases


def movement(bench: Bench) -> None:
    columns = ([f"{precision}: worst of copy", "where", "mean of copy", "mean times eager"] for precision in PRECISIONS)
    heading("Every permutation and axis", "work", *(each for four in columns for each in four))
    everything: dict[str, list[float]] = {precision: [] for precision in PRECISIONS}
    for title, cases in [
        (f"24 permutations of {shape_text(PERMUTED)}", _permutations(bench)),
        ("expand by 2; C of 1, 2, 3, 5, 64", _doublings()),
    ]:
        cells = []
        for precision in PRECISIONS:
            shares, texts, ratios = {}, {}, []
            for case in cases:
                arrays = bench.tensors([case.shape], precision)
                result = bench.run(case.op, arrays, format=case.format, order=case.order, repeat=10)
                # An image's unused lanes are moved too, so the target falls with them.
                channels = case.shape[case.order.index("c")]
                least = 0.6 * channels / (channels + -channels % 4)
                shares[case.title] = bench.share(result)
                texts[case.title] = bench.goal(f"{case.title} {precision}", shares[case.title], least)
                ratios.append(bench.peer_ms(case.peer, arrays, result) / ms(result))
            worst = min(shares, key=shares.get)
            everything[precision] += ratios
            over_eager = bench.goal(f"{title} {precision} over eager", geometric_mean(ratios), 1.5)
            cells += texts[worst], f"`{worst}`", geometric_mean(shares.values()), over_eager
        row(title, *cells)
    cells = []
    for precision, ratios in everything.items():
        cells += "", "", "", bench.goal(f"movement {precision} over eager", geometric_mean(ratios), 1.5)
    row("both", *cells)
