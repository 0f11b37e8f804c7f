"""Migration of saved agents from format 1, which stored the memory layout of release 0.1.0."""
