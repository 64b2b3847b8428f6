"""How each case ended, and that as JUnit XML."""

import re
from dataclasses import dataclass
from typing import BinaryIO
from xml.etree import ElementTree

from clgpu_ops.suites.cases import Case

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class CaseResult:
    case: Case
    exit: int
    seconds: float
    output: str

    @property
    def ok(self) -> bool:
        return self.exit == self.case.exit

    @property
    def message(self) -> str:
        return f"exit status {self.exit}, and {self.case.exit} was expected"


def write_junit(name: str, results: list[CaseResult], stream: BinaryIO) -> None:
    totals = {
        "tests": str(len(results)),
        "failures": str(sum(not result.ok for result in results)),
        "errors": "0",
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=_legal(name))
    for result in results:
        names = {"classname": _legal(name), "name": _legal(result.case.name)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
        if not result.ok:
            ElementTree.SubElement(case, "failure", message=result.message).text = _legal(result.output)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(stream, "utf-8", xml_declaration=True)


def _legal(text: str) -> str:
    return _NOT_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
