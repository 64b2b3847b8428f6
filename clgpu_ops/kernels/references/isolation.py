"""Keeps what one reference file does to the Python process from reaching the next, as in a suite."""

import decimal
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class _Settings(NamedTuple):
    """The state of the process that Python code commonly changes."""

    path: list[str]
    folder: str
    environment: dict[str, str]
    python_random: Any
    numpy_random: Any
    numpy_printing: Any

    @classmethod
    def current(cls) -> "_Settings":
        numpy_random = np.random.get_state(legacy=False)
        return cls(sys.path[:], os.getcwd(), dict(os.environ), random.getstate(), numpy_random, np.get_printoptions())

    def apply(self) -> None:
        sys.path[:] = self.path
        os.chdir(self.folder)
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment.items() - os.environ.items())
        random.setstate(self.python_random)
        np.random.set_state(self.numpy_random)
        np.set_printoptions(**self.numpy_printing)


_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@cache
def _watch_opened_files() -> None:
    """Adds each file that is opened to read to `_opened`, while that is set. Python cannot remove such a hook."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(hook)


class Isolation:
    """The imports and settings of the code in one folder. They last from one `entered` block to the next."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._settings = _Settings.current()._replace(path=[folder, *sys.path])
        self._modules: dict[str, ModuleType] = {}
        self.opened: set[str] = set()  # To read.
        _watch_opened_files()

    @property
    def files(self) -> list[str]:
        """Those of the user's own modules that were imported so far."""
        return list(filter(None, map(_file_of, self._modules.values())))

    @contextmanager
    def entered(self) -> Iterator[None]:
        outer, known, finders = _Settings.current(), set(sys.modules), set(sys.path_importer_cache)
        self._settings.apply()
        sys.modules.update({name: module for name, module in self._modules.items() if name not in known})
        watching = _opened.set(self.opened)
        try:
            with decimal.localcontext():
                yield
        finally:
            _opened.reset(watching)
            self._settings = _Settings.current()
            outer.apply()
            self._take_modules(sys.modules.keys() - known)
            for entry in sys.path_importer_cache.keys() - finders:
                if not os.path.isabs(entry):  # It would go on meaning the same folder after a change of folder.
                    del sys.path_importer_cache[entry]

    def _take_modules(self, names: set[str]) -> None:
        """Takes the user's own modules out of `sys.modules`. Libraries stay, since many cannot be loaded twice."""
        libraries = {os.path.realpath(entry) for entry in sys.path} - {self._folder}
        for top in [name for name in names if "." not in name]:
            package = {name: sys.modules[name] for name in names if name.partition(".")[0] == top}
            is_compiled = any(_file_of(each).endswith(tuple(EXTENSION_SUFFIXES)) for each in package.values())
            home = _home_of(package[top])
            if top in self._modules or (home and home not in libraries and not is_compiled):
                self._modules |= package
                for name in package:
                    del sys.modules[name]


def _file_of(module: object) -> str:
    return getattr(module, "__dict__", {}).get("__file__") or ""


def _home_of(module: object) -> str | None:
    """The folder in which a top-level module or package was found."""
    place = next(iter(getattr(module, "__dict__", {}).get("__path__", ())), None) or _file_of(module)
    return os.path.realpath(os.path.dirname(place)) if place else None
