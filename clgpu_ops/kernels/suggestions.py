"""Proposes a value for each parameter of a kernel, as a starting point for the user's command."""

import re
from collections.abc import Collection, Mapping
from itertools import count
from types import MappingProxyType
from typing import NamedTuple

from clgpu_ops.kernels.guesses import Guesser
from clgpu_ops.kernels.signature import Parameter, Signature

_RANDOM = "random:2x5x3x7"
_PLACEHOLDERS = {"sampler": "clamp,nearest", "local": "1024"}


class Suggestion(NamedTuple):
    """One entry of a keyword of `Runner.launch`."""

    parameter: Parameter
    option: str  # The keyword: inputs, outputs or args.
    value: str | None = None
    dtype: str | None = None  # A guess at a tensor's type, where the declaration has none.
    guessed: bool = False  # Whether it rests on a name. Any other value of `args` only fills the place.

    @property
    def entry(self) -> dict[str, object]:
        if self.value is None:
            return {self.parameter.name: {"dtype": self.dtype} if self.dtype else None}
        return {self.parameter.name: self.value + (f":dtype={self.dtype}" if self.dtype else "")}


def suggest(
    signature: Signature,
    inputs: Mapping[str, Mapping[str, object]] = MappingProxyType({}),
    outputs: Collection[str] = (),
    args: Collection[str] = (),
) -> list[Suggestion]:
    """A suggestion for each parameter other than those named, which the user has bound. `inputs` has their keys."""
    parameters = signature.parameters
    free = [each for each in parameters if each.name not in {*inputs, *outputs, *args}]
    tensors = [each for each in free if each.kind in ("image", "buffer")]
    new_outputs = _likely_outputs(tensors, needs_one=not outputs)
    new_inputs = [each for each in tensors if each not in new_outputs]
    guesser = Guesser(
        signature.name,
        [each for each in parameters if each.name in inputs or each in new_inputs],
        [each for each in parameters if each.name in outputs or each in new_outputs],
    )
    used = {str(keys.get("seed", 0)) for keys in inputs.values()}
    seeds = (seed for seed in count() if str(seed) not in used)

    def suggestion(parameter: Parameter) -> Suggestion:
        if parameter in tensors:
            dtype = guesser.dtype(parameter, parameters)
            if parameter in new_outputs:
                return Suggestion(parameter, "outputs", None, dtype, bool(dtype))
            # Later inputs take the first one's shape, so that they follow it in a sweep.
            first = [*inputs, *(each.name for each in new_inputs)][0]
            random = _RANDOM if parameter.name == first else f"random:{first}.shape"
            random += f":seed={seed}" if (seed := next(seeds)) else ""
            return Suggestion(parameter, "inputs", random, dtype, bool(dtype))
        if parameter.kind == "value" and (guess := guesser.value(parameter)):
            return Suggestion(parameter, "args", guess, guessed=True)
        return Suggestion(parameter, "args", _PLACEHOLDERS.get(parameter.kind, ",".join("1" * len(parameter.scalars))))

    return list(map(suggestion, free))


def _likely_outputs(tensors: list[Parameter], needs_one: bool) -> list[Parameter]:
    writable = [each for each in tensors if each.writable]
    sure = [each for each in writable if not each.readable or re.search("out|dst|result", each.name, re.I)]
    return sure or (writable[-1:] if needs_one else [])
