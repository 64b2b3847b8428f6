"""The Python API. The command line reaches the engine only through it."""
