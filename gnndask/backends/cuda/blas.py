"""Row-major products through cuBLAS.

`cupy.matmul` and `cupy.cublas.gemm` copy any operand that has a row stride, so this calls the
binding beneath them.
"""

import weakref

import numpy as np

from gnndask.backends.cuda.arguments import row_stride, typed
from gnndask.backends.protocol import Array
from gnndask.errors import InputError

_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)


class Blas:
    """Made and used with its device current. Products go to the current stream."""

    def __init__(self) -> None:
        import cupy

        # CuPy's own handles belong to threads, and other code may have changed their modes.
        try:
            self._cublas = cupy.cuda.cublas
        except (ImportError, RuntimeError) as error:
            raise InputError(
                "CuPy cannot load cuBLAS. Install the CUDA toolkit, or its wheels with "
                "pip install 'cupy-cuda12x[ctk]' or pip install 'cupy-cuda13x[ctk]'."
            ) from error
        self._handle = self._cublas.create()
        weakref.finalize(self, self._cublas.destroy, self._handle).atexit = False

    def multiply(
        self,
        a: Array,
        b: Array,
        out: Array,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        accumulate: bool = False,
    ) -> None:
        """out = a · b, or +=, in float32 throughout."""
        rows, inner = a.shape[::-1] if transpose_a else a.shape
        b_inner, width = b.shape[::-1] if transpose_b else b.shape
        if inner != b_inner or out.shape != (rows, width):
            raise ValueError(f"cannot multiply {a.shape} and {b.shape} into {out.shape}")
        if out.size == 0 or (accumulate and inner == 0):
            return
        # cuBLAS is column-major, so it sees every matrix transposed: outᵀ = bᵀ · aᵀ.
        cublas = self._cublas
        cublas.sgemm(
            self._handle,
            cublas.CUBLAS_OP_T if transpose_b else cublas.CUBLAS_OP_N,
            cublas.CUBLAS_OP_T if transpose_a else cublas.CUBLAS_OP_N,
            width,
            rows,
            inner,
            _ONE.ctypes.data,
            *_operand(b),
            *_operand(a),
            (_ONE if accumulate else _ZERO).ctypes.data,
            *_operand(out),
        )


def _operand(array: Array) -> tuple[int, int]:
    return typed(array, np.float32).data.ptr, max(row_stride(array), 1)
