"""A stand-in for the cuSPARSE product that the GPU benchmark compares with."""

import ctypes

import numpy as np
from scipy.sparse import csr_array

from tests.emulation.machine import CUDA_R_32F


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

    def destroySpMat(self, desc):
        pass

    destroyDnMat = destroySpMat

    def createCsr(
        self, rows, cols, nnz, csrRowOffsets, csrColind, csrValues, csrRowOffsetsType,
        csrColIndType, idxBase, valueType,
    ):  # fmt: skip
        assert csrRowOffsetsType == csrColIndType == self.CUSPARSE_INDEX_32I
        assert (idxBase, valueType) == (self.CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F)
        arrays = (
            self._array(csrValues, nnz, np.float32),
            self._array(csrColind, nnz, np.int32),
            self._array(csrRowOffsets, rows + 1, np.int32),
        )
        return csr_array(arrays, shape=(rows, cols))

    def createDnMat(self, rows, cols, ld, values, valueType, order):
        assert (valueType, order) == (CUDA_R_32F, self.CUSPARSE_ORDER_ROW)
        return self._array(values, rows * ld, np.float32).reshape(rows, ld)[:, :cols]

    def spMM_bufferSize(self, handle, opA, opB, alpha, matA, matB, beta, matC, computeType, alg):
        return 0

    def spMM(
        self, handle, opA, opB, alpha, matA, matB, beta, matC, computeType, alg, externalBuffer
    ):
        self._machine.note_launch()
        alpha, beta = (ctypes.c_float.from_address(scalar).value for scalar in (alpha, beta))
        matC[...] = alpha * (matA @ matB) + (beta * matC if beta else 0)

    def _array(self, address, size, dtype):
        return self._machine.device_bytes(address, 4 * size).view(dtype)
