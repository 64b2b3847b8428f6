"""A user's own kernel: its source, its signature, and its binding to arguments, which makes it an operator."""
