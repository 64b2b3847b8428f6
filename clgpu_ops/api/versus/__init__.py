"""Carries out `versus`: other kernels and operators, held to the first kernel and timed against it."""
