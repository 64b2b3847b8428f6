"""What the elementwise operators share: each is a list of functions, so that several can be fused into one launch."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from clgpu_ops.errors import InputError
from clgpu_ops.ops.base import Operator, Tensors, Types
from clgpu_ops.ops.gather import gather
from clgpu_ops.ops.launches import Defines, divisor, launch, per_pair
from clgpu_ops.plan.launch import Launch, Scalar, first_of
from clgpu_ops.tensors.layout import PLAIN, strides
from clgpu_ops.tensors.shapes import Shape, ceil_div, show_shape, with_rank
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import GPU_GROUP, fill_group

MOST_STEPS = 8  # As in cl/fusion.h.
# A tensor takes 96 bytes of a kernel's arguments, and OpenCL 1.2 guarantees only 1,024. With this many operands a
# launch has 964 bytes, and reads the 8 images that even the embedded profile allows.
_MOST_OPERANDS = 7
_CPU_PAIRS = 512
# The functions whose arithmetic takes longer than loading and storing in fp16.
_COMPUTE_BOUND = {"tanh", "gelu", "gelu_tanh", "erf", "elu", "softplus", "log", "sin", "cos", "pow"}


class Function(NamedTuple):
    """One call of a function in cl/functions.h."""

    name: str
    operand: Tensor | None = None
    constants: tuple[float, ...] = ()  # Up to two.
    stored: bool = False  # Whether an unfused run would write its result to memory, and so round it.


class Broadcasting(Operator):
    """An operator whose inputs broadcast to the output's shape, as NumPy's do."""

    follows_framework = True

    def operand_types(self, inputs: Types) -> list[TensorType]:
        """Axes are paired from the end. Some frameworks name them from the start, so a lower rank may need a view."""
        names = max((x.axis_names for x in inputs), key=len)
        return [x if names.endswith(x.axis_names) else replace(x, view=with_rank(x.shape, len(names))) for x in inputs]

    def output_types(self, operands: Types) -> list[TensorType]:
        return [replace(operands[0], shape=broadcast_shape([tensor.shape for tensor in operands]), view=None)]


class Elementwise(Broadcasting):
    @abstractmethod
    def functions(self, others: Tensors) -> list[Function]:
        """The functions to apply to the first input in turn, given the `others`."""

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        return apply_functions(operands[0], self.functions(operands[1:]), outputs[0], self.name)


def fused_functions(ops: Sequence[tuple[Elementwise, Tensors]]) -> list[Function]:
    """Those of several operators in turn. Each comes with its inputs after the first."""
    steps: list[Function] = []
    for op, others in ops:
        steps[-1:] = [last._replace(stored=True) for last in steps[-1:]]
        steps += op.functions(others)
    return steps


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    sizes = [set(each) - {1} for each in zip(*(with_rank(shape, rank) for shape in shapes), strict=True)]
    if any(len(each) > 1 for each in sizes):
        raise InputError(
            f"cannot broadcast {' with '.join(map(show_shape, shapes))}: counting from the end, sizes must be "
            "equal or 1. A vector for NCHW channels has the shape Cx1x1."
        )
    return tuple(max(each, default=1) for each in sizes)


def broadcastable(tensor: Tensor, out: Tensor, launches: list[Launch]) -> Tensor:
    """`tensor` in a form that a kernel can broadcast to `out`. Any launch that this takes is added to `launches`.

    Kernels broadcast along a whole letter, such as n. A tensor that has only some of a letter's axes is expanded.
    """
    partial = [name for name in "nchw" if tensor.extents[name] not in (1, out.extents[name])]
    if not partial:
        return tensor
    shape = with_rank(tensor.view or tensor.shape, len(out.shape))
    sizes = (out.shape[axis] if name in partial else shape[axis] for axis, name in enumerate(out.axis_names))
    wide = replace(tensor.type, shape=tuple(sizes), view=None, mem="buffer").new()
    axes = [{axis - len(shape): range(size) if shape[axis] > 1 else [0] * size} for axis, size in enumerate(wide.shape)]
    launches.append(gather(replace(tensor.type, shape=shape, view=None).new(tensor.id), wide, axes))
    return wide


def apply_functions(x: Tensor, steps: Sequence[Function], out: Tensor, label: str) -> list[Launch]:
    """The launches that apply `steps` to `x` in turn: as few as can hold them."""
    launches: list[Launch] = []
    x = broadcastable(x, out, launches)
    steps = [step._replace(operand=step.operand and broadcastable(step.operand, out, launches)) for step in steps]
    groups = _by_launch(steps)
    for group in groups:
        target = out if group is groups[-1] else out.scratch().new()
        launches.append(_launch(x, group, target, label, out.precision == "fp16"))
        x = target
    return launches


def _by_launch(steps: Sequence[Function]) -> list[list[Function]]:
    """Cuts `steps` into groups that each fit one launch."""
    groups: list[list[Function]] = [[]]
    for step in steps:
        operands = sum(each.operand is not None for each in (*groups[-1], step))
        if len(groups[-1]) == MOST_STEPS or operands > _MOST_OPERANDS:
            groups.append([])
        groups[-1].append(step)
    return groups


def _float2(x: float = 0.0, y: float = 0.0) -> tuple[float, float]:
    """A function's constants, of which there is room for two."""
    return float(x), float(y)


def fused_arguments(steps: Sequence[Function], fp16: bool) -> tuple[dict[str, Tensor], list[Scalar], Defines]:
    """The operands, constants and macros with which cl/fusion.h applies `steps`."""
    steps = [*steps, *[Function("none")] * (MOST_STEPS - len(steps))]
    operands = {f"y{index}": step.operand for index, step in enumerate(steps) if step.operand}
    constants: list[Scalar] = [_float2(*step.constants) for step in steps]
    defines: Defines = {"ROUND": sum(step.stored << i for i, step in enumerate(steps)) * fp16, "FP16": int(fp16)}
    for index, step in enumerate(steps):
        defines |= {f"STEP{index}": f"step_{step.name}", f"HAS{index}": int(step.operand is not None)}
    return operands, constants, defines


def _is_alike(tensor: Tensor, out: Tensor) -> bool:
    """Whether each element has the same address in both."""
    return tensor.same_elements(out) and (tensor.format, tensor.mem) == (out.format, out.mem)


def _repetition(tensor: Tensor, out: Tensor) -> tuple[int, int] | None:
    """The `hold` and `period` with which cl/elementwise.cl broadcasts `tensor` along the buffer `out`, if it can."""
    is_one_row = tensor.mem == "buffer" or tensor.image[1] == 1
    if out.mem != "buffer" or not is_one_row or (tensor.format, tensor.axes) != (out.format, out.axes):
        return None
    in_memory = out.axes if out.format == PLAIN else "".join(out.layout)
    axes = "".join(axis for axis in in_memory if out.extents[axis] > 1)
    own = "".join(axis for axis in axes if tensor.extents[axis] > 1)
    if own not in axes:  # It is broadcast along an axis that lies between two of its own.
        return None
    return strides(axes, out.extents)[own[-1]] if own else 1, prod(tensor.extents[axis] for axis in own)


def _launch(x: Tensor, steps: Sequence[Function], out: Tensor, label: str, fp16: bool) -> Launch:
    """`fp16` is the precision of the whole job: `out` may be an fp32 tensor between two launches."""
    operands, constants, defines = fused_arguments(steps, fp16)
    tensors = {"x": x, **operands, "out": out}
    is_plain, is_image, (down, across) = out.format == PLAIN, out.mem == "image", out.layout
    repeats = {name: _repetition(each, out) for name, each in tensors.items() if not _is_alike(each, out)}
    if None in repeats.values() or len(set(repeats.values())) > 1:
        return per_pair("broadcast", out, tensors, *constants, defines=defines, label=label)
    hold, period = next(iter(repeats.values()), None) or (1, 1)
    defines |= {f"{name}_REPEATS": int(name in repeats) for name in tensors}
    defines["TAIL"] = out.size % 4 if is_plain else 0

    width, height = out.image if is_image else (out.size // 4 if is_plain else prod(out.image), 1)
    blocks_down = is_image and "s" in down
    block_step = strides(down if blocks_down else across if is_image else down + across, out.extents)["s"]
    scalars = *constants, width, height, blocks_down, *map(divisor, (block_step, out.extents["s"], hold, period))

    def variant(pairs: int, suits: Any) -> Launch:
        grid = (width, ceil_div(height, 2 * pairs), 1) if is_image else (ceil_div(width or 1, 2 * pairs), 1, 1)
        group = (1, 1, 1) if suits == "cpu" else fill_group(grid, GPU_GROUP, (4, 64, 1) if is_image else (1, 1, 1))
        flags = {**defines, "AXIS": int(is_image), "PAIRS": pairs}
        return launch(
            "elementwise", tensors, grid, group, *scalars, defines=flags, suits=suits, tag=f"pairs={pairs}", label=label
        )

    if not is_image:
        return first_of(variant(1, "gpu"), variant(_CPU_PAIRS, "cpu"))
    # Where arithmetic sets the pace, it pays to spread a work-item's fixed costs over more texels.
    slow = fp16 and out.size >= 1 << 24 and any(step.name in _COMPUTE_BOUND for step in steps)
    return first_of(variant(4, "gpu"), variant(1, "any")) if slow else first_of(variant(1, "any"), variant(4, "gpu"))
