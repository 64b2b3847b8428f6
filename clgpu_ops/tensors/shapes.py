"""Shapes and sizes as users write and read them."""

import math
import re
from collections.abc import Sequence

from clgpu_ops.errors import InputError, NotSupported
from clgpu_ops.tensors.text_limits import MAX_SIZE_DIGITS, shortened

Shape = tuple[int, ...]

MAX_RANK = 6


def parse_ints(text: str) -> tuple[int, ...]:
    """Read `2x5x3x7` or `2,5,3,7`. Brackets as Python prints them are allowed, and `()` is empty."""
    body = text.strip().removeprefix("(").removeprefix("[").removesuffix(")").removesuffix("]")
    body = body.strip().removesuffix(",")
    parts = re.split(r"[xX,]", body) if body else []
    parts = [part.strip() for part in parts]
    if not all(re.fullmatch(r"-?[0-9]+", part) for part in parts):
        raise InputError(f"{shortened(text)!r} is not a list of whole numbers. Write it like 2x5x3x7 or 2,5,3,7.")
    if any(len(part.lstrip("-")) > MAX_SIZE_DIGITS for part in parts):
        raise InputError(f"{shortened(text)!r} has a number past the limit of {MAX_SIZE_DIGITS} digits. Shorten it.")
    return tuple(int(part) for part in parts)


def parse_shape(text: str) -> Shape:
    shape = parse_ints(text)
    check_shape(shape)
    return shape


def check_shape(shape: Shape) -> None:
    if any(size < 0 for size in shape):
        raise InputError(f"shape {show_shape(shape)} has a negative size.")
    if len(shape) > MAX_RANK:
        raise NotSupported(
            f"shape {show_shape(shape)} has rank {len(shape)}, and the limit is {MAX_RANK}. Merge some axes."
        )


def with_rank(shape: Shape, rank: int) -> Shape:
    """`shape` with leading axes of 1 up to `rank`."""
    return (1,) * (rank - len(shape)) + shape


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def show_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def show_ints(values: Sequence[int]) -> str:
    return ",".join(map(str, values))


def show_bytes(count: int) -> str:
    for power, unit in reversed(list(enumerate(["KiB", "MiB", "GiB", "TiB", "PiB"], start=1))):
        if count >= 1024**power:
            return f"{count / 1024**power:.1f} {unit}"
    return f"{count} B"


def gigabytes_per_second(nbytes: int, ms: float) -> float | None:
    """None if no device could be that quick. Rusticl 22, for one, gives every kernel a time of 1 ns."""
    return nbytes / ms / 1e6 if ms > 1e-5 and nbytes / ms / 1e6 < 100_000 else None


def json_number(value: float) -> float | str:
    """Strict JSON has no NaN or infinity, so those become "nan", "inf" and "-inf"."""
    return value if math.isfinite(value) else str(value)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
