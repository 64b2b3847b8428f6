"""The epilogue of a convolution or matrix product: the elementwise operators after it, done in its own launch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from clgpu_ops.ops.activations import RANGES, Activation
from clgpu_ops.ops.base import Operator, Tensors, Types
from clgpu_ops.ops.elementwise import Function, fused_arguments
from clgpu_ops.ops.launches import Defines
from clgpu_ops.plan.launch import Launch, Scalar
from clgpu_ops.tensors.types import Tensor

# With one operand and two functions each, this many fit cl/fusion.h and the 1,024 bytes of a kernel's arguments.
MOST_OPERATORS = 4


class Producer(Operator):
    """An operator whose kernel includes cl/epilogue.h."""

    def takes_epilogue(self, operands: Types) -> bool:
        return True

    @abstractmethod
    def launches_with(self, operands: Tensors, out: Tensor, epilogue: Sequence[Function]) -> list[Launch]:
        """As `launches`, but the result passes through `epilogue`, whose operands broadcast to it."""

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        return self.launches_with(operands, outputs[0], ())


class ProducerArguments(NamedTuple):
    """What every producer's kernel gets."""

    tensors: dict[str, Tensor]  # By their names in the kernel.
    scalars: list[Scalar]  # The range to clip to, and the epilogue's constants.
    defines: Defines


def producer_arguments(
    operands: Tensors, out: Tensor, epilogue: Sequence[Function] = (), activation: Activation | None = None
) -> ProducerArguments:
    """`operands` are the input, the weights and perhaps a bias."""
    tensors, clip = dict(zip(("x", "weights", "bias"), operands, strict=False)), RANGES[activation]
    # Every kernel can clip, so the commonest activations need no program of their own.
    if not activation and [each.name for each in epilogue] == ["clip"]:
        (low, high), epilogue = epilogue[0].constants, ()
        clip = low, high
    if not epilogue:
        return ProducerArguments({**tensors, "out": out}, list(clip), {})
    more, constants, defines = fused_arguments(epilogue, out.precision == "fp16")
    return ProducerArguments({**tensors, **more, "out": out}, [*clip, *constants], {**defines, "EPILOGUE": 1})
