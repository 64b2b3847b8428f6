"""Allows for a device or a build that flushes subnormal floats to zero, as OpenCL lets it."""

from typing import Any

import numpy as np

from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.tolerance import Tolerance, coarser_type
from clgpu_ops.device.base import Device
from clgpu_ops.graph.graph import Node
from clgpu_ops.ops.arithmetic import Mul
from clgpu_ops.ops.base import Arrays
from clgpu_ops.plan.executor import Executor
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Storage
from clgpu_ops.tensors.types import TensorType

_LEAST_NORMAL = 2.0**-126  # In float32, in which the kernels compute.


def flushes(device: Device, dtype: str, mem: Storage) -> bool:
    """Asks the device, with a kernel that multiplies a subnormal into a normal number, and the other way round.

    What the driver declares would not do, since build options change the answer, and so may a trip through an image.
    """
    least = np.finfo(dtype).smallest_normal
    a, b = np.array([least / 4, least, 1, 1], dtype), np.array([8, 0.25, 1, 1], dtype)
    x, y, out = (TensorType((1, 4, 1, 1), dtype=dtype, mem=mem).new() for _ in range(3))
    plan = Plan([Step(each) for each in Mul().launches([x, y], [out])], inputs=[x, y], downloads=[out])
    products = Executor(plan, device, Limits(device.info)).run({x: a, y: b}).downloads[out]
    return bool((products[:2] == 0).any())


def explained_by_flushing(node: Node, inputs: Arrays, index: int, actual: Array, tolerance: Tolerance) -> Array:
    """Which elements of a node's output `index` a device that flushes could have computed from `inputs`."""
    least = float(np.finfo(actual.dtype).smallest_normal)
    flushed = [_flush(each, least).view(_Flushing) for each in inputs]
    # NumPy cannot flush inside a sum, where each operation may lose a subnormal.
    operations = max(node.op.flops(node.operands, [each.type for each in node.outputs]), inputs[0].size)
    slack = None if node.op.exact else np.full(actual.size, _LEAST_NORMAL * operations / actual.size)
    explained = np.zeros(actual.shape, bool)
    # A device need not flush everywhere: it may keep the operands, and flush only the result.
    for operands in (inputs, flushed):
        reference = np.asarray(node.op.reference(operands, node.order)[index])
        expected = reference.astype(actual.dtype if node.op.exact else np.float32)
        explained |= ~tolerance.exceeded(Pair(actual, expected), coarser_type(actual), slack).reshape(actual.shape)
        explained |= (np.abs(actual) < least) & (np.abs(expected) <= least)
    return explained


def _flush(values: Any, least: float) -> Any:
    """Floats below `least` become zeros of the same sign. A Python float stays one, so that it widens no array."""
    if isinstance(values, float):
        return values * 0 if abs(values) < least else values
    if isinstance(values, np.ndarray | np.floating) and values.dtype.kind == "f":
        values = np.asarray(values)
        return np.where(np.abs(values) < least, values * 0, values)
    return values


class _Flushing(np.ndarray[Any, Any]):
    """An array whose arithmetic flushes every operand and result, so that an operator's reference does too."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        result = getattr(ufunc, method)(*(_plain(_flush(each, _LEAST_NORMAL)) for each in inputs), **options)
        return np.asarray(_flush(result, _LEAST_NORMAL)).view(_Flushing)


def _plain(values: Any) -> Any:
    return np.asarray(values) if isinstance(values, _Flushing) else values
