"""The rows of a run's report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal

from clgpu_ops.checks.diagnosis import check_rows
from clgpu_ops.checks.report import LaunchRecord, Report, StepRecord, TensorRecord, TuningRecord
from clgpu_ops.checks.rows import Row, Styled, columns
from clgpu_ops.cli.versus_report import versus_rows
from clgpu_ops.tensors.shapes import show_ints, show_shape

_EMULATED = ", with half storage and float arithmetic"


def report_rows(report: Report) -> list[Row]:
    device, kernels = report.device, {step["kernel"] for step in report.steps if "kernel" in step}
    return [
        ("op", Styled(report.op, "bold"), f" in {report.precision}", _EMULATED * report.fp16_emulated),
        device_row(device),
        *tensor_rows(report),
        *(
            _launch_row(each, report.op == "run" or each["kernel"] in kernels)
            for each in report.launches
            if kernels or not report.steps
        ),
        *(_step_rows(report.steps) if report.steps else ()),
        *tuning_rows(report),
        *speed_rows(report),
        *phase_rows(report.timings_ms),
        *(row for check in report.checks for row in check_rows(check)),
        *(versus_rows(report) if report.versus else ()),
    ]


def device_name(device: Mapping[str, str]) -> str:
    """With its machine, unless that is this one."""
    return f"{device['name']} on {device['remote']}" if "remote" in device else device["name"]


def device_row(device: Mapping[str, str]) -> Row:
    return "device", f"{device_name(device)} ({device['type']})"


def _launch_row(launch: LaunchRecord, shows_macros: bool) -> Row:
    sizes = f"global {show_ints(launch['global'])}  local {_local(launch['local'])}"
    macros = f"  {launch['variant']}" * bool(launch["variant"] and shows_macros)
    return "launch", f"{launch['kernel']}{macros}  {sizes}", Styled("  tuned" * launch["tuned"], "green")


def _step_rows(steps: list[StepRecord]) -> Iterator[Row]:
    def cells(step: StepRecord) -> tuple[str, ...]:
        error = step.get("error", "")
        ms = "fused" if step["fused"] else figure(step["ms"])
        error = f"{error:.1e}" if isinstance(error, float) else error
        return step.get("kernel", step["op"]), step["order"], show_shape(step["shape"]), ms, error

    titles = "operator", "order", "output", "ms", "error so far" * ("error" in steps[0])
    sum_of_all = "", "", "", figure(sum(step["ms"] for step in steps)), ""
    heading, *lines, total = columns([titles, *map(cells, steps), sum_of_all])
    yield "step", Styled(heading, "dim")
    for number, (step, line) in enumerate(zip(steps, lines, strict=True), start=1):
        yield str(number), line, Styled("" if step.get("ok", True) else "  FAILED", "bold red")
    yield "total", total


def tuning_rows(report: Report) -> Iterator[Row]:
    for each in report.tuning:
        yield from _search_rows(each["kernel"], each)
    for rival in report.versus:  # Its kernel may have the first's name.
        for each in rival["tuning"]:
            yield from _search_rows(f"{each['kernel']} of {rival['name']}", each)


def _search_rows(title: str, tuning: TuningRecord) -> Iterator[Row]:
    gain = "no significant gain" if tuning["tried"] > 1 or not tuning["untried"] else "only the default was tried"
    gain = f"{tuning['gain_over_default']:.2f} times as fast as the default" if tuning["winner"] else gain
    over_driver = f"; {ratio:.2f} times the driver's choice" if (ratio := tuning["gain_over_driver"]) else ""
    yield "tuning", f"{title}: ", Styled(gain, "bold"), over_driver
    finalists = tuning["finalists"]
    lines = columns([(f"{each['ms']:.4f} ms", each["variant"], f"local {_local(each['local'])}") for each in finalists])
    for each, line in zip(finalists, lines, strict=True):
        won = tuning["winner"] == {key: each[key] for key in ("variant", "local")}
        yield "", line, Styled("  winner" if won else "  default" * each["default"], "green")
    statuses = Counter(each["status"] for each in tuning["rejected"])
    counts = [f"{tuning['tried']} tried", *(f"{count} {status}" for status, count in statuses.items())]
    yield "", ", ".join(counts + [f"{tuning['untried']} left for a larger --tune-budget"] * bool(tuning["untried"]))
    for each in {each["status"]: each for each in reversed(tuning["rejected"])}.values():
        local = f" local {show_ints(each['local'])}" if each["local"] else ""
        yield "", Styled(f"{each['status']}: {each['variant']}{local}: {each['reason']}", "dim")


def _storage(tensor: TensorRecord) -> str:
    if (size := tensor["image"]) is None:
        return "buffer"
    if "image_type" not in tensor:
        return f"image {show_shape(size)}"
    return f"{tensor['image_type']} {show_shape(size)} {tensor['channels']} {tensor['dtype']}"


def _local(size: list[int] | None) -> str:
    return "by the driver" if size is None else show_ints(size)


def figure(value: float) -> str:
    """Three significant digits or so, with no exponent."""
    digits = 0 if value >= 100 or value == 0 else 1 if value >= 10 else 2 if value >= 1 else 3
    return f"{value:.{digits}f}"


def tensor_rows(report: Report, order_key: Literal["order", "axes"] = "order") -> Iterator[Row]:
    tensors = [("input", each) for each in report.inputs] + [("output", each) for each in report.outputs]
    cells = [(show_shape(each["shape"]), each[order_key], f"{each['format']} {_storage(each)}") for _, each in tensors]
    names = max(len(each.get("name", "")) for _, each in tensors)
    for (role, each), text in zip(tensors, columns(cells), strict=True):
        text = f"{each['name']:{names}}  {text}" if names else text
        if role == "input":
            yield role, f"{text}  {each['source']}"
        else:
            name = "standard output" if each["path"] == "-" else each["path"]
            yield role, f"{text}  ", Styled(name, "bold") if name else Styled("not saved", "dim")


def speed_rows(report: Report) -> Iterator[Row]:
    if not report.launches:
        yield "launch", "none, since the output is empty"
        return
    speed = "" if report.bandwidth_gbs is None else f"  {figure(report.bandwidth_gbs)} GB/s"
    repeat, ceiling = report.repeat, ""
    if repeat and repeat["share_of_copy"] and repeat["copy_gbs"]:
        ceiling = f"  {repeat['share_of_copy']:.1%} of copy bandwidth ({figure(repeat['copy_gbs'])} GB/s)"
    if report.gflops:
        speed, ceiling = f"  {figure(report.gflops)} GFLOP/s", ""
    yield "kernel", Styled(f"{figure(report.timings_ms['kernel'])} ms{speed}", "bold"), ceiling
    if repeat:
        span = f"{figure(repeat['min_ms'])} to {figure(repeat['max_ms'])} ms"
        yield "", f"median of {repeat['count']}, spread {repeat['spread']:.1%}, {span}"
    if not report.gflops and (useful := useful_if_lower(report.bandwidth_gbs, report.useful_bandwidth_gbs)):
        share = repeat and repeat["useful_share_of_copy"]
        ceiling = f"  {share:.1%} of copy bandwidth" if share else ""
        yield "useful", f"{figure(useful)} GB/s without the unused lanes{ceiling}"


def useful_if_lower(bandwidth: float | None, useful: float | None) -> float | None:
    """The useful bandwidth, if it is worth showing beside the whole. The padding of a bias does not make it so."""
    return useful if bandwidth and useful and useful < 0.99 * bandwidth else None


def phase_rows(timings: dict[str, float]) -> list[Row]:
    names, values = columns([list(timings), [figure(ms) for ms in timings.values()]], right=True)
    return [("phase", Styled(names, "dim")), ("ms", values)]
