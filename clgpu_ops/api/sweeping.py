"""Carries out a sweep: runs one call of a user's kernel on many inputs."""

from clgpu_ops.api.launching import Launcher
from clgpu_ops.checks.report import Check, Report
from clgpu_ops.engine.settings import Speed
from clgpu_ops.errors import InputError, KernelFault, keyword
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.sweep import Sweep
from clgpu_ops.tensors.layout import axis_names
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.sources import random_source


def sweep(launcher: Launcher) -> Report:
    """Runs the call with random values of many shapes as its first input."""
    binder, speed = launcher.binder, launcher.speed
    if not binder.call.inputs or "expect" in launcher.options:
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
            _, result = launcher.run_call(binder.call._replace(inputs=inputs), Speed(no_tuned=True), keep=False)
            found[shape] = result.report.checks
        except KernelFault as fault:
            found[shape] = [{"name": "crash", "ok": False, "message": str(fault)}]
        return all(check["ok"] for check in found[shape])

    own = binder.operator(binder.call).binding.inputs[str(first.name)].type
    search = Sweep(axis_names(len(own.shape), own.axes), own.shape, passes)
    failing = search.smallest_failure(speed.on_progress)
    passed, skipped = (list(search.results.values()).count(each) for each in (True, None))
    report = Report("run", binder.built.precision, launcher.device.info.summary, [], [], bandwidth_gbs=None)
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
