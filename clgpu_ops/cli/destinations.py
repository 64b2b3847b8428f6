"""Where each input's result goes. Every conflict is refused before any work."""

import os
from pathlib import Path

from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.output import is_stdout
from clgpu_ops.tensors.sources import Source


def destinations(
    sources: list[Source], op: str | None, output: str | None, out_dir: str | None, no_output: bool
) -> list[str | None]:
    """One path for each source, or None. `op` names the default output; with None there is no default."""
    if (output is not None) + (out_dir is not None) + no_output > 1:
        raise InputError("-o, --out-dir and --no-output exclude one another. Keep one.")
    if not sources and (output is not None or out_dir is not None):
        raise InputError("there is no INPUT, so nothing to write. Give a file, or - for standard input.")
    if out_dir is not None:
        return _in_folder(sources, out_dir)
    if len(sources) > 1 and not no_output:
        raise InputError(f"{len(sources)} inputs were given. Add --out-dir DIR to run on each; -o names one output.")
    if output is not None:
        return [output]
    return [_beside(source.file, op) if source.file and op and not no_output else None for source in sources]


def replaces(path: str | None, sources: list[Source]) -> bool:
    """Whether writing `path` would destroy one of `sources`."""
    return path is not None and any(s.file and os.path.realpath(s.file) == os.path.realpath(path) for s in sources)


def spare_goldens(session: Session, path: str | None, goldens: list[Source], chosen: bool) -> str | None:
    """`path`, unless it is a golden file: an error if the user has `chosen` it, and else no output."""
    if not replaces(path, goldens):
        return path
    if chosen:
        raise InputError(f"the output {path} would replace the file given to --expect. Choose another.")
    session.warnings.append(f"the default output {path} is the file given to --expect, so it is not written.")
    return None


def _beside(file: str, op: str) -> str:
    return f"{os.path.splitext(file)[0]}.{op}.npy"


def _in_folder(sources: list[Source], folder: str) -> list[str | None]:
    inputs = {os.path.realpath(source.file) for source in sources if source.file}
    taken: dict[str, Source] = {}
    paths: list[str | None] = []
    for source in sources:
        if source.file is None:
            raise InputError(f"{source.name} has no file name to keep in --out-dir. Run it alone, with -o.")
        name = Path(os.path.abspath(source.file)).name
        if name.lower().endswith(".npz") or source.dtype or source.shape is not None:
            name = os.path.splitext(name)[0] + ".npy"
        path = os.path.join(folder, name)
        real = os.path.realpath(path)
        if real in taken:
            raise InputError(f"{taken[real].name} and {source.name} would both write {path}. Run them apart.")
        if real in inputs:
            raise InputError(f"the output {path} would replace an input. Choose another --out-dir.")
        taken[real] = source
        paths.append(path)
    make_folder(folder)
    return paths


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the folder {folder}: {error.strerror}.") from error


def numbered(path: str | None, count: int) -> list[str | None]:
    """For several outputs, y.npy becomes y.0.npy, y.1.npy and so on."""
    if count == 1 or path in (None, os.devnull):
        return [path] * count
    if is_stdout(str(path)):
        raise InputError(f"standard output takes one tensor, and there are {count}. Give -o once for each.")
    stem, suffix = os.path.splitext(str(path))
    return [f"{stem}.{index}{suffix}" for index in range(count)]
