"""Draws the error of each channel as a PNG."""

import math
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from clgpu_ops.checks.compare import differences
from clgpu_ops.checks.places import box_shape, project
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import ceil_div, round_up, show_shape
from clgpu_ops.tensors.types import TensorType

# A cell's score is its largest mismatch, or one of these.
_EQUAL, _TOLERATED, _NOT_FINITE = -2.0, -1.0, math.inf
_KEY = {
    _EQUAL: ("equal", (236, 238, 241)),
    _TOLERATED: ("within tolerance", (190, 214, 235)),
    _NOT_FINITE: ("NaN or infinity", (200, 0, 220)),
}
_RAMP = np.array([(255, 214, 92), (245, 130, 40), (205, 35, 35), (90, 0, 25)])
INK, FAINT, ALARM = (25, 25, 30), (125, 130, 138), (190, 20, 20)
_WIDTH, _MARGIN, _GAP, _HEADER = 1120, 20, 6, 124
_MAX_TILES = 512


def draw(
    actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType, title: str, stream: BinaryIO
) -> None:
    """One H x W tile for each channel. A pixel shows the worst of the elements that it covers, in any batch."""
    channels, height, width = (tensor.extents[axis] for axis in "chw")
    per_tile = ceil_div(channels, _MAX_TILES)
    tiles = ceil_div(channels, per_tile)
    # A multiple of 4, so that each lane keeps to its columns.
    columns = tiles if tiles <= 4 else min(16, round_up(math.ceil(math.sqrt(tiles)), 4))
    side = min(360, (_WIDTH - 2 * _MARGIN + _GAP) // columns - _GAP)
    size = side, max(12, min(side, round(side * height / width)))
    steps = per_tile, ceil_div(height, size[1]), ceil_div(width, size[0])
    with np.errstate(all="ignore"):
        scores = _scores(actual, expected, tolerance, tensor, steps)
    errors = scores[(scores >= 0) & (scores < _NOT_FINITE)]
    high = max(float(errors.max(initial=0)), 1e-45)
    low = max(min(float(errors.min(initial=high)), high / 10), high / 1e6)

    label = 14 if columns > 8 else 18
    canvas = Image.new(
        "RGB", (_WIDTH, _HEADER + ceil_div(tiles, columns) * (size[1] + label + 2 * _GAP) + _MARGIN), "white"
    )
    pen = ImageDraw.Draw(canvas)
    pen.text((_MARGIN, 14), title, INK, font(22))
    batches = ", worst over the batch" if tensor.extents["n"] > 1 else ""
    subtitle = f"absolute error by channel, {height} rows by {width} columns{batches}"
    pen.text((_MARGIN, 44), f"{show_shape(tensor.shape)} {tensor.order}: {subtitle}", FAINT, font(15))
    _legend(canvas, pen, (low, high) if errors.size else None)
    small = font(label - 3)
    for index, tile in enumerate(scores):
        x = _MARGIN + index % columns * (size[0] + _GAP)
        y = _HEADER + index // columns * (size[1] + label + 2 * _GAP)
        first, last = index * per_tile, min((index + 1) * per_tile, channels) - 1
        name, worst = f"c {first}" if first == last else f"{first}-{last}", tile.max()
        detail = f"   max {worst:.3g}" if 0 <= worst < _NOT_FINITE and side > 110 else ""
        pen.text((x, y), name + detail, ALARM if worst >= 0 else FAINT, small)
        canvas.paste(Image.fromarray(_colours(tile, low, high)).resize(size, Image.Resampling.NEAREST), (x, y + label))
    canvas.save(stream, "PNG")


def font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(size)


def _scores(
    actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType, steps: tuple[int, int, int]
) -> Array:
    """(C, H, W) scores, each the worst of a cell `steps` in size."""
    (shape, names), kept = tensor.named_shape, tensor.axes.replace("n", "")
    step = dict(zip("chw", steps, strict=True))
    scores = np.full([ceil_div(tensor.extents[axis], step[axis]) for axis in kept], _EQUAL)
    for box, pair, wrong in differences(actual, expected, tolerance, shape):
        if wrong is None:
            continue
        error = pair.error
        piece = np.where(wrong, np.where(np.isnan(error), _NOT_FINITE, error), np.where(error > 0, _TOLERATED, _EQUAL))
        piece, where = project(piece.reshape(box_shape(box)), box, names, kept)
        cells = []
        for axis, (name, part) in enumerate(zip(kept, where, strict=True)):
            ids, starts = np.unique(np.arange(part.start, part.stop) // step[name], return_index=True)
            piece = np.maximum.reduceat(piece, starts, axis)
            cells.append(slice(ids[0], ids[-1] + 1))
        scores[tuple(cells)] = np.maximum(scores[tuple(cells)], piece)
    return scores.transpose([kept.index(axis) for axis in "chw"])


def _colours(scores: Array, low: float, high: float) -> Array:
    level = np.log(np.clip(scores, low, high) / low) / math.log(high / low) * (len(_RAMP) - 1)
    colours = np.stack([np.interp(level, range(len(_RAMP)), channel) for channel in _RAMP.T], -1)
    for score, (_, colour) in _KEY.items():
        colours[scores == score] = colour
    return colours.astype(np.uint8)


def _legend(canvas: Image.Image, pen: ImageDraw.ImageDraw, span: tuple[float, float] | None) -> None:
    x, y, length, letters = _MARGIN, 76, 420, font(14)
    for name, colour in _KEY.values():
        pen.rectangle((x, y, x + 16, y + 16), colour)
        pen.text((x + 22, y), name, INK, letters)
        x += 46 + int(pen.textlength(name, letters))
    if span is None:
        return
    pen.text((x + 20, y), "mismatch", INK, letters)
    x += 96
    scale = np.geomspace(*span, length)
    canvas.paste(Image.fromarray(_colours(np.tile(scale, (17, 1)), *span)), (x, y))
    for tick in (0, length // 3, 2 * length // 3, length - 1):
        pen.line((x + tick, y + 16, x + tick, y + 20), INK)
        text = f"{scale[tick]:.3g}"
        pen.text((x + tick - pen.textlength(text, letters) / 2, y + 21), text, INK, letters)
