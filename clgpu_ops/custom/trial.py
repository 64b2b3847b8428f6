"""Launches a bound kernel, and looks for its faults."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.api.options import Options
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check, Report, timed
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.custom.binding import Binding
from clgpu_ops.custom.reference import Reference
from clgpu_ops.custom.sanitizer import sanitizer_check
from clgpu_ops.custom.tensors import Tensor
from clgpu_ops.custom.worker import Worker
from clgpu_ops.errors import KernelFault
from clgpu_ops.runtime.messages import Overrun, Request, Response
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.packing import count_dirty_lanes
from clgpu_ops.tensors.shapes import plural, show_ints
from clgpu_ops.tuning.timer import record_repeats, record_speed

Arrays = dict[str, NDArray[Any]]

# NaNs with payloads that no arithmetic makes.
_POISON = {"float16": 0x7EC5, "float32": 0x7FC5A5A5, "float64": 0x7FFCA5A5A5A5A5A5}
_SECOND_POISON = 90
_GARBAGE = 100


@dataclass(frozen=True)
class Checks:
    timeout: float
    allow_unwritten: bool = False
    padding: bool = False
    reference: Reference | None = None
    goldens: Arrays = field(default_factory=dict)


@dataclass
class Trial:
    binding: Binding
    worker: Worker
    checks: Checks
    options: Options
    printed: str = ""

    def run(self) -> tuple[Arrays, Report]:
        binding, checks = self.binding, self.checks
        expected = [("expect", checks.goldens), ("reference", checks.reference(binding) if checks.reference else {})]
        report = self._new_report()
        with timed(report.timings_ms, "total"):
            response = self.launch(repeat=self.options.get("repeat") or 0, timings=report.timings_ms)
            self.printed, findings = self.worker.printed, self.worker.findings
            with timed(report.timings_ms, "unpack"):
                outputs = {name: tensor.unpacked(response.arrays[name]) for name, tensor in binding.outputs.items()}
        self._record_launch(report, response)
        if self.worker.sanitize and binding.program.text:
            report.checks.append(sanitizer_check(findings, binding.program.text))
        report.checks += map(_overrun_check, response.overruns)
        for name, tensor in binding.outputs.items():
            if tensor.spec.format != PLAIN:
                self._look_at_lanes(report, tensor, response.arrays[name])
        if checks.padding:
            report.checks += self._padding_checks(outputs, report.warnings)
        report.checks += self._unwritten_checks(outputs, report.warnings)
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = {name: array.astype(binding.outputs[name].dtype, copy=False) for name, array in outputs.items()}
        tolerance = Tolerance.given(self.options)
        for kind, arrays in expected:
            for name, array in arrays.items():
                outcome = compare(kind, outputs[name], array, tolerance, binding.outputs[name].spec)
                report.checks.append({"output": name, **outcome})
        return outputs, report

    def launch(
        self,
        *,
        repeat: int = 0,
        read_back: bool = True,
        second_poison: bool = False,
        padding: float = 0,
        timings: dict[str, float] | None = None,
    ) -> Response:
        binding, arguments = self.binding, dict(self.binding.values)
        with timed({} if timings is None else timings, "pack"):
            for name, tensor in (binding.outputs | binding.inputs).items():
                lanes = padding if "float" in tensor.dtype else _GARBAGE * (padding != 0)
                data = tensor.packed(lanes) if name in binding.inputs else _poisoned(tensor, second_poison)
                arguments[name] = tensor.memory(data, read_back and name in binding.outputs)
        max_image = self.options.get("max_image")
        request = Request(
            binding.program.code,
            binding.signature.name,
            [arguments[each.name] for each in binding.signature.parameters],
            binding.global_size,
            binding.local_size,
            tuple(max_image) if max_image else None,
            self.options.get("max_work_group"),
            repeat,
        )
        try:
            return self.worker.launch(request, self.checks.timeout)
        except KernelFault as fault:
            remedy = (
                "Look for a loop that never ends, or raise --timeout."
                if "time limit" in str(fault)
                else "--sanitize finds the line."
            )
            where = (
                f"kernel {request.kernel} ({binding.signature.place}), at global size {show_ints(request.global_size)},"
            )
            raise KernelFault(f"{where} {fault}. {remedy}") from fault

    def _outputs(self, **settings: Any) -> Arrays:
        arrays = self.launch(**settings).arrays
        return {name: tensor.unpacked(arrays[name]) for name, tensor in self.binding.outputs.items()}

    def _new_report(self) -> Report:
        binding, program = self.binding, self.binding.program
        return Report(
            op="run",
            precision=program.precision,
            device=self.worker.device().summary,
            inputs=[{**tensor.describe(), "source": str(tensor.source)} for tensor in binding.inputs.values()],
            outputs=[{**tensor.describe(), "path": None} for tensor in binding.outputs.values()],
            job=[{"kernel": binding.signature.name}],
            fp16_emulated=program.emulated,
            warnings=[*filter(None, [binding.signature.warning]), *binding.warnings],
            notes=[*program.notes, *binding.notes],
        )

    def _record_launch(self, report: Report, response: Response) -> None:
        binding = self.binding
        report.timings_ms |= response.timings
        nbytes = sum(tensor.nbytes for tensor in (*binding.inputs.values(), *binding.outputs.values()))
        record_speed(report, nbytes, response.samples)
        if self.options.get("repeat"):
            record_repeats(
                report, response.samples, self.worker.copy_bandwidth, nbytes, self.worker.device().cache_size
            )
        sizes: Any = {"global": list(binding.global_size), "local": response.local_size and list(response.local_size)}
        report.launches.append(
            {
                "kernel": binding.signature.name,
                "global": sizes["global"],
                "local": sizes["local"],
                "ms": report.timings_ms["kernel"],
                "variant": "",
                "tuned": False,
            }
        )

    def _look_at_lanes(self, report: Report, tensor: Tensor, texels: NDArray[Any]) -> None:
        # A texel that was never written is the unwritten check's to report.
        written = np.where(_is_poison(texels, tensor).all(-1, keepdims=True), 0, texels)
        if dirty := count_dirty_lanes(written, tensor.unpacked(written)):
            report.warnings.append(
                f"{tensor.name} has {plural(dirty, 'unused lane')} not zero; the next kernel may count on zeros."
            )

    def _unwritten_checks(self, outputs: Arrays, warnings: list[str]) -> list[Check]:
        """Fresh outputs hold poison. A second launch, with other poison, tells it from a computed value."""
        fresh = {name: tensor for name, tensor in self.binding.outputs.items() if name not in self.binding.inputs}
        suspects = {
            name: _is_poison(outputs[name], tensor) | (outputs[name] != outputs[name]) for name, tensor in fresh.items()
        }
        if not any(mask.any() for mask in suspects.values()):
            return []
        again, found = self._outputs(second_poison=True), []
        for name, tensor in fresh.items():
            first, second = outputs[name], again[name]
            unwritten = _is_poison(first, tensor) & (second == _SECOND_POISON)
            if (stale := (first != first) & (second == second) & ~unwritten).any():
                found.append(_located("unwritten", tensor, stale, "computed from the output's own unwritten content"))
            if unwritten.any() and self.checks.allow_unwritten:
                warnings.append(f"{name} has {plural(int(unwritten.sum()), 'unwritten element')}, set to 0.")
                first[unwritten] = 0
            elif unwritten.any():
                found.append(_located("unwritten", tensor, unwritten, "never written"))
        return found

    def _padding_checks(self, outputs: Arrays, warnings: list[str]) -> list[Check]:
        name, inputs = "padding", self.binding.inputs.values()
        if not any(
            tensor.spec.format != PLAIN and np.prod(tensor.device_shape) > tensor.spec.size for tensor in inputs
        ):
            warnings.append("--check-padding had no unused lane to fill. Try channels that are not a multiple of 4.")
            return []
        # Both signs, so that a maximum and a minimum each meet one that matters.
        for garbage in (_GARBAGE * 10, -_GARBAGE * 10, np.nan):
            for key, array in self._outputs(padding=garbage).items():
                outcome = compare(name, array, outputs[key], None, self.binding.outputs[key].spec)
                if not outcome["ok"] and garbage == garbage:
                    count, index = plural(outcome["mismatches"], "element"), show_ints(outcome["worst"][0]["index"])
                    message = f"garbage in the inputs' unused lanes changes {count} of {key}, such as [{index}]."
                    return [{"name": name, "ok": False, "message": message, "output": key, "worst": outcome["worst"]}]
                if not outcome["ok"]:
                    warnings.append(f"NaN in the inputs' unused lanes reaches {key}, though finite garbage does not.")
        return [{"name": name, "ok": True, "message": "garbage in the inputs' unused lanes changes nothing."}]


def _poison_bits(tensor: Tensor) -> NDArray[Any]:
    size = np.dtype(tensor.stored).itemsize
    return np.array(_POISON.get(tensor.stored, int.from_bytes(b"\xa5" * size)), f"u{size}")


def _poisoned(tensor: Tensor, second: bool) -> NDArray[Any]:
    if second:
        return np.full(tensor.device_shape, _SECOND_POISON, tensor.stored)
    return np.full(tensor.device_shape, _poison_bits(tensor)).view(tensor.stored)


def _is_poison(array: NDArray[Any], tensor: Tensor) -> NDArray[np.bool_]:
    bits = _poison_bits(tensor)
    return np.asarray(array.view(bits.dtype) == bits)


def _located(name: str, tensor: Tensor, mask: NDArray[np.bool_], what: str) -> Check:
    spec, count = tensor.spec, int(np.count_nonzero(mask))
    first = tuple(map(int, np.unravel_index(int(mask.argmax()), mask.shape)))
    spans = [np.flatnonzero(mask.any(tuple(set(range(mask.ndim)) - {axis}))) for axis in range(mask.ndim)]
    box = ",".join(":" if len(s) == size else f"{s[0]}:{s[-1] + 1}" for s, size in zip(spans, mask.shape, strict=True))
    texel = None if spec.format == PLAIN else dict(zip(("x", "y", "lane"), spec.texel(first), strict=True))
    at = "" if texel is None else f", texel {texel['x']},{texel['y']}"
    message = (
        f"{count:,} of {plural(spec.size, 'element')} of {tensor.name} {what}, all within [{box}]; "
        f"the first is [{show_ints(first)}]{at}."
    )
    return {
        "name": name,
        "ok": False,
        "message": message,
        "output": tensor.name,
        "count": count,
        "index": list(first),
        "texel": texel,
    }


def _overrun_check(overrun: Overrun) -> Check:
    side = "past the end" if overrun.first >= 0 else "before the start"
    message = (
        f"the kernel wrote {plural(overrun.changed, 'element')} {side} of {overrun.name}, which has "
        f"{overrun.length:,}: indexes {overrun.first} to {overrun.last}. --sanitize finds the line."
    )
    return {"name": "overrun", "ok": False, "message": message, "output": overrun.name, "index": [overrun.first]}
