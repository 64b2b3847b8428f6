"""`Subject`: a user's kernel or a pipeline, as a sweep sees it. It can be run on any inputs and variables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from clgpu_ops.checks.report import Report
from clgpu_ops.engine.judge import SweepRules
from clgpu_ops.kernels.binding import BoundInput
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Number, Scope


class Case(NamedTuple):
    """What may differ from one run of a subject to the next."""

    inputs: Sequence[TensorArgument]  # Each has its name. The shapes of later ones may be arithmetic over the first.
    variables: Mapping[str, Number]


class BoundCase(NamedTuple):
    """A case with its arithmetic evaluated and its inputs loaded."""

    inputs: Mapping[str, BoundInput]
    scope: Scope  # Every name that arithmetic may use: the variables, the macros and all tensors' sizes.


class Subject(Protocol):
    @property
    def options(self) -> Mapping[str, Any]: ...

    @property
    def own_case(self) -> Case:
        """The user's own inputs, with each variable at its first value."""

    def bind(self, case: Case) -> BoundCase:
        """Launches nothing. Raises `InputError` for a case that cannot be run, and `ImageLimitError` if too large."""

    def check(self, case: Case, rules: SweepRules) -> Report:
        """Runs a case once with every check, untuned. Raises as `bind` does, and `KernelFault` for a crash or hang."""

    def expected_size(self, case: Case) -> float:
        """The typical size of what the reference gives, or 0."""

    def empty_report(self) -> Report:
        """A report of no run, with the notes and warnings about the kernels and the input files."""
