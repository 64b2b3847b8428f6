"""Puts a kernel file's headers in place, since PoCL fails on an -I path with a space. Clang says which to enter."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.source import Line, read_bytes, source_text
from clgpu_ops.kernels.syntax import reader
from clgpu_ops.kernels.syntax.facts import Dialect, Includes

MOST_LINES = 500_000
MOST_CHARACTERS = 32 << 20
NOT_FOUND = "is not found"

_INCLUDE = re.compile(r"^[ \t]*#[ \t]*(?:include|include_next|import)\b", re.M)
_NAMED_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', re.M)
_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*["<]([^">\n]+)[">]\s*\)')
_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")


def flatten(path: str, data: bytes, folders: Sequence[str], first: Sequence[Line], dialect: Dialect) -> list[Line]:
    """The lines of the file that holds `data`, without comments, and with its includes in place.

    `first` are the lines that will come before them, such as the user's macros.
    """
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"{keyword(include=folder)} is not a folder.")
    options = (*(word for folder in folders for word in ("-I", folder)), *dialect.options)
    folders = [folder for option, folder in pairwise(options) if option == "-I"]
    main = str(Path(path))
    texts, found = {main: _prepared(main, data, folders)}, Includes({}, [])
    # Clang finds the headers on disk, and then reads them again as they will be sent.
    unread = bool(_INCLUDE.search(texts[main]))
    while unread:
        preface = "".join(f"{line.text}\n" for line in first)
        found = reader.includes(main, texts, preface, dialect._replace(options=options))
        headers = set(found.entered.values()) - texts.keys()
        texts |= {header: _prepared(header, read_bytes(header), folders) for header in headers}
        unread = bool(headers)

    size = len(texts[main]) + sum(len(texts[header]) for header in found.entered.values())
    errors = {(error.file, error.line): error.message for error in found.errors}
    lines = [] if size > MOST_CHARACTERS else list(islice(_lines(main, (), texts, found, errors), MOST_LINES + 1))
    if not 0 < len(lines) <= MOST_LINES:
        raise InputError(
            f"with its headers, {path} passes the limit of {MOST_LINES:,} lines or {MOST_CHARACTERS >> 20} MiB. "
            "Look for a header with no include guard."
        )
    return lines


def named_headers(path: str, folders: Sequence[str]) -> list[str]:
    """Every header that the file or one of those names, even in a false #if. It needs neither Clang nor a device."""
    files, seen = [path], {os.path.realpath(path)}
    for file in files:
        with suppress(InputError):
            for _, name in _NAMED_INCLUDE.findall(source_text(file, read_bytes(file))):
                if (header := _find_header(name, file, folders)) and os.path.realpath(header) not in seen:
                    seen.add(os.path.realpath(header))
                    files.append(header)
    return files[1:]


def _find_header(name: str, includer: str, folders: Sequence[str]) -> str | None:
    """The file that an include of `name` leads to: one beside the including file, or else in a folder."""
    places = (os.path.join(each, name.replace("\\", "/")) for each in (os.path.dirname(includer), *folders))
    return next(filter(os.path.isfile, places), None)


def _prepared(path: str, data: bytes, folders: Sequence[str]) -> str:
    """A file's text, in which every include looks beside the file first and may be written with backslashes."""

    def quoted(found: re.Match[str]) -> str:
        return '{}"{}"'.format(found[1], found[2].replace("\\", "/"))

    def exists(found: re.Match[str]) -> str:
        """The driver sees no folder of the user's, so the answer goes into the text."""
        return "1" if _find_header(found[1], path, folders) else "0"

    return _HAS_INCLUDE.sub(exists, _NAMED_INCLUDE.sub(quoted, source_text(path, data)))


def _lines(
    file: str, route: tuple[int, ...], texts: dict[str, str], found: Includes, errors: dict[tuple[str, int], str]
) -> Iterator[Line]:
    """`route` has the line numbers of the includes that led to `file`."""
    in_include = False
    for number, text in enumerate(texts[file].split("\n"), start=1):
        if not (in_include or _INCLUDE.match(text)):
            yield Line("" if _ONCE.match(text) else text, file, number)
            continue
        in_include = text.endswith("\\")
        if header := found.entered.get((*route, number)):
            yield from _lines(header, (*route, number), texts, found, errors)
        elif error := errors.get((file, number)):
            missing = re.match(r"'(.*)' file not found", error)
            remedy = f"Add its folder with {keyword('include')}."
            yield Line(f'#error "{missing[1]}" {NOT_FOUND}. {remedy}' if missing else f"#error {error}", file, number)
