"""Reads OpenCL C with Clang. `reader` is the way in; the modules that import libclang run only in its process."""
