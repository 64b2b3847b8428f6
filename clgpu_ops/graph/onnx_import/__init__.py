"""Reads an ONNX file, and turns it into a `Network` for the shapes of its inputs."""

from importlib import import_module

from clgpu_ops.tensors.extras import needing_extra

with needing_extra("onnx", "running a model"):
    import_module("onnx")
