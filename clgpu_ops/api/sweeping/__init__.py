"""Carries out `sweep` and `sweep_values` for any `Subject`."""

from clgpu_ops.api.sweeping.sweeper import Sweeper

__all__ = ["Sweeper"]
