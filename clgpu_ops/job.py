"""Plans a run from shapes alone, so that every refusal comes before any data moves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from clgpu_ops.ops.base import Operator
from clgpu_ops.options import Options
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.tensors.dtypes import default_precision, upload_precision
from clgpu_ops.tensors.launch import Launch, convert
from clgpu_ops.tensors.layout import PLAIN, Spec
from clgpu_ops.tensors.shapes import check_shape


class Step(NamedTuple):
    phase: Literal["pack", "kernel", "unpack"]
    launch: Launch


@dataclass(frozen=True)
class Job:
    """Data flows from `uploads` through `inputs` and `outputs` to `downloads`.

    Uploads and downloads are plain buffers. One that needs no conversion is the input or output itself.
    """

    op: Operator
    uploads: list[Spec]
    inputs: list[Spec]
    outputs: list[Spec]
    downloads: list[Spec]
    steps: list[Step]
    warnings: list[str]

    def schedule(self) -> Iterator[tuple[Step, set[Spec]]]:
        """Each step, with the tensors that must stay on the device after it."""
        for index, step in enumerate(self.steps):
            later = {spec for each in self.steps[index + 1 :] for spec in each.launch.tensors.values()}
            yield step, later | set(self.downloads)

    @property
    def peak_device_bytes(self) -> int:
        peak, live = 0, set[Spec]()
        for step, kept in self.schedule():
            live |= set(step.launch.tensors.values())
            peak = max(peak, sum(spec.nbytes for spec in live))
            live &= kept
        return peak


def plan(op: Operator, arrays: list[NDArray[Any]], options: Options, limits: Limits) -> Job:
    warnings: list[str] = []
    precision = options.get("precision") or default_precision(arrays[0].dtype)
    layout = options.get("format") or op.default_format
    template = Spec(
        (),
        options.get("order") or op.default_order,
        layout,
        precision,
        "buffer" if layout == PLAIN or options.get("mem") == "buffer" else "image",
    )

    def place(specs: list[Spec], role: str) -> list[Spec]:
        placed = [limits.place(s, role, insist=options.get("mem") == "image", warnings=warnings) for s in specs]
        for spec in placed:
            limits.check_object(spec, role)
        return placed

    for array in arrays:
        check_shape(array.shape)
    wanted = [replace(template, shape=array.shape) for array in arrays]
    op = op._resolved(*wanted)
    results = op._outputs(*wanted)
    inputs, outputs = place(wanted, "input"), place(results, "output")

    uploads = [
        _or_same(replace(spec.as_plain(), precision=upload_precision(array.dtype, precision)), spec)
        for array, spec in zip(arrays, inputs, strict=True)
    ]
    downloads = [_or_same(spec.as_plain(), spec) for spec in outputs]
    steps: list[Step] = []
    if any(spec.size for spec in outputs):
        steps += [Step("pack", convert(a, b)) for a, b in zip(uploads, inputs, strict=True) if a is not b]
        steps += [Step("kernel", launch) for launch in op._launches(*inputs, *outputs)]
        steps += [Step("unpack", convert(a, b)) for a, b in zip(outputs, downloads, strict=True) if a is not b]
    job = Job(op, uploads, inputs, outputs, downloads, steps, warnings)

    for spec in uploads:
        limits.check_object(spec, "input")
    limits.check_memory(job.peak_device_bytes, _host_bytes(job, arrays, options))
    return job


def _or_same(plain: Spec, spec: Spec) -> Spec:
    return spec if (plain.format, plain.precision) == (spec.format, spec.precision) else plain


def _host_bytes(job: Job, arrays: list[NDArray[Any]], options: Options) -> int:
    """The host memory that the job has yet to take: converted inputs, outputs, and NumPy's reference."""
    copied = [
        spec
        for spec, array in zip(job.uploads, arrays, strict=True)
        if array.dtype != spec.dtype or not array.flags.c_contiguous
    ]
    reference = 4 * sum(spec.size for spec in job.inputs + job.outputs) if options.get("verify") else 0
    return sum(spec.nbytes for spec in copied + job.downloads) + reference
