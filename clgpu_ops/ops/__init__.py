"""The built-in operators: shapes in, launches out.

`clops --help` imports every module here, so NumPy is imported only inside the functions that need it.
"""

import pkgutil
from functools import cache
from importlib import import_module

from clgpu_ops.ops.base import Operator


@cache
def operators() -> dict[str, type[Operator]]:
    """Every operator in this folder, by command name."""
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {
        item.name: item
        for module in modules
        for item in vars(module).values()
        if isinstance(item, type) and issubclass(item, Operator) and "name" in vars(item)
    }
