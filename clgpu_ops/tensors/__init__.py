"""Shapes, layouts, work sizes and tensor files. Nothing here needs a device."""
