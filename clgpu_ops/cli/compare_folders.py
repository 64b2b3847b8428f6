"""`clops compare` on two folders or archives: pairs their tensors by name, and compares one pair at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

from clgpu_ops.checks.brief import compare_briefly
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.cli.compare_pair import diagnose
from clgpu_ops.cli.files import INPUT
from clgpu_ops.cli.folder_report import FolderReport
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.dtypes import parse_dtype
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.listing import LISTED_SUFFIXES, Listing, is_folder, list_tensors, natural_order, takes_keys
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.types import TensorType

_SAMPLE = 5  # How many names an error shows, and how many notes the report does.


def listings_to_pair(session: Session, sources: Sequence[Source]) -> Sequence[Listing | None]:
    """Each side's listing, or nothing if the sides are to be read as two tensors. The files join `session.files`."""
    actual, expected = listings = [list_tensors(source) for source in sources]
    several = actual and expected and max(len(actual.tensors), len(expected.tensors)) > 1
    if not (several or any(map(is_folder, sources))):
        return []
    if actual and expected:
        actual.name_members_as(expected)
        expected.name_members_as(actual)
    tensors = [listing.tensors if listing else {} for listing in listings]
    for own, other in (tensors, reversed(tensors)):
        for name, files in own.items():
            # A picture on one side only is not read, and may well be the last run's heat map.
            session.files.reads(INPUT, *(f.path for f in files if name in other or not str(f.path).endswith(".png")))
    return listings


def compare_folders(
    session: Session,
    sources: Sequence[Source],
    listings: Sequence[Listing | None],
    options: Mapping[str, Any],
    heatmap: str | None,
) -> int:
    """Compares every pair, prints the report, and returns the exit status."""
    actual, expected = sides = [_checked_side(session, *side) for side in zip(sources, listings, strict=True)]
    unreadable = expected.unreadable | actual.unreadable
    names = sorted(actual.tensors.keys() & expected.tensors.keys() | unreadable.keys(), key=natural_order)
    if not names:
        samples = " ".join(map(_sample, sources, sides))
        raise InputError(f"no name is on both sides, so there is nothing to compare. {samples} Make the names agree.")
    report = FolderReport(sources, sides)
    with session.progress("compare", len(names)) as advance:
        for name in names:
            if name in unreadable:
                report.add_error(name, InputError(unreadable[name]))
            else:
                _compare_one(session, report, name, options, heatmap)
            advance()
    if heatmap is not None and report.diagnosis is None:
        session.warnings.append("no heat map is drawn, since no pair failed.")
    if len(session.notes) > _SAMPLE + 1:  # Text dumps get one each, and they are much alike.
        session.notes[_SAMPLE:] = [
            f"and {len(session.notes) - _SAMPLE:,} more notes. Compare a pair alone to see its own."
        ]
    return report.show(session)


def _checked_side(session: Session, source: Source, listing: Listing | None) -> Listing:
    """Refuses, once, what would go wrong in every pair."""
    if listing is None:
        session.load(source)  # A file that is missing or damaged gets its own error.
        raise InputError(
            f"{source.name} is a single tensor, and the other side is a folder. "
            "Name one file in the folder, or give two folders or archive files."
        )
    if source.dtype is not None:
        parse_dtype(source.dtype)
    described = (source.dtype, source.shape) != (None, None)
    if described and is_folder(source) and not any(takes_keys(f) for fs in listing.tensors.values() for f in fs):
        session.warnings.append(f"{source.name} holds no raw dump or text, so its ':dtype=' or ':shape=' does nothing.")
    return listing


def _sample(source: Source, listing: Listing) -> str:
    """A sentence on what one side holds."""
    if names := sorted(listing.tensors, key=natural_order):
        return f"{source.name} has {plural(len(names), 'tensor')}: {_first_few(names)}."
    others = f", only {_first_few(listing.skipped)}" if listing.skipped else ""
    return f"{source.name} has no tensor ({' '.join(LISTED_SUFFIXES)}){others}."


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_SAMPLE])) + " and more" * (len(names) > _SAMPLE)


def _compare_one(
    session: Session, report: FolderReport, name: str, options: Mapping[str, Any], heatmap: str | None
) -> None:
    """Adds one pair to `report`. Its tensors are freed on return."""
    sources: list[Source] = []
    try:
        actual, expected = sources = [_the_only(listing.tensors[name]) for listing in report.listings]
        arrays = session.load_pair(actual, expected, options)
    except ClopsError as error:
        report.add_error(name, error, sources)
        return
    figures = compare_briefly(*arrays, Tolerance.given(options))
    report.add(name, sources, figures)
    if figures["ok"] or report.diagnosis is not None:
        return
    try:
        TensorType(arrays[0].shape, options["order"], options["format"])
    except InputError as error:  # A filter's format does not suit the bias that lies beside it.
        session.warnings.append(f"{name} is diagnosed with no texels: {error}")
        options = {**options, "format": PLAIN}
    report.diagnosis = diagnose(session, sources, arrays, options, heatmap)


def _the_only(sources: Sequence[Source]) -> Source:
    if len(sources) > 1:
        raise InputError(f"{' and '.join(each.name for each in sources)} share one name. Keep one, or rename it.")
    return sources[0]
