"""A Triton backend compiled from the runtime's own Numba source. It needs only the C library."""
