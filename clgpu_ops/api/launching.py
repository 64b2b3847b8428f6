"""Carries out `Runner.launch`: one job of a user's kernel, or a sweep of many."""

import os
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, cast

from clgpu_ops.api.options import LaunchOptions, require_a_check
from clgpu_ops.api.settings import expectations, limits_of, speed_of
from clgpu_ops.checks.report import Check, Json, Report
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.child import ChildDevice
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.settings import Checks, Expectation, Speed
from clgpu_ops.errors import InputError, KernelFault, KernelTimeout, keyword
from clgpu_ops.graph.graph import Graph
from clgpu_ops.kernels.binder import Binder, macro_variants
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.reference import Reference
from clgpu_ops.kernels.sanitizer import sanitizer_check
from clgpu_ops.kernels.sweep import Sweep
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import axis_names
from clgpu_ops.tensors.shapes import Shape, plural, show_ints, show_shape
from clgpu_ops.tensors.sources import KERNEL_INPUT_KEYS, KERNEL_OUTPUT_KEYS, random_source, split_keys

_TIMEOUT, _SANITIZER_TIMEOUT = 60.0, 600.0


def make_call(
    inputs: Any, outputs: Any, args: Any, options: LaunchOptions, data_of: Callable[[Any], Array | Resident]
) -> Call:
    """The arguments of `Runner.launch` in one form. `data_of` gives the values of an array or a device tensor."""

    def input(name: str | None, given: Any) -> TensorArgument:
        keys = dict(given) if isinstance(given, Mapping) else {"data": given}
        if isinstance(data := keys.pop("data", None), str | PathLike):
            path, written = split_keys(os.fspath(data), KERNEL_INPUT_KEYS)
            return TensorArgument(name, _checked_keys(written | keys, KERNEL_INPUT_KEYS), path)
        # Only the host can put garbage into unused lanes.
        values = on_host(data_of(data)) if options.get("check_padding") else data_of(data)
        return TensorArgument(name, _checked_keys(keys, KERNEL_OUTPUT_KEYS), values)

    def output(name: str | None, given: Any) -> TensorArgument:
        keys = given if isinstance(given, Mapping) else {"shape": given}
        return TensorArgument(name, _checked_keys(keys, KERNEL_OUTPUT_KEYS))

    if not isinstance(outputs, Mapping):
        names = [outputs] if isinstance(outputs, str) else outputs
        outputs = [each if isinstance(each, tuple) else (each, None) for each in names]
    return Call(
        [input(*pair) for pair in _pairs(inputs, "inputs")],
        [output(*pair) for pair in _pairs(outputs, "outputs")],
        [(str(name), value) for name, value in _pairs(args, "args")],
        **{name: value for name, value in cast(Json, options).items() if name in Call._fields},
    )


def _pairs(given: Any, option: str) -> list[tuple[str | None, Any]]:
    """The items of a mapping, or a list of such items. A position becomes a name."""
    items = list(given.items()) if isinstance(given, Mapping) else given
    if not isinstance(items, list | tuple) or not all(isinstance(each, tuple) and len(each) == 2 for each in items):
        raise InputError(f"{keyword(option)} takes a mapping from the names of the kernel's arguments.")
    return [(None if name is None else str(name), value) for name, value in items]


def _checked_keys(keys: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    if unknown := [key for key in keys if key not in known]:
        raise InputError(f"unknown key {unknown[0]!r} for a tensor. The keys are {', '.join(known)}.")
    given = {key: value for key, value in keys.items() if value is not None}
    # A type such as np.int8 becomes its name.
    return {key: value if key == "shape" else getattr(value, "__name__", str(value)) for key, value in given.items()}


class Launcher:
    """One call of a user's kernel, with its options. The constructor builds the kernel."""

    def __init__(self, kernel: Kernel, call: Call, device: ChildDevice, options: LaunchOptions) -> None:
        require_a_check(options, "expect", "reference", also=("tune", "tune_define"))
        self._device, self._options = device, options
        # The work-group is part of the call, and times under Oclgrind mean nothing.
        untuned = options.get("no_tuned") or options.get("sanitize")
        self._speed = speed_of({**options, "local": None, "no_tuned": untuned})
        variants = macro_variants(options.get("tune_define") or ())
        self._binder = Binder(kernel, call, variants, device, limits_of(device, options))
        reference = options.get("reference")
        self._reference = None if reference is None else Reference(reference)

    def run(self) -> tuple[Graph, JobResult]:
        graph, result = self._run(self._binder.call, self._speed, self._options.get("keep", False))
        result.report.add_times(self._binder.phase_ms)
        return graph, result

    def sweep(self) -> Report:
        """Runs the call with random values of many shapes as its first input."""
        binder, speed = self._binder, self._speed
        if not binder.call.inputs or "expect" in self._options:
            instead = f"{keyword('reference')} in place of {keyword('expect')}"
            raise InputError(f"a sweep varies the first of {keyword('inputs')}, so it needs one, and {instead}.")
        if speed.baseline or speed.tune:
            options = keyword("tune", "baseline")
            raise InputError(f"a sweep tries many shapes, and {options} are for one. Run them apart.")
        (first, *others), found = binder.call.inputs, dict[Shape, list[Check]]()
        keys = {key: value for key, value in first.keys.items() if key not in ("key", "shape")}

        def passes(shape: Shape) -> bool:
            inputs = [TensorArgument(first.name, keys, random_source(shape)), *others]
            try:
                _, result = self._run(binder.call._replace(inputs=inputs), Speed(no_tuned=True), keep=False)
                found[shape] = result.report.checks
            except KernelFault as fault:
                found[shape] = [{"name": "crash", "ok": False, "message": str(fault)}]
            return all(check["ok"] for check in found[shape])

        own = binder.operator(binder.call).binding.inputs[str(first.name)].type
        search = Sweep(axis_names(len(own.shape), own.axes), own.shape, passes)
        failing = search.smallest_failure(speed.on_progress)
        passed, skipped = (list(search.results.values()).count(each) for each in (True, None))
        report = Report("run", binder.built.precision, self._device.info.summary, [], [], bandwidth_gbs=None)
        report.notes = list(binder.built.notes)
        report.sweep = {"passed": passed, "skipped": skipped, "failing_shape": None, "command": None}
        report.checks = [{"name": "sweep", "ok": True, "message": f"{plural(passed, 'shape')} passed."}]
        if failing is not None:
            report.sweep["failing_shape"] = list(failing)
            message = f"the smallest failing shape is {show_shape(failing)}."
            report.checks = [{"name": "sweep", "ok": False, "message": message}, *found[failing]]
        report.warnings = [*binder.warnings, *filter(None, [binder.signature.warning])]
        if skipped:
            report.warnings.append(f"{plural(skipped, 'shape')} could not be run. {search.refusal.splitlines()[0]}")
        return report

    def _run(self, call: Call, speed: Speed, keep: bool) -> tuple[Graph, JobResult]:
        op = self._binder.operator(call, [cast(Json, self._options).get(name) for name in ("rtol", "atol", "ulp")])
        graph, binding = self._binder.graph(op), op.binding
        try:
            result = Job(graph, self._device, self._checks(graph, binding), speed, (), keep).run()
        except KernelFault as fault:
            endless = f"Look for a loop that never ends, or raise {keyword('timeout')}."
            remedy = endless if isinstance(fault, KernelTimeout) else f"{keyword(sanitize=True)} finds the line."
            kernel = f"kernel {binding.signature.name} ({binding.signature.place})"
            raise type(fault)(f"{kernel}, at global size {show_ints(binding.grid)}, {fault}. {remedy}") from None
        report = result.report
        report.fp16_emulated = binding.built.emulated
        report.notes[:0], report.warnings[:0] = binding.notes, self._binder.warnings + binding.warnings
        for record, each in zip(report.inputs, binding.inputs.values(), strict=True):
            if each.source:
                record["source"] = each.source
        return graph, result

    def _checks(self, graph: Graph, binding: Binding) -> Checks:
        options, outputs = self._options, dict(zip(binding.outputs, graph.outputs, strict=True))
        expect: Any = options.get("expect")
        if isinstance(expect, Mapping):
            names = [next(iter(outputs)) if name is None else binding.signature.find(str(name)).name for name in expect]
            if not names or len(outputs.keys() & names) < len(names):
                raise InputError(f"{keyword('expect')} takes one tensor for any of the outputs: {', '.join(outputs)}.")
            expected = expectations([outputs[name] for name in names], list(expect.values()))
        else:
            expected = expectations(graph.outputs, expect)
        if self._reference:
            for name, array in self._reference(binding).items():
                expected.append(Expectation("reference", outputs[name], array))
        sanitize = options.get("sanitize") and binding.built.text
        return Checks(
            expected=expected,
            tolerance=Tolerance.given(options),
            timeout=options.get("timeout") or (_SANITIZER_TIMEOUT if sanitize else _TIMEOUT),
            allow_unwritten=options.get("allow_unwritten", False),
            padding=options.get("check_padding", False),
            sanitizer=(lambda: sanitizer_check(self._device.take_sanitizer_log(), sanitize)) if sanitize else None,
        )
