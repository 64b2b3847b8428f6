"""Keeps a command from destroying a file that it needs.

The rule: nothing that a command writes may replace a file that it reads, or another that it writes. The one
exception is work in place, where -o names an input that is a single array or a raw dump.

A command lists its files with `Files.reads` and `Files.writes`, in any order. The call that completes a conflict
raises `InputError`, so a file that is found late, such as a header, can be added until the outputs are written.
"""

import os
from collections import defaultdict
from typing import NamedTuple

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.output import STANDARD_STREAM, is_special, is_stdout
from clgpu_ops.tensors.sources import Source

# A role says in a message what a file is for. Any words will do; these also have a part in the rule.
INPUT = "an input"
GOLDEN = "the file given to --expect"
SUITE = "the suite"
JUNIT = "the JUnit file"
KERNEL, HEADER, REFERENCE, MODULE = "the kernel", "a header", "the reference", "a module that the reference may import"
_CODE = SUITE, KERNEL, HEADER, REFERENCE, MODULE


class _Use(NamedTuple):
    """One reading or writing of a file."""

    role: str
    path: str  # As the user wrote it.
    written: bool
    in_place: bool = False  # For an output: whether it may replace a single-tensor input.
    source: Source | None = None  # For a tensor that is read.
    case: str | None = None  # The name of the suite's case that uses it, if it is not this command's own.

    @property
    def of_case(self) -> str:
        return "" if self.case is None else f" of case {self.case!r}"


class Files:
    """The files that one command reads and writes. Symbolic links are followed."""

    def __init__(self) -> None:
        self._uses: defaultdict[str, list[_Use]] = defaultdict(list)  # By real path.

    def reads(self, role: str, *files: str | os.PathLike[str] | Source | None) -> None:
        """Adds files that the command reads. `role` names them in an error, as "a header". None is skipped."""
        for file in files:
            path, source = (_file_behind(file), file) if isinstance(file, Source) else (file, None)
            if path and not is_special(os.fspath(path)):  # A pipe or a device has no content to lose.
                self._add(os.path.realpath(path), _Use(role, os.fspath(path), written=False, source=source))
            if source and source.file:
                from clgpu_ops.tensors.contents import companion_files

                self.reads(f"the external data of {source.file}", *companion_files(source))

    def writes(self, role: str, *paths: str | None, in_place: bool = False) -> None:
        """Adds files that the command will write. `in_place` is for a tensor's path that the user spelled out."""
        for path in paths:
            if path and (real := os.path.realpath(path)) != os.devnull:
                self._add(STANDARD_STREAM if is_stdout(path) else real, _Use(role, path, True, in_place))

    def is_golden(self, path: str) -> bool:
        return any(use.role == GOLDEN for use in self._uses.get(os.path.realpath(path), ()))

    def add_case(self, name: str, files: "Files") -> None:
        """Adds the files of one case to those of its suite."""
        for real, uses in files._uses.items():  # noqa: SLF001
            for use in uses:
                # Thousands of cases may use one file in the same way, and the first stands for all.
                if not any(
                    each.case is not None and each.role == use.role and each.written == use.written
                    for each in self._uses[real]
                ):
                    self._add(real, use._replace(case=name))

    def _add(self, real: str, use: _Use) -> None:
        earlier = self._uses[real]
        for other in earlier:
            if use.written:
                _check(use, other, real)
            elif other.written:
                _check(other, use, real)
        if use not in earlier:
            earlier.append(use)


def _file_behind(source: Source) -> str | None:
    """A shell may have redirected standard input from a file, to which /dev/stdin then leads."""
    return "/dev/stdin" if source.path == STANDARD_STREAM else source.path


def _check(output: _Use, other: _Use, real: str) -> None:
    """Refuses `output`, unless it may share the file at `real` with `other`."""
    if output.case is not None and other.case is not None:
        # Cases hand tensors on to one another, but none replaces code, and no JUnit file replaces what they read.
        if other.written or (other.role not in _CODE and output.role != JUNIT):
            return
    elif output.in_place and other.role == INPUT:
        from clgpu_ops.tensors.contents import reason_to_keep

        if not (reason := reason_to_keep(other.source or Source(real), real)):
            return
        raise InputError(
            f"{output.role} {output.path} would replace {other.path}, which {reason}. Choose another path."
        )
    if other.written:
        raise InputError(
            f"{other.role}{other.of_case} and {output.role}{output.of_case} would both write the same file, "
            f"{output.path}. Give each its own."
        )
    raise InputError(
        f"{output.role} {output.path}{output.of_case} would replace {other.role}{other.of_case}, {other.path}: "
        "they are the same file. Choose another path."
    )
