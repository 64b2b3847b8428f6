"""Softmax and layer normalization over rows, beside PyTorch. The targets are those for an NVIDIA H100."""

import math

from measuring import PRECISIONS, Bench, heading, ms, row

import clgpu_ops as clops

_LENGTHS = 128, 1024, 4096, 32000, 128000
_ELEMENTS = 1 << 27


def lines(bench: Bench) -> None:
    heading("Rows: of copy, and times eager", "operator", "precision", *(f"{length:,}" for length in _LENGTHS))
    functions = bench.torch.nn.functional
    softmax = clops.Softmax(), 0, lambda x: x.softmax(-1)
    layer_norm = clops.LayerNorm(), 2, lambda x, scale, bias: functions.layer_norm(x, scale.shape, scale, bias)
    for title, (op, vectors, peer), options in [
        ("softmax", softmax, {}),
        ("softmax `--format plain`", softmax, {"format": "plain"}),
        ("softmax `--order nhwc`", softmax, {"order": "nhwc"}),
        ("layer-norm", layer_norm, {}),
    ]:
        for precision in PRECISIONS:
            cells = []
            for length in _LENGTHS:
                rows = 2 ** round(math.log2(_ELEMENTS / length))
                arrays = bench.tensors([(rows, length), *[(length,)] * vectors], precision)
                result, name = bench.run(op, arrays, repeat=10, **options), f"{title} {precision} {length}"
                ratio = bench.peer_ms(peer, arrays, result) / ms(result)
                has_target = title != "softmax"  # Its default image fills one lane in four.
                share = bench.goal(name, bench.share(result), 0.6 * has_target)
                cells.append(f"{share}, {bench.goal(f'{name} over eager', ratio, 0.95 * has_target)}")
            row(title, precision, *cells)
