"""Concatenation."""

from dataclasses import replace
from itertools import accumulate
from typing import Self

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.axes import axis_name, with_axis_apart
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types
from clgpu_ops.ops.fields import normal_axis, option
from clgpu_ops.ops.launches import Defines, per_pair, tensor_struct
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import ceil_div, show_shape
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tensors.worksize import gpu_group, grid_axes

_INPUTS = 4  # For one launch. A texel can mix no more than that.
_NEVER = 2**31 - 1  # The start of an input that a launch does not have.


class Concat(Operator):
    """Join tensors along an axis."""

    name = "concat"
    family = "movement"
    follows_framework = True
    inputs = ("A", "[B]...")
    examples = ("a.npy b.npy --axis 1",)

    axis: int | None = option(None, "The axis to join along.", "A")

    @property
    def _axis(self) -> int:
        return self.axis or 0

    def resolved(self, inputs: Types) -> Self:
        if self.axis is None:
            raise InputError(f"concat needs {keyword('axis')}, for example {keyword(axis=1)}.")
        axis = normal_axis(self.axis, len(inputs[0].shape), "axis")
        if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}) > 1:
            shapes = " and ".join(show_shape(x.shape) for x in inputs)
            raise InputError(f"cannot join {shapes} along axis {axis}: the other axes must be equal.")
        return replace(self, axis=axis)

    def operand_types(self, inputs: Types) -> list[TensorType]:
        return [with_axis_apart(x, self._axis) for x in inputs]

    def output_types(self, operands: Types) -> list[TensorType]:
        shape = list(operands[0].shape)
        shape[self._axis] = sum(x.shape[self._axis] for x in operands)
        return [with_axis_apart(replace(operands[0], shape=tuple(shape)), self._axis)]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        out, inputs = outputs[0], [x for x in operands if x.size]
        name = axis_name(out, self._axis)
        unit = 4 if name == "c" else 1
        starts = list(accumulate((x.extents[name] for x in inputs), initial=0))
        mixed = any(start % unit for start in starts[:-1])
        # Neighbouring blocks share a load, which pays unless they are also neighbours in memory.
        blocks = 2 if mixed and grid_axes(out)[0] != "s" else 1
        defines: Defines = {"AXIS": name.replace("c", "s"), "UNIT": unit, "MIXED": int(mixed), "BLOCKS": blocks}
        defines |= {"COUNT": 2 if len(inputs) == 2 else _INPUTS, "SAME_BLOCK": int("s" in grid_axes(out)[:2])}
        launches, first = [], 0
        while first < starts[-1]:
            low = max(i for i, start in enumerate(starts) if start <= first)
            high = min(low + _INPUTS, len(inputs))
            end = starts[high] if high == len(inputs) else starts[high] // unit * unit
            grid, spare = out.resized(**{name: ceil_div(end - first, blocks)}), _INPUTS - (high - low)
            names = {f"x{i}": x for i, x in enumerate(inputs[low:high] + [inputs[low]] * spare)}
            scalars = tensor_struct(grid), first, end, (*starts[low:high], *[_NEVER] * spare)
            launch = per_pair("concat", grid, {**names, "out": out}, *scalars, defines=defines)
            # Joining channels does best with a work-group that is narrower than usual.
            launches.append(replace(launch, group=gpu_group(grid, launch.grid, 2)) if name == "c" else launch)
            first = end
        return launches

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        return [np.concatenate(inputs, self._axis)]
