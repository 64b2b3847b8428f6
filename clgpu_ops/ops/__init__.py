"""The built-in operators: shapes in, launches out.

`clops --help` imports every module here, so they take NumPy from tensors/arrays.py, which loads it late.
"""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import get_args

from clgpu_ops.ops.base import Family, Operator


def _declared(first: str = "") -> Iterator[type[Operator]]:
    """The operators of each module in this folder, which is imported when its turn comes."""
    for name in sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != first):
        for item in vars(import_module(f"{__name__}.{name}")).values():
            if isinstance(item, type) and issubclass(item, Operator) and "name" in vars(item) and item.is_command:
                yield item


@cache
def operators() -> dict[str, type[Operator]]:
    """Every operator, by command name, family after family."""
    return {kind.name: kind for kind in sorted(_declared(), key=lambda kind: get_args(Family).index(kind.family))}


@cache
def find_operator(name: str) -> type[Operator] | None:
    """Quicker to start than `operators`, since it stops importing once it has found one."""
    return next((kind for kind in _declared(name) if kind.name == name), None)
