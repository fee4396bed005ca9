"""The CUDA backend: CuPy for memory and streams, cuBLAS, and the kernels under `kernels/`."""
