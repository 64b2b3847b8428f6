"""Whole ONNX models: loading, running, and finding the layer that goes wrong."""
