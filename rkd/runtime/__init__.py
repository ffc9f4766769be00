"""The student's CPU runtime: Numba kernels over weights packed at load time."""
