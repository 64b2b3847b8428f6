"""The user's NumPy function, named as `ref.py:function`."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.custom.binding import Binding
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.dtypes import check_dtype
from clgpu_ops.tensors.shapes import plural


class Reference:
    def __init__(self, text: str) -> None:
        self._text = text
        self._path, _, name = text.rpartition(":")
        if not self._path or not name.isidentifier():
            raise InputError(f"--reference {text} is not FILE.py:FUNCTION.")
        if not Path(self._path).is_file():
            raise InputError(f"{self._path}: no such file.")
        with self._running():
            function = runpy.run_path(self._path, run_name="reference").get(name)
        if not callable(function):
            raise InputError(f"{self._path} defines no function {name!r}.")
        self._function = function

    @contextmanager
    def _running(self) -> Iterator[None]:
        sys.path.insert(0, folder := str(Path(self._path).resolve().parent))
        try:
            with redirect_stdout(sys.stderr), np.errstate(all="ignore"):
                yield
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self._path
            ]
            where = f" at line {lines[-1]}" if lines else ""
            raise InputError(f"the reference {self._text} failed{where}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(folder)

    def __call__(self, binding: Binding) -> dict[str, NDArray[Any]]:
        """The expected value of each output that the function gives."""
        arguments = self._arguments(binding)
        with self._running():
            result = self._function(**arguments)
            if not isinstance(result, Mapping):
                parts = (
                    result
                    if isinstance(result, tuple) or (isinstance(result, list) and len(binding.outputs) > 1)
                    else (result,)
                )
                if len(parts) != len(binding.outputs):
                    raise ValueError(
                        f"it gave {plural(len(parts), 'array')} for {plural(len(binding.outputs), 'output')}"
                    )
                result = dict(zip(binding.outputs, parts, strict=True))
            if not result or result.keys() - binding.outputs.keys():
                raise ValueError(f"it gave {list(result)}, and the outputs are {list(binding.outputs)}")
            expected = {name: np.asarray(value) for name, value in result.items()}
        for name, array in expected.items():
            check_dtype(array.dtype, f"the reference's {name}")
        return expected

    def _arguments(self, binding: Binding) -> dict[str, Any]:
        inputs = {
            name: np.array(tensor.values, np.float32 if tensor.dtype == "float16" else None)
            for name, tensor in binding.inputs.items()
        }
        offered = {name: each[0] if len(each) == 1 else tuple(each) for name, each in binding.numbers.items()} | inputs
        arguments: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments = inputs | arguments
            elif (known := name if name in offered else name.removesuffix("_")) in offered:
                arguments[name] = offered[known]
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                raise InputError(f"the reference takes {name}, and the kernel's arguments are {', '.join(offered)}.")
        return arguments
