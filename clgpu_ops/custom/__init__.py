"""The user's own kernels: source, signature, arguments, isolation and fault finding."""
