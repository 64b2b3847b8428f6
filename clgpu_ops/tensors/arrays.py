"""NumPy for the modules that `clops --help` imports: `np` loads it when one of its names is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Array", "np"]

if TYPE_CHECKING:
    import numpy as np

    Array = np.typing.NDArray[Any]
else:

    class _LazyNumPy:
        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("numpy"), name)

    np, Array = _LazyNumPy(), Any
