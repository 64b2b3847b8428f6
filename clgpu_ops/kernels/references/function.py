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
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.references.base import Offer, Reference
from clgpu_ops.kernels.references.isolation import Isolation
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import check_dtype
from clgpu_ops.tensors.shapes import plural


class UserFunction:
    """A function, or the text `FILE.py:FUNCTION`."""

    def __init__(self, given: Callable[..., Any] | str) -> None:
        self._path, self._name = "", getattr(given, "__name__", str(given))
        function: Any = given
        self._isolation: Isolation | None = None
        if not callable(given):
            self._path, _, name = self._name.rpartition(":")
            if not self._path or not name.isidentifier():
                forms = "a function, as FILE.py:FUNCTION, or an operator, as 'conv2d --pads 1,1,1,1'"
                raise InputError(f"{keyword('reference')} takes {forms}, not {given!r}.")
            if not os.path.isfile(self._path):
                raise InputError(f"{self._path}: no such file.")
            self._isolation = Isolation(str(Path(self._path).resolve().parent))
            with self.running():
                function = runpy.run_path(self._path, run_name="reference").get(name)
            if not callable(function):
                raise InputError(f"{self._path} defines no function {name!r}.")
        self.function = function

    @property
    def imported_files(self) -> list[str]:
        """The user's own modules that the file has imported so far."""
        return self._isolation.files if self._isolation else []

    @property
    def opened_files(self) -> list[str]:
        """The files that its code has opened to read so far."""
        return sorted(self._isolation.opened) if self._isolation else []

    @contextmanager
    def running(self) -> Iterator[None]:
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


class FunctionReference(Reference):
    """The function's parameters name the inputs and numbers that it wants."""

    def __init__(self, function: UserFunction, offer: Offer) -> None:
        self._user, self._offer = function, offer

    def reads(self, name: str, case: BoundCase) -> bool:
        marks = {str(each.name): np.empty(0) for each in self._offer.inputs}
        in_order, by_name = self._arguments(case, marks)
        return any(each is marks[name] for each in (*in_order, *by_name.values()))

    def judge(self, case: BoundCase, tolerance: Tolerance | None = None, sweep: SweepRules = NO_SWEEP) -> Judge:
        inputs = stored_values(case.inputs)
        return Judge(partial(self._quietly, case), inputs, self._expected(case, inputs), tolerance, sweep)

    def _quietly(self, case: BoundCase, inputs: ByName) -> dict[str, Array]:
        """A call on inputs of our own making, about which the function's remarks would only confuse."""
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return self._expected(case, inputs)

    def _expected(self, case: BoundCase, inputs: ByName) -> dict[str, Array]:
        """The value of each output that the function gives. It may change its arguments, and reuse its results."""
        in_order, by_name = self._arguments(case, {name: array.copy() for name, array in inputs.items()})
        with self._user.running():
            result = self._user.function(*in_order, **by_name)
            if result is None:
                raise ValueError("it returned nothing")
            if not isinstance(result, Mapping):
                count = len(case.outputs)
                parts = result if isinstance(result, tuple) or (isinstance(result, list) and count > 1) else (result,)
                if len(parts) != count:
                    raise ValueError(f"it gave {plural(len(parts), 'array')} for {plural(count, 'output')}")
                result = dict(zip(case.outputs, parts, strict=True))
            if not result or result.keys() - case.outputs.keys():
                raise ValueError(f"it gave {list(result)}, and the outputs are {list(case.outputs)}")
            expected = {name: np.asarray(value).copy() for name, value in result.items()}
        for name, array in expected.items():
            check_dtype(array.dtype, f"the reference's {name}")
        return expected

    def _arguments(self, case: BoundCase, inputs: dict[str, Array]) -> tuple[list[Array], dict[str, Any]]:
        """Parameters get what they name. A NumPy ufunc, whose parameters have no names, gets the inputs in order."""
        function, owner = self._user.function, "pipeline" if self._offer.is_pipeline else "kernel"
        if isinstance(function, np.ufunc):
            return list(inputs.values())[: function.nin], {}
        aliased = {alias: inputs[name] for alias, name in self._offer.aliases.items() if alias.isidentifier()}
        offered: dict[str, Any] = {**case.numbers, **aliased, **inputs}
        arguments: dict[str, Any] = {}
        for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
            is_required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments = inputs | arguments
            elif (known := name if name in offered else name.removesuffix("_")) in offered:
                arguments[name] = offered[known]
            elif is_required and not place and self._offer.is_pipeline:
                arguments[name] = next(iter(inputs.values()))
            elif is_required:
                raise InputError(f"the reference takes {name}, and the {owner}'s arguments are {', '.join(offered)}.")
        return [], arguments
