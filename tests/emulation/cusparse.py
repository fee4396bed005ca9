"""A stand-in for the cuSPARSE product that the GPU benchmark compares with."""

import ctypes

import numpy as np
from scipy.sparse import csr_array

CUDA_R_32F = 0


class Cusparse:
    CUSPARSE_INDEX_BASE_ZERO = CUSPARSE_OPERATION_NON_TRANSPOSE = 0
    CUSPARSE_INDEX_32I = CUSPARSE_ORDER_ROW = 2

    class CuSparseError(RuntimeError):
        pass

    def __init__(self, machine):
        self._machine = machine

    def create(self):
        return 1

    def destroy(self, handle):
        pass

    destroySpMat = destroyDnMat = destroy

    def createCsr(self, rows, cols, nnz, offsets, columns, values, *types):
        assert types == (self.CUSPARSE_INDEX_32I, self.CUSPARSE_INDEX_32I, 0, CUDA_R_32F)
        arrays = (
            self._array(values, nnz, np.float32),
            self._array(columns, nnz, np.int32),
            self._array(offsets, rows + 1, np.int32),
        )
        return csr_array(arrays, shape=(rows, cols))

    def createDnMat(self, rows, cols, ld, values, value_type, order):
        assert (value_type, order) == (CUDA_R_32F, self.CUSPARSE_ORDER_ROW)
        return self._array(values, rows * ld, np.float32).reshape(rows, ld)[:, :cols]

    def spMM_bufferSize(self, handle, op_a, op_b, alpha, a, b, beta, c, compute_type, algorithm):
        return 0

    def spMM(self, handle, op_a, op_b, alpha, a, b, beta, c, compute_type, algorithm, buffer):
        self._machine.note_launch()
        alpha, beta = (ctypes.c_float.from_address(scalar).value for scalar in (alpha, beta))
        c[...] = alpha * (a @ b) + (beta * c if beta else 0)

    def _array(self, address, size, dtype):
        return self._machine.device_bytes(address, 4 * size).view(dtype)
