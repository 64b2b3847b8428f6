"""`Reference`: what all kinds of reference have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.judge import NO_SWEEP, Judge, SweepRules
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Scope
from clgpu_ops.kernels.inputs import Loader
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tensors.types import TensorType


class Offer(NamedTuple):
    """The inputs from which a reference takes those that it wants."""

    inputs: Sequence[TensorArgument]  # As the user gave them, each with its name.
    aliases: Mapping[str, str]  # Further names for some of them.
    order: Order | None  # The axis order, if the user stated one.
    load: Loader
    is_pipeline: bool = False


class Reference(ABC):
    # The inputs that must keep their values, since the reference has a file of its own in their place.
    fixed_inputs: Collection[str] = ()
    # The words of its options, which may be variables that set the shapes of the outputs.
    words: Collection[str] = ()

    def reads(self, name: str, case: BoundCase) -> bool:
        """Whether its results depend on that input."""
        return name not in self.fixed_inputs

    def output_shapes(self, inputs: Mapping[str, TensorType], scope: Scope) -> Sequence[Shape]:
        """The shapes of its results, if it can tell them without the values."""
        return ()

    @abstractmethod
    def judge(self, case: BoundCase, tolerance: Tolerance | None = None, sweep: SweepRules = NO_SWEEP) -> Judge:
        """Computes the outputs for the inputs of `case`."""
