"""Comparison of tensors, on the host."""
