"""Where each input's result goes. Every conflict is refused before any work."""

import os
from collections.abc import Sequence
from pathlib import Path

from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.output import is_stdout
from clgpu_ops.tensors.sources import Source


def destinations(
    session: Session,
    sources: list[Source],
    op: str,
    output: Sequence[str],
    out_dir: str | None = None,
    no_output: bool = False,
    count: int = 1,
) -> list[list[str | None]]:
    """For each source, the paths of its `count` outputs; None is not written. They are added to the session's files."""
    if bool(output) + (out_dir is not None) + no_output > 1:
        raise InputError("-o, --out-dir and --no-output exclude one another. Keep one.")
    if not sources and (output or out_dir is not None):
        raise InputError("there is no INPUT, so nothing to write. Give a file, or - for standard input.")
    if out_dir is not None:
        return [_in_folder(session, source, out_dir, count) for source in sources]
    if len(sources) > 1 and not no_output:
        raise InputError(f"{len(sources)} inputs were given. Add --out-dir DIR to run on each; -o names one output.")
    if output:
        return [_chosen(session, output, count)]
    if no_output or session.suites:
        return [[None] * count for _ in sources]
    return [_beside(session, source, op, count) for source in sources]


def _chosen(session: Session, output: Sequence[str], count: int) -> list[str | None]:
    """The paths from -o, which is given once for each output, or once for all."""
    if len(output) not in (1, count):
        raise InputError(
            f"-o is given {len(output)} times for {count} output(s). Give one, or a different one for each."
        )
    paths = output if len(output) == count else numbered(output[0], count)
    add_chosen_outputs(session, paths, in_place=len(output) == count)
    return list(paths)


def add_chosen_outputs(session: Session, paths: Sequence[str | None], in_place: bool) -> None:
    """Adds the outputs that the user named to the session's files."""
    from clgpu_ops.tensors.kinds import TENSOR_SUFFIXES

    session.files.writes("the output", *paths, in_place=in_place)
    for path in filter(None, paths):
        if Path(path).suffix.lower() in set(TENSOR_SUFFIXES) - {".npy", ".npz"}:
            session.warnings.append(f"{path} is written as a .npy file, whatever its suffix.")


def _beside(session: Session, source: Source, op: str, count: int) -> list[str | None]:
    """The default paths, as in.scale.npy beside in.npy."""
    if source.file is None:
        return [None] * count
    paths: list[str | None] = []
    for path in numbered(f"{os.path.splitext(source.file)[0]}.{op}.npy", count):
        if golden := session.files.is_golden(path):
            session.warnings.append(f"the default output {path} is the file given to --expect, so it is not written.")
        paths.append(None if golden else path)
    session.files.writes("the default output", *paths)
    return paths


def _in_folder(session: Session, source: Source, folder: str, count: int) -> list[str | None]:
    """The paths in --out-dir, under the source's name."""
    from clgpu_ops.tensors.contents import peek_kind
    from clgpu_ops.tensors.kinds import Kind

    if source.file is None:
        raise InputError(f"{source.name} has no file name to keep in --out-dir. Run it alone, with -o.")
    name = Path(os.path.abspath(source.file)).name
    is_described = source.dtype or source.shape is not None
    if name.lower().endswith(".npz") or is_described or peek_kind(source) not in (Kind.NPY, Kind.NPZ, None):
        name = os.path.splitext(name)[0] + ".npy"
    paths = numbered(os.path.join(folder, name), count)
    session.files.writes(f"{source.name}'s output", *paths)
    return list(paths)


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the folder {folder}: {error.strerror}.") from error


def numbered(path: str, count: int) -> list[str]:
    """For several outputs, y.npy becomes y.0.npy, y.1.npy and so on."""
    if count == 1 or path == os.devnull:
        return [path] * count
    if is_stdout(path):
        raise InputError(f"standard output takes one tensor, and there are {count}. Give -o once for each.")
    stem, suffix = os.path.splitext(path)
    return [f"{stem}.{index}{suffix}" for index in range(count)]
