"""The user's NumPy function, which says what a kernel should compute."""

import inspect
import io
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.judge import NO_SWEEP, Judge, SweepRules
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.binding import Binding, BoundInput
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.isolation import Isolation
from clgpu_ops.plan.memory import as_values, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import check_dtype
from clgpu_ops.tensors.shapes import plural


def reference_inputs(bound: Mapping[str, BoundInput]) -> dict[str, Array]:
    """The values that the kernel gets, with halves as float32."""
    inputs = {}
    for name, (type, data, _) in bound.items():
        stored = as_values(on_host(data), type).reshape(type.shape)
        inputs[name] = np.asarray(stored, np.float32 if type.dtype == "float16" else None)
    return inputs


class Reference:
    """A function, or the text `FILE.py:FUNCTION`."""

    def __init__(self, given: Callable[..., Any] | str) -> None:
        self._path, self._name = "", getattr(given, "__name__", str(given))
        function: Any = given
        self._isolation: Isolation | None = None
        if not callable(given):
            self._path, _, name = self._name.rpartition(":")
            if not self._path or not name.isidentifier():
                raise InputError(f"{keyword('reference')} takes a function, as FILE.py:FUNCTION, not {given!r}.")
            if not os.path.isfile(self._path):
                raise InputError(f"{self._path}: no such file.")
            self._isolation = Isolation(str(Path(self._path).resolve().parent))
            with self._running():
                function = runpy.run_path(self._path, run_name="reference").get(name)
            if not callable(function):
                raise InputError(f"{self._path} defines no function {name!r}.")
        self._function = function

    @property
    def imported_files(self) -> list[str]:
        """The user's own modules that the file has imported so far."""
        return self._isolation.files if self._isolation else []

    @property
    def opened_files(self) -> list[str]:
        """The files that its code has opened to read so far."""
        return sorted(self._isolation.opened) if self._isolation else []

    @contextmanager
    def _running(self) -> Iterator[None]:
        """A file may import its neighbours, and what it prints stays out of the report."""
        try:
            with ExitStack() as stack, np.errstate(all="ignore"):
                if self._isolation:
                    stack.enter_context(self._isolation.entered())
                    stack.enter_context(warnings.catch_warnings())
                    stack.enter_context(redirect_stdout(sys.stderr))
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self._path]
            where = f" at line {lines[-1]}" if lines else ""
            raise InputError(f"the reference {self._name} failed{where}: {type(error).__name__}: {error}") from error

    def judge(self, binding: Binding, tolerance: Tolerance | None = None, sweep: SweepRules = NO_SWEEP) -> Judge:
        """Calls the function on the inputs of `binding`."""
        inputs = reference_inputs(binding.inputs)
        return Judge(partial(self._quietly, binding), inputs, self._expected(binding, inputs), tolerance, sweep)

    def _quietly(self, binding: Binding, inputs: ByName) -> dict[str, Array]:
        """A call on inputs of our own making, about which the function's remarks would only confuse."""
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return self._expected(binding, inputs)

    def _expected(self, binding: Binding, inputs: ByName) -> dict[str, Array]:
        """The value of each output that the function gives. It may change its arguments, and reuse its results."""
        in_order, by_name = self._arguments(binding, {name: array.copy() for name, array in inputs.items()})
        with self._running():
            result = self._function(*in_order, **by_name)
            if result is None:
                raise ValueError("it returned nothing")
            if not isinstance(result, Mapping):
                count = len(binding.outputs)
                parts = result if isinstance(result, tuple) or (isinstance(result, list) and count > 1) else (result,)
                if len(parts) != count:
                    raise ValueError(f"it gave {plural(len(parts), 'array')} for {plural(count, 'output')}")
                result = dict(zip(binding.outputs, parts, strict=True))
            if not result or result.keys() - binding.outputs.keys():
                raise ValueError(f"it gave {list(result)}, and the outputs are {list(binding.outputs)}")
            expected = {name: np.asarray(value).copy() for name, value in result.items()}
        for name, array in expected.items():
            check_dtype(array.dtype, f"the reference's {name}")
        return expected

    def _arguments(self, binding: Binding, inputs: dict[str, Array]) -> tuple[list[Array], dict[str, Any]]:
        """Parameters get what they name. A NumPy ufunc, whose parameters have no names, gets the inputs in order."""
        if isinstance(self._function, np.ufunc):
            return list(inputs.values())[: self._function.nin], {}
        offered = {name: _as_the_kernel_got_it(binding, name) for name in binding.numbers} | inputs
        arguments: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments = inputs | arguments
            elif (known := name if name in offered else name.removesuffix("_")) in offered:
                arguments[name] = offered[known]
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                raise InputError(f"the reference takes {name}, and the kernel's arguments are {', '.join(offered)}.")
        return [], arguments


def _as_the_kernel_got_it(binding: Binding, name: str) -> Number | tuple[Number, ...]:
    """A number, or a tuple for a vector or a struct, even where one number filled it."""
    numbers, count = binding.numbers[name], len(binding.signature.find(name).scalars)
    if len(numbers) > 1:
        return tuple(numbers)
    return numbers[0] if count == 1 else (numbers[0],) * count
