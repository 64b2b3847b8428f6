"""Devices: finding them, and building and launching on one. The only importer of pyopencl."""
