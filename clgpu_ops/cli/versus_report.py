"""The table of a run with --versus."""

from collections.abc import Iterator

from clgpu_ops.checks.report import LaunchRecord, Report, VersusRecord
from clgpu_ops.checks.rows import Row, Styled, columns
from clgpu_ops.tensors.shapes import show_ints


def versus_rows(report: Report) -> Iterator[Row]:
    """The names come last, since a rival's may be a long command line."""
    rivals, were_run = report.versus, any(check["name"] == "versus" for check in report.checks)
    verdicts = [_verdict(each) if were_run else Styled("not run", "dim") for each in rivals]
    first_ms = next((each["first_ms"] for each in rivals if each["first_ms"]), None)
    times = ["" if ms is None else f"{ms:.4f}" for ms in (first_ms, *(each["ms"] for each in rivals))]
    launches = [_launches(report.launches), *(_launches(each["launches"]) for each in rivals)]
    speedups = columns([["speed-up (99% interval)"], [""], *([each.text] for each in verdicts)])
    before, after = (columns([[title], *zip(cells)]) for title, cells in (("ms", times), ("launch", launches)))
    yield "compared", Styled(f"{before[0]}  {speedups[0]}  {after[0]}  kernel", "dim")
    names = [report.launches[0]["kernel"], *(each["name"] for each in rivals)]
    for place, (name, style) in enumerate(zip(names, ["", *(each.style for each in verdicts)], strict=True), start=1):
        label = "first" if place == 1 else ""
        yield label, f"{before[place]}  ", Styled(speedups[place], style), f"  {after[place]}  {name}"


def _launches(launches: list[LaunchRecord]) -> str:
    if len(launches) != 1:
        return f"{len(launches)} launches" if launches else ""
    local = f"local {show_ints(size)}" if (size := launches[0]["local"]) else "driver's local"
    return " ".join(filter(None, [launches[0]["variant"], local, "tuned" * launches[0]["tuned"]]))


def _verdict(rival: VersusRecord) -> Styled:
    if not rival["ok"]:
        return Styled("wrong, so no speed-up", "bold red")
    if rival["speedup"] is None or rival["interval"] is None:
        return Styled("not timed", "dim")
    ratio, low, high = (f"{each:.{3 if each < 0.2 else 2}f}" for each in (rival["speedup"], *rival["interval"]))
    if not rival["significant"]:
        return Styled(f"no significant difference ({low} to {high})", "")
    word, style = ("faster", "bold green") if rival["speedup"] > 1 else ("slower", "bold yellow")
    return Styled(f"{ratio}x ({low} to {high}), {word}", style)
