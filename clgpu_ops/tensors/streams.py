"""Random inputs that share a seed. They hold the same values, so a kernel that mixes them up looks right."""

from collections.abc import Mapping
from itertools import count

from clgpu_ops.tensors.sources import Source


def distinct_seeds(sources: Mapping[str, Source]) -> dict[str, int]:
    """A new seed for each random input, by name, that shares one by default. A stated seed is the user's choice."""
    streams = {name: each for name, each in sources.items() if each.path is None and not each.distribution.is_constant}
    stated = {each.seed for each in streams.values()}
    free = (seed for seed in count() if seed not in stated)
    seeds = {name: next(free) for name, each in streams.items() if each.seed is None}
    return {name: seed for name, seed in seeds.items() if seed}


def sharing_warning(seeds: Mapping[str, int]) -> str:
    return f"random inputs with no seed hold the same values, which can hide a mix-up. Add {_shown(seeds)}."


def reseeded_failure(seeds: Mapping[str, int], message: str) -> str:
    return f"{message} That is with {_shown(seeds)}: it passed only while random inputs held the same values."


def _shown(seeds: Mapping[str, int]) -> str:
    return " and ".join(f":seed={seed} on {name}" for name, seed in seeds.items())
