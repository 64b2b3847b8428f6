"""The `clops` command: the only importer of click and rich."""
