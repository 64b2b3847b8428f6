"""Convolutions and matrix products on a GPU, beside PyTorch. The targets are those for an NVIDIA H100."""

from statistics import geometric_mean
from typing import Any, NamedTuple

from measuring import PRECISIONS, Bench, heading, ms, row, shape_text
from networks import NAMES, architecture

import clgpu_ops as clops

_LEVEL_MS = 0.006  # About the time of an empty OpenCL kernel, which PyTorch's graph does not pay.


class Layer(NamedTuple):
    kind: str  # The command's name.
    x: tuple[int, ...]
    weights: tuple[int, ...]
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    groups: int = 1

    @property
    def title(self) -> str:
        options = [f"stride {self.stride}"] * (self.stride > 1) + [f"{self.groups} groups"] * (self.groups > 1)
        return ", ".join([f"{self.kind} {shape_text(self.x)} by {shape_text(self.weights)}", *options])

    @property
    def op(self) -> Any:
        if self.kind == "matmul":
            return clops.MatMul()
        kind = clops.Conv2d if self.kind == "conv2d" else clops.ConvTranspose2d
        return kind(strides=[self.stride] * 2, pads=[self.pad] * 4, dilations=[self.dilation] * 2, group=self.groups)

    def peer(self, x: Any, weights: Any) -> Any:
        from torch.nn.functional import conv2d, conv_transpose2d

        if self.kind == "matmul":
            return x @ weights
        function = conv2d if self.kind == "conv2d" else conv_transpose2d
        return function(x, weights, stride=self.stride, padding=self.pad, dilation=self.dilation, groups=self.groups)


def _further_layers(batch: int) -> list[Layer]:
    """Those that get a row of their own."""
    return [
        Layer("matmul", (batch, 2048), (2048, 1000)),
        Layer("matmul", (batch, 4096), (4096, 11008)),
        Layer("conv-transpose2d", (batch, 128, 32, 32), (128, 64, 4, 4), stride=2, pad=1),
        Layer("conv2d", (batch, 256, 28, 28), (256, 128, 3, 3), pad=1, groups=2),
        Layer("conv2d", (batch, 16, 112, 112), (96, 16, 1, 1)),
        Layer("conv2d", (batch, 128, 28, 28), (128, 128, 3, 3), pad=1),
    ]


def _layers_of_the_models(torch: Any, batch: int) -> list[Layer]:
    """Runs each on shapes alone, and records the products that PyTorch is asked for."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils._python_dispatch import TorchDispatchMode

    aten, found = torch.ops.aten, []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
            if function is aten.convolution.default:
                x, weights, _, strides, pads, dilations, _, _, groups = args
                shapes = tuple(x.shape), tuple(weights.shape)
                found.append(Layer("conv2d", *shapes, strides[0], pads[0], dilations[0], groups))
            elif function in (aten.mm.default, aten.bmm.default, aten.addmm.default):
                found.append(Layer("matmul", tuple(args[-2].shape), tuple(args[-1].shape)))
            return function(*args, **keywords or {})

    torch.backends.mha.set_fastpath_enabled(False)  # It would hide the products of attention.
    for name in NAMES:
        with torch.device("meta"):
            network = architecture(name).eval()
            x = torch.zeros((batch, 32), dtype=int) if name == "MiniLM-L6" else torch.zeros((batch, 3, 224, 224))
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), Recorder():
            network(*([x, None, None] if name == "MiniLM-L6" else [x]))
    return found


class Times(NamedTuple):
    ours: float
    theirs: float

    @property
    def speed(self) -> float:
        """As a multiple of PyTorch's. A layer that is behind by less than a launch counts as level."""
        return 1.0 if 0 < self.ours - self.theirs <= _LEVEL_MS else self.theirs / self.ours


def _measure(bench: Bench, layer: Layer) -> Times:
    arrays = bench.tensors([layer.x, layer.weights])
    result = bench.run(layer.op, arrays)
    return Times(ms(result), bench.peer_ms(layer.peer, arrays, result))


def layers(bench: Bench) -> None:
    heading(
        "Every distinct layer",
        "batch",
        "layers",
        "mean times PyTorch",
        "with none level",
        "under 0.5",
        "worst",
        "where",
    )
    times: dict[Layer, Times] = {}
    for batch in (1, 32):
        distinct = dict.fromkeys(_layers_of_the_models(bench.torch, batch) + _further_layers(batch))
        times |= (found := {layer: _measure(bench, layer) for layer in distinct})
        speeds = {layer: each.speed for layer, each in found.items()}
        worst, slow = min(speeds, key=speeds.get), sum(speed < 0.5 for speed in speeds.values())
        mean = bench.goal(f"layers at batch {batch}", geometric_mean(speeds.values()), 1.0)
        plain = geometric_mean(theirs / ours for ours, theirs in found.values())
        where = f"{worst.title}: {1e3 * found[worst].ours:.1f} µs against {1e3 * found[worst].theirs:.1f}"
        row(batch, len(found), mean, plain, slow, bench.goal(worst.title, speeds[worst], 0.5), where)
    heading("Some of them", "layer, at batch 1", "µs", "PyTorch", "at batch 32: µs", "PyTorch")
    for one, many in zip(_further_layers(1), _further_layers(32), strict=True):
        row(one.title, *(f"{1e3 * each:.0f}" for each in (*times[one], *times[many])))


def vectors(bench: Bench) -> None:
    heading("Matrix-vector products: of copy, on the matrix's bytes", "product", "fp32", "fp16")
    for title, op, shapes in [
        ("1x4096 by 4096x11008", clops.MatMul(), [(1, 4096), (4096, 11008)]),
        ("1x16384 by 16384x4096", clops.MatMul(), [(1, 16384), (16384, 4096)]),
        ("1x4096 by the transpose of 11008x4096", clops.Gemm(trans_b=True), [(1, 4096), (11008, 4096)]),
        ("11008x4096 by 4096", clops.MatMul(), [(11008, 4096), (4096,)]),
    ]:
        cells = []
        for precision in PRECISIONS:
            arrays = bench.tensors(shapes, precision)
            result = bench.run(op, arrays, verify=True).check()
            share = max(each.nbytes for each in arrays) / ms(result) / 1e6 / bench.copy
            cells.append(bench.goal(f"{title} {precision}", share, 0.8))
        row(title, *cells)
