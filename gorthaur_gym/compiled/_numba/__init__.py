"""The only modules that use the internals of Numba and llvmlite."""
