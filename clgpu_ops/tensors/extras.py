"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from clgpu_ops.errors import InputError


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Goes around the imports of an extra of pyproject.toml, and says how to install it if it is missing."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra} extra ({error}). Install it: pip install 'clgpu-ops[{extra}]'"
        ) from error
