"""Turns Oclgrind's log into a check. Oclgrind exits 0 whatever it finds."""

import re

from clgpu_ops.checks.report import Check, Json
from clgpu_ops.kernels.source import Text
from clgpu_ops.tensors.shapes import plural


def sanitizer_check(log: str, text: Text) -> Check:
    found: dict[tuple[str, tuple[int, ...]], Json] = {}
    for entry in re.split(r"\n(?=\S)", log.strip()) if log.strip() else []:
        title = re.sub(
            r" (at )?(\w+ memory )?address 0x\w+",
            lambda at: f" in {at[2].strip()}" if at[2] else "",
            entry.splitlines()[0],
        )
        if "errors generated" in title or "suppressing further" in title:
            continue
        numbers = tuple(sorted({int(number) for number in re.findall(r"At line (\d+)", entry)}))
        item = re.search(r"Global\(([\d,]+)\)", entry)
        lines = [
            {"file": line.file, "line": line.number, "text": line.text.strip()} for line in map(text.line, numbers)
        ]
        first = {"message": title, "lines": lines, "work_item": [int(i) for i in item[1].split(",")] if item else None}
        found.setdefault((title, numbers), {**first, "count": 0})["count"] += 1
    findings = list(found.values())
    places = [
        each["message"]
        + "".join(f"{' and' if i else ' at'} {line['file']}:{line['line']}" for i, line in enumerate(each["lines"]))
        for each in findings
    ]
    message = f"{plural(len(findings), 'finding')}: {'; '.join(places)}." if findings else "no invalid access or race."
    return {"name": "sanitize", "ok": not findings, "message": message, "findings": findings}
