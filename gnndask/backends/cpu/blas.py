"""BLAS's general product, called without the GIL on matrices with any row stride.

NumPy's `matmul` cannot add into its output, and SciPy's wrappers copy strided arrays.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

_GEMM = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)
_ROUTINES = {
    size: (_GEMM(get_cython_function_address("scipy.linalg.cython_blas", name)), real)
    for size, name, real in ((4, "sgemm", ctypes.c_float), (8, "dgemm", ctypes.c_double))
}


def gemm(
    a: np.ndarray,
    b: np.ndarray,
    out: np.ndarray,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    accumulate: bool = False,
) -> None:
    """out = a · b, or out += a · b. BLAS is column-major, so it is asked for outᵀ = bᵀ · aᵀ."""
    inner = a.shape[0 if transpose_a else 1]
    if not out.size or not inner:
        return
    routine, real = _ROUTINES[out.itemsize]
    routine(
        b"T" if transpose_b else b"N",
        b"T" if transpose_a else b"N",
        _integer(out.shape[1]),
        _integer(out.shape[0]),
        _integer(inner),
        ctypes.byref(real(1)),
        *_operand(b),
        *_operand(a),
        ctypes.byref(real(accumulate)),
        *_operand(out),
    )


def _integer(value: int) -> object:
    return ctypes.byref(ctypes.c_int(value))


def _operand(array: np.ndarray) -> tuple[int, object]:
    return array.ctypes.data, _integer(max(array.strides[0] // array.itemsize, array.shape[1]))
