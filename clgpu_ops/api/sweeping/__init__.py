"""Carries out `sweep`, `sweep_values` and `where` for any `Subject`."""

from clgpu_ops.api.sweeping.conditions import require_conditions
from clgpu_ops.api.sweeping.sweeper import Sweeper

__all__ = ["Sweeper", "require_conditions"]
