"""An INPUT argument: a path, `-` or `random:SHAPE`, then any `:key=value`."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.distribution import Distribution
from clgpu_ops.tensors.output import STANDARD_STREAM
from clgpu_ops.tensors.shapes import Shape, parse_shape, show_shape

RANDOM_KEYS = ("seed", *Distribution._fields)
KEYS = ("key", "dtype", "shape", *RANDOM_KEYS)
LAYOUT_KEYS = ("format", "order", "channels")  # Of a kernel's tensor.
KERNEL_OUTPUT_KEYS = (*LAYOUT_KEYS, "dtype", "shape")
KERNEL_INPUT_KEYS = (*KEYS, *LAYOUT_KEYS)
STDIN_WITH_KEYS = "<stdin>"
RANDOM = "random:"


@dataclass(frozen=True)
class Source:
    """`path` is None for random values."""

    path: str | None
    key: str | None = None
    dtype: str | None = None
    shape: Shape | None = None
    seed: int | None = None  # None is 0, but was not the user's choice.
    distribution: Distribution = field(default_factory=Distribution)

    @property
    def name(self) -> str:
        if self.path is None:
            return RANDOM + "x".join(map(str, self.shape or ())) + show_keys(self.distribution.keys)
        name = "standard input" if self.path == STANDARD_STREAM else self.path
        return name if self.key is None else f"{name}:key={self.key}"

    @property
    def file(self) -> str | None:
        """The path, if it names a file that an output can be named after and lie beside."""
        if self.path is None or self.path == STANDARD_STREAM:
            return None
        if re.match(r"/dev/(stdin$|fd/)|/proc/", self.path):
            return None
        return None if os.path.exists(self.path) and not _is_file_or_folder(self.path) else self.path


def _is_file_or_folder(path: str) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def split_keys(text: str, known: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """Split trailing `:key=value` parts off `text`. Only known keys count, and a file's whole name wins."""
    keys: dict[str, str] = {}
    while not os.path.lexists(text) and (found := re.fullmatch(rf"(.+):({'|'.join(known)})=(.*)", text, re.S)):
        text, key, value = found.groups()
        if key in keys:
            raise InputError(f"':{key}=' is given twice for {text}. Keep one.")
        keys[key] = value
    return text, keys


def names_a_tensor(data: object) -> bool:
    """Whether an input is `@` or `@NAME`. A file of that name comes first."""
    return isinstance(data, str) and data.startswith("@") and not os.path.lexists(split_keys(data, KEYS)[0])


def split_name(text: str) -> tuple[str | None, str]:
    """`[NAME=]REST`."""
    found = re.fullmatch(r"(\w+)=(.*)", text, re.S)
    return (found[1], found[2]) if found else (None, text)


def parse_source(text: str) -> Source:
    path, keys = split_keys(text, KEYS)
    if path.startswith(RANDOM) and not os.path.lexists(path):
        return _parse_random(text, path, keys)
    if misplaced := [key for key in RANDOM_KEYS if key in keys]:
        raise InputError(f"{text}: only random: values take a {misplaced[0]}. Remove ':{misplaced[0]}='.")
    shape = parse_shape(keys["shape"]) if "shape" in keys else None
    return Source(STANDARD_STREAM if path == STDIN_WITH_KEYS else path, keys.get("key"), keys.get("dtype"), shape)


def _parse_random(text: str, path: str, keys: Mapping[str, str]) -> Source:
    if "key" in keys or "shape" in keys or path == RANDOM or any("=" in each for each in (path, *keys.values())):
        known = ", ".join(f":{key}=" for key in RANDOM_KEYS)
        raise InputError(f"{text}: random values take a shape, {known} and :dtype=, as in random:2x5x3x7:seed=1.")
    if not re.fullmatch("[0-9]{1,30}", keys.get("seed", "0")):
        raise InputError(f"{text}: the seed must be a whole number, 0 or more.")
    seed, shape = int(keys["seed"]) if "seed" in keys else None, parse_shape(path[len(RANDOM) :])
    return Source(None, None, keys.get("dtype"), shape, seed, Distribution.parse(keys, text))


def show_keys(keys: Mapping[str, object]) -> str:
    return "".join(f":{key}={value}" for key, value in keys.items())


def random_source(shape: Shape) -> str:
    return RANDOM + (show_shape(shape) if shape else "()")


def split_words(text: str) -> list[str]:
    """A command line's words. Quotes group them; a backslash is itself, as in a Windows path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise InputError(f"a quote is never closed in {text!r}.") from None
