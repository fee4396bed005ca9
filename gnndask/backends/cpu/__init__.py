"""The CPU backend: Numba kernels and BLAS, on threads of its own."""
