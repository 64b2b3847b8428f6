"""Devices, programs, device tensors and launches: the only importer of pyopencl."""
