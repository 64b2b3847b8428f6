"""The report of `clops compare` on two folders or archives, as rows and as JSON."""

from collections.abc import Iterator, Sequence

from clgpu_ops.checks.diagnosis import show_figure
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import BLANK, Row, Styled, columns, printable, verdict
from clgpu_ops.cli.compare_pair import SIDES, Diagnosis
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import ClopsError
from clgpu_ops.tensors.listing import Listing, is_folder, is_raw_dump, natural_order
from clgpu_ops.tensors.shapes import plural, show_shape
from clgpu_ops.tensors.sources import Source

_FIGURES = ("shapes", "mismatches", "elements", "max_abs_error", "cosine_similarity", "tolerance")
_ERROR = Styled("ERROR", "bold red")


class FolderReport:
    """Gathers the pairs in order. A pair passes, fails, or has an error that kept it from being compared."""

    def __init__(self, sources: Sequence[Source], listings: Sequence[Listing]) -> None:
        self.sources, self.listings = sources, listings
        self.diagnosis: Diagnosis | None = None  # Of the first pair that fails.
        self._pairs: list[Json] = []
        self._failed: list[str] = []
        self._errors: list[tuple[int, str]] = []  # The exit status and the message.
        self._undescribed: dict[str, None] = {}  # The folders whose raw dumps may lack only a type.
        actual, expected = (listing.tensors.keys() for listing in listings)
        unreadable = {name for listing in listings for name in listing.unreadable}
        self._unpaired = [
            sorted(only - unreadable, key=natural_order) for only in (actual - expected, expected - actual)
        ]

    def add(self, name: str, sources: Sequence[Source], figures: Json) -> None:
        self._pairs.append({"name": name, "sources": [each.name for each in sources], **figures, "error": None})
        if not figures["ok"]:
            self._failed.append(name)

    def add_error(self, name: str, error: ClopsError, sources: Sequence[Source] = ()) -> None:
        figures = {"ok": False, **dict.fromkeys(_FIGURES)}
        self._pairs.append({"name": name, "sources": [each.name for each in sources], **figures, "error": str(error)})
        self._errors.append((error.exit_code, str(error)))
        for side, source in zip(self.sources, sources, strict=False):
            if is_folder(side) and is_raw_dump(source) and (side.dtype, side.shape) == (None, None):
                self._undescribed[side.name] = None

    def show(self, session: Session) -> int:
        """Prints the report, and returns the exit status. A pair that fails outranks an error."""
        status = 1 if self._failed else max((code for code, _ in self._errors), default=0)
        if any(self._unpaired) and (session.quiet or session.json):
            session.warnings.append(f"not everything was compared. {self._summary()}")
        error = {"error": {"code": status, "message": self._error_message()}} if status > 1 else {}
        session.report(self._to_dict() | error, lambda: list(self._rows()))
        if self.diagnosis is not None:
            session.verdict([self.diagnosis.check | {"name": self._failed[0]}])
        if self._errors:
            session.say("error", self._error_message())
        return status

    @property
    def _ok(self) -> bool:
        return not (self._failed or self._errors)

    def _summary(self) -> str:
        """The closing line, which counts everything that was not compared."""
        failed, errors = len(self._failed), len(self._errors)
        counts = [f"{len(self._pairs) - failed - errors:,} of {plural(len(self._pairs), 'pair')} ok"]
        counts += [f"{failed:,} failed"] * bool(failed) + [f"{errors:,} could not be read"] * bool(errors)
        left = [f"{len(names):,} only in {side}" for side, names in zip(SIDES, self._unpaired, strict=True) if names]
        if skipped := sum(len(listing.skipped) for listing in self.listings):
            left.append(f"{skipped:,} skipped")
        return f"{', '.join(counts)}." + f" Not compared: {', '.join(left)}." * bool(left)

    def _error_message(self) -> str:
        described = " and ".join(f"{folder}:dtype=float32" for folder in self._undescribed)
        remedy = f" For all the raw dumps in a folder, give their type as in {described}." * bool(described)
        first = " The first:" * (len(self._errors) > 1)
        return f"{plural(len(self._errors), 'pair')} could not be read.{first} {printable(self._errors[0][1])}{remedy}"

    def _to_dict(self) -> Json:
        sides = zip(self.sources, self.listings, strict=True)
        return {
            "op": "compare",
            "inputs": [{"source": s.name, "tensors": len(each.tensors), "skipped": each.skipped} for s, each in sides],
            "ok": self._ok,
            "message": self._summary(),
            "first_bad": self._failed[0] if self._failed else None,
            "diagnosis": self.diagnosis.to_dict() if self.diagnosis else None,
            "pairs": self._pairs,
            **{f"only_in_{side}": names for side, names in zip(SIDES, self._unpaired, strict=True)},
            "heatmap": self.diagnosis.heatmap if self.diagnosis else None,
            "notes": [],
        }

    def _rows(self) -> Iterator[Row]:
        yield from _table(self._pairs)
        for side, names in zip(SIDES, self._unpaired, strict=True):
            yield from _listed("unpaired", [f"{name} (only in {side})" for name in names])
        for source, listing in zip(self.sources, self.listings, strict=True):
            yield from _listed("skipped", [f"{source.name.rstrip('/')}/{path}" for path in listing.skipped])
        yield from _listed("unread", [message for _, message in self._errors])
        if self.diagnosis is not None:
            yield from (BLANK, ("first bad", Styled(self._failed[0], "bold")), *self.diagnosis.rows())
        yield BLANK
        yield "total", _ERROR if self._errors and not self._failed else verdict(self._ok), f"  {self._summary()}"


def _listed(label: str, lines: Sequence[str]) -> Iterator[Row]:
    return (("" if index else label, line) for index, line in enumerate(lines))


def _table(pairs: Sequence[Json]) -> Iterator[Row]:
    """A heading, then a row for each pair."""
    names = columns([("name", "shape"), *((printable(pair["name"]), _shapes(pair)) for pair in pairs)])
    figures = columns([("mismatches", "largest error", "cosine"), *map(_figures, pairs)], right=True)
    yield "pairs", Styled(f"{names[0]}  verdict  {figures[0]}", "dim")
    for pair, before, after in zip(pairs, names[1:], figures[1:], strict=True):
        word = _ERROR if pair["error"] else verdict(pair["ok"])
        yield "", f"{before}  ", word, " " * (len("verdict") - len(word.text)), f"  {after}"


def _shapes(pair: Json) -> str:
    """One shape, or both if they differ."""
    return ", not ".join(dict.fromkeys(map(show_shape, pair["shapes"] or []))) or "-"


def _figures(pair: Json) -> tuple[str, str, str]:
    mismatches, largest, cosine = pair["mismatches"], pair["max_abs_error"], pair["cosine_similarity"]
    return (
        "-" if mismatches is None else f"{mismatches:,}",
        "-" if largest is None else show_figure(largest),
        "-" if cosine is None else f"{cosine:.6f}",
    )
