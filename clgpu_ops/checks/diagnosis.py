"""Tells a check's outcome in words."""

from collections.abc import Iterator

from clgpu_ops.checks.report import Check, Figure, Json
from clgpu_ops.checks.rows import Row, Styled, columns, verdict
from clgpu_ops.tensors.shapes import show_ints

_BAR = 30


def check_rows(check: Check, in_full: bool = False) -> Iterator[Row]:
    """One line for a check that passed, unless it is wanted `in_full`."""
    measured = check.get("max_abs_error") is not None
    brief = f" Largest error {show_figure(check['max_abs_error'])}." if measured and check["max_abs_error"] else ""
    output = f"{check['output']}: " if "output" in check and "shapes" in check else ""
    yield check["name"], verdict(check["ok"]), f"  {output}{check['message']}", brief * (check["ok"] and not in_full)
    for finding in check.get("findings", []):
        item = f", first by work-item {show_ints(finding['work_item'])}" if finding["work_item"] else ""
        yield "finding", Styled(finding["message"], "bold yellow"), item
        yield from (("", f"{line['file']}:{line['line']}: {line['text']}") for line in finding["lines"])
    for pattern in check.get("patterns", []):
        yield "pattern", Styled(pattern["kind"], "bold yellow"), f": {pattern['message']}"
    if measured and (in_full or not check["ok"]):
        yield from _detail_rows(check)


def show_figure(value: Figure, digits: int = 3) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def _detail_rows(check: Check) -> Iterator[Row]:
    allowed = ", ".join(f"{name} {value:g}" for name, value in check["tolerance"].items() if value)
    yield "allowed", allowed or "no error"
    absolute, relative = show_figure(check["max_abs_error"]), show_figure(check["max_rel_error"])
    yield "largest", f"absolute {absolute}, relative {relative}, {check['max_ulp_error']:,} ULP"
    if check["cosine_similarity"] is not None:
        yield "cosine", f"{check['cosine_similarity']:.6f}"
    names = {0: "0", "inf": "above 10", "nan": "NaN or inf"}
    bins = [(names.get(b["up_to"]) or f"up to {b['up_to']:g}", b["count"]) for b in check["histogram"] if b["count"]]
    lines = columns([(name, f"{count:,}".rjust(len(f"{check['elements']:,}"))) for name, count in bins])
    for index, (line, (_, count)) in enumerate(zip(lines, bins, strict=True)):
        bar = "#" * max(1, round(_BAR * count / check["elements"]))
        yield "" if index else "errors", f"{line}  ", Styled(bar, "dim")
    if check["worst"]:
        axes = "x,y,z" if "z" in (check["worst"][0]["texel"] or ()) else "x,y"
        table = [("index", f"texel {axes}", "lane", "actual", "expected"), *map(_element_cells, check["worst"])]
        heading, *lines = columns(table if check["worst"][0]["texel"] else [(row[0], *row[3:]) for row in table])
        yield "worst", Styled(heading, "dim")
        yield from (("", line) for line in lines)


def _element_cells(element: Json) -> tuple[str, ...]:
    *at, lane = element["texel"].values() if element["texel"] else ("",)
    sides = element["actual"], element["expected"]
    # Every digit, beside an integer or where eight would not tell the two apart.
    in_full = any(isinstance(side, int) for side in sides) or show_figure(sides[0], 8) == show_figure(sides[1], 8)
    values = (str(side) if in_full else show_figure(side, 8) for side in sides)
    return f"[{show_ints(element['index'])}]", show_ints(at), str(lane), *values
