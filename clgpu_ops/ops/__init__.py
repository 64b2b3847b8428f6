"""The built-in operators: shapes in, launches out.

`clops --help` imports every module here, so NumPy is imported only inside the functions that need it.
"""

import pkgutil
from functools import cache
from importlib import import_module
from typing import get_args

from clgpu_ops.ops.base import Family, Operator


@cache
def operators() -> dict[str, type[Operator]]:
    """Every operator in this folder, by command name, family after family."""
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    found = {
        item.name: item
        for module in modules
        for item in vars(module).values()
        if isinstance(item, type) and issubclass(item, Operator) and "name" in vars(item)
    }
    return dict(sorted(found.items(), key=lambda item: get_args(Family).index(item[1].family)))
