"""Chains whose steps may be users' kernels, and may read any earlier tensor."""
