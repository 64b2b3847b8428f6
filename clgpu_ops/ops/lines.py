"""The launches of softmax, log-softmax and layer normalization. cl/lines.h explains their lines."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

from clgpu_ops.ops.launches import Defines, Named, launch
from clgpu_ops.ops.tree_reduction import ITEMS, Sizes, grown_box, memory_order, tiling_struct
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import Tensor
from clgpu_ops.tensors.worksize import grid_axes, power_of_two

LineFunction = Literal["SOFTMAX", "LOG_SOFTMAX", "LAYER_NORM"]

_GENERAL_BATCH = 2  # More would take a CPU's compiler seconds, for no gain.
_ENOUGH_TILES = 256  # To keep a large GPU busy.
# The texels that one partial of cl/long_lines.cl reads in a row. A few cost less than a second launch, and more than
# the most would cost accuracy. Chunks have a number between the last two.
_FEW_SERIAL, _MOST_SERIAL = 64, 1024
_SHORT_CHUNK, _LONG_CHUNK = 8, 64


def line_launches(
    function: LineFunction, x: Tensor, name: str, out: Tensor, label: str, vectors: Named, epsilon: float = 0.0
) -> list[Launch]:
    """The lines run along `name`, one of n, c, h and w. `vectors` are a normalization's scale and perhaps its bias."""
    if x.format == PLAIN:
        x, out, name = _as_texels(x, name), _as_texels(out, name), "c" if _inner_size(x, name) == 1 else "h"
    lines = _Lines(function, x, name, out, label, vectors, epsilon)
    if short := lines.short_variants():
        return [first_of(*short, lines.general_variant())]
    return lines.long_launches()


def _inner_size(plain: Tensor, name: str) -> int:
    """The step between a line's elements."""
    return prod(plain.extents[axis] for axis in plain.axes.partition(name)[2])


def _as_texels(plain: Tensor, name: str) -> Tensor:
    """A view of a plain buffer whose lanes are neighbours in memory. Its lines run along c if they can, or else h."""
    length, inner = plain.extents[name], _inner_size(plain, name)
    outer = plain.size // (length * inner)
    view = (1, outer, 1, length) if inner == 1 else (outer, length, 1, inner)
    format = PLAIN if view[-1] % 4 else "nhwc4"
    return replace(plain.type, order="nhwc", view=view, axes_of=None, format=format).new(plain.id)


@dataclass(frozen=True)
class _Lines:
    """The arguments of `line_launches`."""

    function: LineFunction
    x: Tensor
    name: str
    out: Tensor
    label: str
    vectors: Named
    epsilon: float

    @property
    def axis(self) -> str:
        return self.name.replace("c", "s")

    @property
    def texels(self) -> int:
        """Those of one line."""
        return self.x.extents[self.axis]

    @property
    def is_contiguous(self) -> bool:
        """Whether a line's texels are neighbours in memory."""
        return next((axis for axis in grid_axes(self.x) if self.x.extents[axis] > 1), self.axis) == self.axis

    def _along(self, lines: int, items: int = ITEMS) -> int:
        """The partials that are left for a line in a tile of `lines` lines, or as many as there are."""
        present = prod(self.x.extents[axis] for axis in "nshw") // self.texels
        return items // min(lines, power_of_two(present))

    def short_variants(self) -> list[Launch]:
        """The launches of cl/short_lines.cl, the best first. There are none if the lines are too long for it."""
        is_half, is_image = self.x.precision == "fp16", self.x.mem == "image"
        # The lines that a tile needs for whole memory accesses, and the fewest with which it still beats two passes.
        if self.is_contiguous:
            wanted = least = 2 if is_image else 1
        else:
            wanted, least = 8 if is_image else 16, 4
        # Each is a work-group's size, its least number of lines, and the texels that a work-item keeps.
        choices = [(128, wanted, 8)] if self.is_contiguous or is_image else []
        choices += (ITEMS, wanted, 8), (ITEMS, least, 16)
        if not is_half and self.function != "LAYER_NORM":  # Otherwise the work-items run out of registers.
            choices.append((ITEMS, least, 32))
        fitting = [(items, kept) for items, lines, kept in choices if self._along(lines, items) * kept >= self.texels]
        return [self._short(*each) for each in fitting[:2]]

    def _short(self, items: int, most_cached: int) -> Launch:
        cached = min(most_cached, power_of_two(self.texels))
        along = power_of_two(ceil_div(self.texels, cached))
        box = self._box(along, items)
        fan = min(along, 8 if self.x.precision == "fp16" and self.name != "c" else 16)
        defines: Defines = {"ALONG": along, "CACHED": cached, "FAN": fan}
        more = {"sizing": "fixed", "suits": "gpu", "tag": f"{items}x{most_cached}"}
        return self._launch("short_lines", {}, self.out, box, self.texels, defines, **more)

    def general_variant(self) -> Launch:
        """A launch of cl/long_lines.cl in place of the short ones, for a CPU or a smaller work-group."""
        box = self._box(min(ITEMS, power_of_two(ceil_div(self.texels, _LONG_CHUNK))), ITEMS)
        return self._long("WHOLE", {}, self.out, box, self.texels, _GENERAL_BATCH)

    def long_launches(self) -> list[Launch]:
        """Those of cl/long_lines.cl: one, or two for lines in chunks."""
        lines, batch = self._long_sizes()
        box = self._box(self._along(lines), ITEMS)
        chunk = self._chunk(box)

        def stage(name: str, inputs: Named, out: Tensor) -> Launch:
            return first_of(*(self._long(name, inputs, out, box, chunk, each) for each in (batch, _GENERAL_BATCH)))

        if chunk >= self.texels:
            return [stage("WHOLE", {}, self.out)]
        texels = 2 * ceil_div(self.texels, chunk)
        summaries = self.x.scratch(**{self.name: 4 * texels if self.name == "c" else texels}).new()
        return [stage("SUMMARIZE", {}, summaries), stage("APPLY", {"summaries": summaries}, self.out)]

    def _long_sizes(self) -> tuple[int, int]:
        """The lines of a tile, and the loads that a work-item has in flight, that suit a GPU."""
        is_half, is_norm = self.x.precision == "fp16", self.function == "LAYER_NORM"
        if not self.is_contiguous:
            return (8, 8) if self.x.mem == "image" else (32, 8)
        if self.x.mem == "image":
            return (2, 8 if is_norm else 4) if is_half else (8, 8)
        return 1, 8 if is_half and is_norm else 16

    def _long(self, stage: str, inputs: Named, out: Tensor, box: Sizes, chunk: int, batch: int) -> Launch:
        more = {"sizing": "groups", "suits": "any" if batch == _GENERAL_BATCH else "gpu", "tag": f"batch={batch}"}
        return self._launch("long_lines", inputs, out, box, chunk, {"STAGE": stage, "BATCH": batch}, **more)

    def _chunk(self, box: Sizes) -> int:
        """The texels of a line that one tile has."""
        along = box[self.axis]
        serial = ceil_div(self.texels, along)
        tiles = prod(ceil_div(self.x.extents[axis], box[axis]) for axis in "nshw") // serial
        if serial <= _FEW_SERIAL or (tiles >= _ENOUGH_TILES and serial <= _MOST_SERIAL):
            return self.texels
        wanted = min(max(serial * tiles // (4 * _ENOUGH_TILES), _SHORT_CHUNK), _LONG_CHUNK)
        # Every tile merges all the chunks of its lines, so those must be few.
        return along * min(max(wanted, ceil_div(serial, 4 * along)), _MOST_SERIAL)

    def _box(self, along: int, items: int) -> Sizes:
        """A tile's partials. Those that a line does not take go to its neighbours in memory."""
        across, down, width = memory_order(self.x)
        across, down = across.replace(self.axis, ""), down.replace(self.axis, "")
        one_row, rows = max(along, width) if self.is_contiguous else along * width, 2 if down else 1
        growth = [(self.axis, along), (down, rows * along), (across, rows * one_row), (down + across, items)]
        return grown_box(self.x, [(axes, min(total, items)) for axes, total in growth])

    def _launch(
        self, kernel: str, inputs: Named, out: Tensor, box: Sizes, chunk: int, defines: Defines, **more: Any
    ) -> Launch:
        # In an image, neighbouring work-items take neighbouring lines, so that together they cover a patch.
        order = grid_axes(self.x)
        order = order.replace(self.axis, "") + self.axis if self.x.mem == "image" else order
        struct, tiles = tiling_struct(self.x, self.axis, box, {**box, self.axis: chunk}, order)
        shared: Defines = {"FUNCTION": self.function, "AXIS": self.axis, "ITEMS": ITEMS}
        flags = {"CHANNELS": int(self.name == "c"), "BIAS": int("bias" in self.vectors)}
        return launch(
            kernel,
            {**inputs, "x": self.x, **self.vectors, "out": out},
            (prod(tiles.values()), 1, 1),
            (prod(box.values()), 1, 1),
            *(struct, self.x.extents[self.name], float(self.epsilon)),
            defines={**shared, **flags, **defines},
            label=self.label,
            **more,
        )
