"""Row-major products through cuBLAS.

`cupy.matmul` and `cupy.cublas.gemm` copy any operand that has a row stride, so this calls the
binding beneath them.
"""

import weakref
from functools import partial

import numpy as np

from gnndask.backends.cuda.arguments import row_stride, typed
from gnndask.backends.cuda.recording import Call
from gnndask.backends.protocol import BFLOAT16, Array
from gnndask.errors import InputError

_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)
# Of cublas_api.h; CuPy has no name for it. Without it, a product that cuBLAS splits along its inner
# dimension may add the parts in the result's 16 bits.
DISALLOW_REDUCED_PRECISION_REDUCTION = 16


class Blas:
    """A cuBLAS handle, to be made and used with its device current, on the current stream."""

    def __init__(self, tf32: bool) -> None:
        """With `tf32`, tensor cores multiply float32 factors, rounded to 11 significant bits."""
        import cupy

        # CuPy's own handles belong to threads, and other code may have changed their modes.
        try:
            self._cublas = cublas = cupy.cuda.cublas
        except (ImportError, RuntimeError) as error:
            raise InputError(
                "CuPy cannot load cuBLAS. Install the CUDA toolkit, or its wheels with "
                "pip install 'cupy-cuda12x[ctk]' or pip install 'cupy-cuda13x[ctk]'."
            ) from error
        self._handle = cublas.create()
        weakref.finalize(self, cublas.destroy, self._handle).atexit = False
        cublas.setMathMode(self._handle, DISALLOW_REDUCED_PRECISION_REDUCTION)
        runtime = cupy.cuda.runtime
        self._types = {np.dtype(np.float32): runtime.CUDA_R_32F, BFLOAT16: runtime.CUDA_R_16BF}
        self._tf32 = tf32

    def product(
        self,
        a: Array,
        b: Array,
        out: Array,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        accumulate: bool = False,
    ) -> Call:
        """The call for out = a · b, or +=, summed in float32.

        The factors are both float32 or both bfloat16, and `out` is float32 or as they are.
        """
        rows, inner = a.shape[::-1] if transpose_a else a.shape
        b_inner, width = b.shape[::-1] if transpose_b else b.shape
        if inner != b_inner or out.shape != (rows, width):
            raise ValueError(f"cannot multiply {a.shape} and {b.shape} into {out.shape}")
        cublas, narrow = self._cublas, a.dtype == BFLOAT16
        for array in (a, b) if out.dtype == np.float32 else (a, b, out):
            typed(array, BFLOAT16 if narrow else np.float32)
        rounds = self._tf32 and not narrow
        # cuBLAS is column-major, so it sees every matrix transposed: outᵀ = bᵀ · aᵀ.
        return partial(
            cublas.gemmEx,
            self._handle,
            cublas.CUBLAS_OP_T if transpose_b else cublas.CUBLAS_OP_N,
            cublas.CUBLAS_OP_T if transpose_a else cublas.CUBLAS_OP_N,
            width,
            rows,
            inner,
            _ONE.ctypes.data,
            *self._operand(b),
            *self._operand(a),
            (_ONE if accumulate else _ZERO).ctypes.data,
            *self._operand(out),
            cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if rounds else cublas.CUBLAS_COMPUTE_32F,
            cublas.CUBLAS_GEMM_DEFAULT,
        )

    def _operand(self, array: Array) -> tuple[int, int, int]:
        return array.data.ptr, self._types[array.dtype], max(row_stride(array), 1)
