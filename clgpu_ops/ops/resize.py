"""Nearest and linear resizing."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal, NamedTuple, Self

from clgpu_ops.errors import InputError, NotSupported, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, largest, sample_shape
from clgpu_ops.ops.fields import for_axes, normal_axes, of_length, option
from clgpu_ops.ops.gather import gather
from clgpu_ops.ops.launches import per_texel, tensor_struct
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order, axis_names
from clgpu_ops.tensors.shapes import Shape, ceil_div
from clgpu_ops.tensors.types import TensorType

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]


class _Axis(NamedTuple):
    length: int
    size: int
    scale: float
    roi: tuple[float, float] = (0.0, 1.0)


class Resize(Operator):
    """Scale a tensor by nearest or linear interpolation.

    Nearest works along any axes, and linear along rows and columns. Cubic and antialiased resizing are not
    supported.
    """

    name = "resize"
    family = "windows"
    exact = False
    examples = ("x.npy --scales 1,1,2,2", "x.npy --axes 2,3 --sizes 224,224 --mode linear")

    scales: Sequence[float] | None = option(None, "A factor for each of --axes.", "F,...")
    sizes: Sequence[int] | None = option(None, "Or the new size of each.", "N,...")
    axes: Sequence[int] | None = option(None, "Default: all.", "A,...")
    mode: Literal["nearest", "linear", "cubic"] = option("nearest", "The interpolation.")
    coordinate_transformation_mode: Coordinates = option("half_pixel", "Where output pixels lie in the input.")
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = option(
        "round_prefer_floor", "How nearest rounds."
    )
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = option(
        "stretch", "How to read --sizes."
    )
    roi: Sequence[float] | None = option(None, "For tf_crop_and_resize: the starts, then the ends.", "F,...")
    extrapolation_value: float = option(0.0, "For tf_crop_and_resize: the value outside.", "V")
    antialias: bool = option(False, "Not supported.")

    def _geometry(self, shape: Shape) -> list[_Axis]:
        if self.mode == "cubic" or self.antialias:
            raise NotSupported("cubic and antialiased resizing are not supported. Use nearest or linear.")
        if (self.scales is None) == (self.sizes is None):
            raise InputError(f"resize takes one of {keyword('scales', 'sizes')}, such as {keyword(scales=(1, 2))}.")
        axes = normal_axes(self.axes, len(shape))
        lengths = [shape[axis] for axis in axes]
        given = for_axes(self.sizes or self.scales, self.axes, len(axes), "sizes" if self.sizes else "scales")
        if 0 in lengths or not all(0 < value < 2**62 for value in given):
            raise InputError("resize takes axes that are not empty, and scales or sizes above 0 and below 2^62.")
        if self.sizes is None:
            # ONNX stores a float32, which is read here as the decimal that it stands for.
            scales = [float(str(np.float32(scale))) for scale in given]
            sizes = [int(np.float32(scale * length)) for scale, length in zip(scales, lengths, strict=True)]
        else:
            scales, sizes = [size / length for size, length in zip(given, lengths, strict=True)], list(self.sizes)
            if self.keep_aspect_ratio_policy != "stretch":
                scales = [(min if self.keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
                sizes = [int(scales[0] * length + 0.5) for length in lengths]
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        if self.roi is not None and not crops:
            raise InputError(f"{keyword('roi')} needs {keyword(coordinate_transformation_mode='tf_crop_and_resize')}.")
        roi = of_length(self.roi, 2 * len(axes), "roi") if crops else [0.0] * len(axes) + [1.0] * len(axes)
        found = [_Axis(length, length, 1.0) for length in shape]
        for i, axis in enumerate(axes):
            found[axis] = _Axis(lengths[i], sizes[i], scales[i], (roi[i], roi[i + len(axes)]))
        return found

    def _coordinates(self, axis: _Axis) -> tuple[Array, Any]:
        """Each output index's place in the input, clamped, and whether it lies outside the crop."""
        i, mode, last = np.arange(axis.size, dtype=float), self.coordinate_transformation_mode, axis.length - 1
        outside = np.zeros(axis.size, bool)
        if mode == "asymmetric":
            at = i / axis.scale
        elif mode == "tf_half_pixel_for_nn":
            at = (i + 0.5) / axis.scale if axis.scale != 1 else i
        elif mode in ("align_corners", "tf_crop_and_resize"):
            start, end = axis.roi
            middle = i + (start + end) * last / 2 * (mode != "align_corners")
            at = start * last + i * (end - start) * last / (axis.size - 1) if axis.size > 1 else middle
            outside = ~((at >= 0) & (at <= last))
        else:
            at = (i + 0.5) / axis.scale - 0.5 if axis.size > 1 or mode != "pytorch_half_pixel" else i
            if mode == "half_pixel_symmetric":
                at += axis.length / 2 * (1 - axis.size / (axis.scale * axis.length))
        # Rounding must not move a place off a pixel or a midpoint, where nearest changes its answer.
        at = np.nan_to_num(at)
        at = np.where(np.abs(at - np.rint(2 * at) / 2) < 1e-14 * axis.length, np.rint(2 * at) / 2, at)
        return np.clip(at, 0, last), outside

    def _neighbours(self, axis: _Axis) -> tuple[Any, Any, Array]:
        """The two indexes to blend, the first -1 outside the crop, and the second's weight."""
        at, outside = self._coordinates(axis)
        if self.mode == "nearest":
            rounded = {
                "round_prefer_floor": np.ceil(at - 0.5),
                "round_prefer_ceil": np.floor(at + 0.5),
                "ceil": np.ceil(at),
            }
            at = rounded.get(self.nearest_mode, np.floor(at))
        return np.where(outside, -1, np.floor(at)).astype(int), np.ceil(at).astype(int), at % 1

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        geometry = self._geometry(x.shape)
        for index, (name, axis) in enumerate(zip(axis_names(len(x.shape), x.order), geometry, strict=True)):
            if self.mode == "linear" and name in "nc" and axis != (axis.length, axis.length, 1.0, (0.0, 1.0)):
                raise NotSupported(
                    f"linear resizing along axis {index}, {name.upper()} of {x.order}, is not supported. "
                    f"Check {keyword('order')}."
                )
        return [replace(x, shape=tuple(axis.size for axis in geometry))]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        geometry, rank = self._geometry(x.shape), len(x.shape)
        if self.mode == "nearest":
            axes = [{i - rank: self._neighbours(axis)[0]} for i, axis in enumerate(geometry)]
            return [gather(x, out, axes, self.extrapolation_value)]
        named = dict(zip(axis_names(rank, x.order), geometry, strict=True))
        tables = tuple(
            np.stack([first, second, weight.astype(np.float32).view(np.int32), first], 1).astype(np.int32)
            for first, second, weight in (self._neighbours(named.get(name, _Axis(1, 1, 1.0))) for name in "hw")
        )

        def variant(rows: int) -> Launch:
            grid = out.resized(h=2 * ceil_div(out.extents["h"], 2 * rows))
            arguments = {"x": x, "out": out}, tensor_struct(grid), self.extrapolation_value
            return per_texel("resize", grid, *arguments, defines={"ROWS": rows}, tables=tables, tag=f"rows={rows}")

        return [first_of(*map(variant, (8, 4, 2) if out.precision == "fp16" else (4, 2, 8)))]

    def share_read(self, operands: Types, outputs: Types) -> float:
        taps = 1 if self.mode == "nearest" else 2
        return prod(min(1.0, taps * axis.size / axis.length) for axis in self._geometry(operands[0].shape))

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        outside: Array = np.zeros((), bool)
        for axis, (first, second, weight) in enumerate(map(self._neighbours, self._geometry(x.shape))):
            weight, near = weight.reshape(-1, *[1] * (x.ndim - 1 - axis)), x.take(np.maximum(first, 0), axis)
            x = np.where(weight == 0, near, near * (1 - weight) + x.take(second, axis) * weight)
            outside = outside | (first < 0).reshape(weight.shape)
        return [np.where(outside, self.extrapolation_value, x)]

    def magnitude(self, inputs: Arrays) -> float:
        return largest(inputs[0]) / 10 * (self.mode == "linear")

    def sample(self) -> tuple[Self, Shape]:
        if self.scales or self.sizes:
            return self, sample_shape(4 if self.axes else len(self.scales or self.sizes or ()))
        return replace(self, scales=(2, 2), axes=(2, 3)), sample_shape(4)
