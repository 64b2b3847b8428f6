"""Tunes a built-in launch, on the tensors that it is about to read."""

from collections.abc import Callable, Mapping

import numpy as np

from clgpu_ops.device.driver import cl
from clgpu_ops.errors import DeviceError
from clgpu_ops.report import Json
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.queue import Call, DeviceMemory, Queue
from clgpu_ops.runtime.sources import kernel_source
from clgpu_ops.tensors.dtypes import chunks
from clgpu_ops.tensors.launch import Launch, per_texel, tensor_struct
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import size3
from clgpu_ops.tuning.search import Candidate, Outcome, Rejected, group_sizes, search
from clgpu_ops.tuning.store import key_of


def identify(launch: Launch, queue: Queue, limits: Limits) -> tuple[str, Json]:
    """The key under which a launch's winner is stored, and words for whoever reads the file."""
    code = [(kernel_source(f"{each.kernel}.cl"), each.build_options, each.grid) for each in launch.variants]
    sizes = [each for each in launch.scalars if not isinstance(each[0] if isinstance(each, tuple) else each, float)]
    shapes = [list(spec.shape) for spec in launch.tensors.values()]
    device = queue.device
    about = {"device": device.name, "driver": device.driver, "kernel": launch.label or launch.kernel, "shapes": shapes}
    layouts = list(map(tensor_struct, launch.tensors.values()))
    return key_of(device.identity, limits.max_work_group, code, sizes, layouts), about


def prepare(launch: Launch, candidate: Candidate, queue: Queue, limits: Limits) -> Call:
    """Raises `DeviceError` if the candidate cannot be used here."""
    variant = next((each for each in launch.variants if each.variant_name == candidate.variant), None)
    local = size3(candidate.local) if candidate.local else None
    if variant is None or not limits.allows(variant, local) or (not local and variant.groups != "free"):
        raise DeviceError(f"{candidate.variant} cannot have that work-group")
    if not local and limits.max_work_group:
        raise DeviceError("the driver's choice may be past --max-work-group")
    call = queue.prepare_variant(variant, limits, local)
    return call if local else call._replace(global_size=variant.grid, local_size=None)


class _Subject:
    """Candidates write to a tensor of their own, which is compared with the default's on the device."""

    def __init__(
        self, launch: Launch, default: Call, queue: Queue, limits: Limits, memory: Mapping[Tensor, DeviceMemory]
    ) -> None:
        self._launch, self._queue, self._limits = launch, queue, limits
        self._out = out = launch.tensors["out"]
        self._expected, self._flag = out.new(), TensorType((1,), format=PLAIN, mem="buffer").new()
        self._memory = {**memory, **{spec: queue.allocate(spec) for spec in (out, self._expected, self._flag)}}
        queue.fill(out, self._memory[self._expected], np.nan)
        queue.run(default, {**self._memory, out: self._memory[self._expected]})
        rtol = atol = 0.0
        if launch.kernel in ("conv", "gemm", "pool", "softmax"):  # Their variants sum in other orders.
            values = queue.read(out, self._memory[self._expected])
            largest = max(float(np.abs(part).max(initial=0, where=np.isfinite(part))) for _, part in chunks(values))
            rtol, atol = 2e-3 if out.precision == "fp16" else 1e-5, 1e-5 * largest
        tensors = {"x": out, "y": self._expected, "out": self._flag}
        self._comparison = queue.prepare(per_texel("mismatch", out, tensors, rtol, atol), limits)

    def check(self, candidate: Candidate) -> float:
        queue, memory = self._queue, self._memory
        queue.fill(self._out, memory[self._out], np.nan)
        queue.fill(self._flag, memory[self._flag], 0)
        ms = self.time(candidate)
        queue.run(self._comparison, memory)
        if queue.read(self._flag, memory[self._flag])[0]:
            raise Rejected("wrong", "its output differs from the default's")
        return ms

    def time(self, candidate: Candidate) -> float:
        try:
            # The second of two launches does not wait for an idle device.
            return self._queue.run(prepare(self._launch, candidate, self._queue, self._limits), self._memory, 2)[1]
        except (DeviceError, cl.Error) as error:
            raise Rejected("illegal", str(error)) from error


def tune(
    launch: Launch,
    default: Call,
    queue: Queue,
    limits: Limits,
    memory: Mapping[Tensor, DeviceMemory],
    budget: float,
    on_progress: Callable[[float], None],
    holder: Candidate | None,
) -> Outcome:
    on_cpu, most = queue.device.type == "cpu", min(1024, limits.most_items(queue.device.max_work_group))
    starts, others = [Candidate(default.launch.variant_name, None)] * (default.launch.groups == "free"), []
    for each in filter(limits.allows, launch.variants):
        starts.append(Candidate(each.variant_name, limits.work_group(each, most, None)))
        grid = {"free": each.grid, "shared": (most, 1, 1), "fixed": None}[each.groups]
        groups = group_sizes(grid, most, 1 if on_cpu else 32) if grid else ()
        others += [
            Candidate(each.variant_name, group) for group in groups if group[2] <= queue.device.max_work_items[2]
        ]
    subject = _Subject(launch, default, queue, limits, memory)
    return search(
        subject, Candidate(default.launch.variant_name, default.local_size), starts, others, budget, on_progress, holder
    )
