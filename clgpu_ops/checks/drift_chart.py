"""Draws the drift of each layer of a model as a PNG."""

import math
from typing import BinaryIO

from PIL import Image, ImageDraw

from clgpu_ops.checks.heatmap import ALARM, FAINT, INK, font
from clgpu_ops.checks.model_report import ModelReport
from clgpu_ops.checks.rows import printable

_SIZE = 1120, 460
_LEFT, _TOP, _RIGHT, _BOTTOM = 70, 110, 1100, 410  # Of the plot.
_KEY = {"right": (95, 150, 205), "wrong": ALARM, "overflows fp16": (245, 130, 40), "NaN or infinity": (200, 0, 220)}
_GRID = 226, 229, 233


def draw(report: ModelReport, title: str, stream: BinaryIO) -> None:
    """One bar for each layer, on a logarithmic scale."""
    drifts, canvas = report.drifts(), Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(canvas)
    pen.text((20, 14), printable(f"{title} in {report.precision}"), INK, font(22))
    verdict = f"; the first bad layer is {report.first_bad}" if report.first_bad else ""
    pen.text((20, 44), printable(f"drift by layer: the error's norm over the tensor's{verdict}"), FAINT, font(15))
    x = 20
    for name, colour in _KEY.items():
        pen.rectangle((x, 74, x + 16, 90), colour)
        pen.text((x + 22, 74), name, INK, font(14))
        x += 46 + int(pen.textlength(name, font(14)))

    sizes = [math.log10(each) for each in drifts if each and math.isfinite(each)] or [-7.0]
    low, high = math.ceil(min(sizes)) - 1, math.floor(max(sizes)) + 1

    def height(power: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (power - low) / (high - low)

    for power in range(low, high + 1, math.ceil((high - low) / 12)):
        pen.line((_LEFT, height(power), _RIGHT, height(power)), _GRID)
        pen.text((_LEFT - 8, height(power)), f"1e{power}", FAINT, font(13), anchor="rm")
    width = (_RIGHT - _LEFT) / max(len(drifts), 1)
    bars = []
    for index, (layer, drift) in enumerate(zip(report.layers, drifts, strict=True)):
        if drift is None:
            continue
        kind = "right" if math.isfinite(drift) else "NaN or infinity"
        kind = "overflows fp16" if layer.get("overflow") else kind if layer.get("ok", True) else "wrong"
        top = _TOP if not math.isfinite(drift) else height(math.log10(drift)) if drift else _BOTTOM
        bars.append((kind, (_LEFT + index * width, min(top, _BOTTOM - 2), _LEFT + (index + 0.85) * width, _BOTTOM)))
    # Where several layers share a pixel, the worst is drawn last.
    for kind, box in sorted(
        bars, key=lambda bar: ("right", "NaN or infinity", "overflows fp16", "wrong").index(bar[0])
    ):
        pen.rectangle(box, _KEY[kind])
    for index in range(0, len(drifts), max(1, len(drifts) // 10)):
        pen.text((_LEFT + (index + 0.4) * width, _BOTTOM + 6), str(index + 1), FAINT, font(13), anchor="ma")
    pen.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 26), "layer", INK, font(14), anchor="ma")
    canvas.save(stream, "PNG")
