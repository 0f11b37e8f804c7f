"""The base classes of compiled agents, and the kernels that they share."""
