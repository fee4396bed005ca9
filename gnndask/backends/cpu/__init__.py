"""The CPU backend: Numba kernels, on threads of its own."""
