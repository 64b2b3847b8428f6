"""Channel shuffle, into which graph/shuffles.py folds several layers of a model."""

from dataclasses import replace

from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types
from clgpu_ops.ops.fields import option
from clgpu_ops.ops.launches import divisor, per_texel
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.types import TensorType


class ChannelShuffle(Operator):
    """Take a channel from each group in turn, and keep some of the result. X is NCHW; with Y, those are the groups."""

    name = "channel-shuffle"
    family = "movement"
    inputs = ("X", "[Y]")
    is_command = False

    groups: int = option(2, "Equal runs of channels.", "G")
    first: int = option(0, "The first channel to keep.", "C")
    count: int = option(1, "How many to keep.", "N")

    def operand_types(self, inputs: Types) -> list[TensorType]:
        return [replace(each, order="nchw") for each in inputs]

    def output_types(self, operands: Types) -> list[TensorType]:
        n, _, h, w = operands[0].shape
        return [replace(operands[0], shape=(n, self.count, h, w))]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (out,), count = outputs, len(operands)
        tensors = {"even": operands[self.first % count], "odd": operands[(self.first + 1) % count], "out": out}
        spacing = operands[0].shape[1] // self.groups if count == 1 else 0
        return [per_texel("channel_shuffle", out, tensors, self.first, divisor(self.groups), spacing, label=self.name)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x = np.concatenate(inputs, 1)
        dealt = np.arange(x.shape[1]).reshape(self.groups, -1).T.reshape(-1)
        return [x[:, dealt[self.first : self.first + self.count]]]
