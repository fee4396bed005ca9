"""Stand-ins for `cupy.RawModule` and cuBLAS, which check their arguments as a GPU would not."""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.emulation.arrays import DeviceArray
from tests.emulation.build import load_kernel
from tests.emulation.machine import CUDA_R_16BF, CUDA_R_32F

MAX_GRID = (2**31 - 1, 65535)
MAX_ARGUMENT_BYTES = 4096
CUBLAS_WORKSPACE = 32 * 2**20
DISALLOW_REDUCED_PRECISION_REDUCTION = 16


class Parameter(NamedTuple):
    is_pointer: int
    kind: str  # as in NumPy; "V" is a struct
    size: int

    def __str__(self):
        value = f"a struct of {self.size} bytes" if self.kind == "V" else self.dtype.name
        return f"a device array of {value}" if self.is_pointer else value

    @property
    def dtype(self):
        return np.dtype(f"{self.kind}{self.size}")

    def takes(self, argument):
        if self.is_pointer:
            if not isinstance(argument, DeviceArray):
                return argument is None
            if self.kind == "V":  # each row holds a struct
                return argument.shape[-1] * argument.itemsize == self.size
            return argument.dtype == self.dtype
        if self.kind == "V":
            # CuPy would take one with fields too, and spend longer on it than on the launch.
            is_struct = isinstance(argument, np.ndarray) and argument.dtype == f"V{self.size}"
            return is_struct and argument.size == 1
        # CuPy would pass a Python number as 64 bits, whatever the kernel expects.
        return isinstance(argument, np.generic) and argument.dtype == self.dtype


@cache
def _load(source, name):
    library = load_kernel(source, name)
    described = np.zeros((64, 3), np.int32)
    count = library.describe_kernel(ctypes.c_void_p(described.ctypes.data))
    parameters = [Parameter(p, chr(kind), size) for p, kind, size in described[:count].tolist()]
    assert sum(8 if p.is_pointer else p.size for p in parameters) <= MAX_ARGUMENT_BYTES
    return library.launch_kernel, parameters


class RawModule:
    def __init__(self, machine, *, code, options, name_expressions):
        self._machine, self._code, self._names = machine, code, name_expressions

    def get_function(self, name):
        if name not in self._names:
            raise RuntimeError(f"CUDA_ERROR_NOT_FOUND: {name}")
        return RawKernel(self._machine, name, *_load(self._code, name))


class RawKernel:
    def __init__(self, machine, name, launch, parameters):
        self._machine, self._name = machine, name
        self._launch, self._parameters = launch, parameters
        self._backwards = False

    def __call__(self, grid, block, args):
        (threads,) = block
        columns, rows = (*grid, 1)[:2]
        fits = 0 < columns <= MAX_GRID[0] and 0 < rows <= MAX_GRID[1] and len(grid) <= 2
        if not fits or threads % 32 or not 0 < threads <= 1024:
            raise RuntimeError(f"{self._name} cannot be launched as {grid} × {block}")
        if len(args) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments")
        values = [self._bytes_of(position, argument) for position, argument in enumerate(args)]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        given = zip(values, args, strict=True)  # an empty array's address may be anyone's
        self._machine.note_launch([value for value, each in given if getattr(each, "size", 0)])

        # Blocks, warps and lanes change their order at every launch, so that a result that
        # depends on it does not repeat.
        self._backwards = not self._backwards
        failure = ctypes.create_string_buffer(256)
        if self._launch(pointers, columns, rows, threads, self._backwards, failure):
            raise RuntimeError(f"{self._name}: {failure.value.decode()}")

    def _bytes_of(self, position, argument):
        parameter = self._parameters[position]
        if not parameter.takes(argument):
            raise TypeError(
                f"argument {position} of {self._name} must be {parameter}, not {argument!r}"
            )
        if argument is None:
            return ctypes.c_void_p(0)
        if not parameter.is_pointer:
            return ctypes.create_string_buffer(argument.tobytes())
        pointer = argument.data
        if pointer.mem.device_id != self._machine.current_device():
            raise RuntimeError(f"argument {position} of {self._name} is on another device")
        return ctypes.c_void_p(pointer.ptr)


class Cublas:
    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77
    CUBLAS_GEMM_DEFAULT = -1

    def __init__(self, machine):
        self._machine, self._modes = machine, {}

    def create(self):
        self._machine.take(CUBLAS_WORKSPACE)
        return self._machine.current_device() + 1

    def destroy(self, handle):
        self._machine.note_release(CUBLAS_WORKSPACE)

    def setMathMode(self, handle, mode):
        self._modes[handle] = mode

    def gemmEx(
        self, handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype,
        ldc, computeType, algo,
    ):  # fmt: skip
        """Factors are rounded as on tensor cores. Sums are in 32 bits, in an order of NumPy's."""
        if handle != self._machine.current_device() + 1:
            raise RuntimeError("a cuBLAS handle was used on another device")
        tf32 = computeType == self.CUBLAS_COMPUTE_32F_FAST_TF32
        computes = Atype == CUDA_R_32F if tf32 else computeType == self.CUBLAS_COMPUTE_32F
        if not computes or Atype != Btype or Ctype not in (Atype, CUDA_R_32F):
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
        if Ctype == CUDA_R_16BF and self._modes.get(handle) != DISALLOW_REDUCED_PRECISION_REDUCTION:
            raise RuntimeError("in this math mode, cuBLAS may sum in 16 bits")
        self._machine.note_launch([np.array([A, B, C], np.uint64)])
        left = self._matrix(A, Atype, k, m, lda).T if transa else self._matrix(A, Atype, m, k, lda)
        right = self._matrix(B, Btype, n, k, ldb).T if transb else self._matrix(B, Btype, k, n, ldb)
        out = self._matrix(C, Ctype, m, n, ldc)
        alpha, beta = (ctypes.c_float.from_address(scalar).value for scalar in (alpha, beta))
        with np.errstate(all="ignore"):
            left, right = (_rounded(x, 13) if tf32 else _widened(x) for x in (left, right))
            found = alpha * (left @ right) + (beta * _widened(out) if beta else 0)
            out[...] = found if Ctype == CUDA_R_32F else _rounded(found, 16).view(np.uint32) >> 16

    def _matrix(self, address, kind, rows, columns, leading):
        """Column-major."""
        dtype = np.dtype({CUDA_R_32F: np.float32, CUDA_R_16BF: np.uint16}[kind])
        size = dtype.itemsize
        if not max(rows, 1) <= leading < 2**31 or address % size:
            raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
        if rows == 0 or columns == 0:
            return np.empty((rows, columns), dtype)
        memory = self._machine.device_bytes(address, size * ((columns - 1) * leading + rows))
        return as_strided(memory.view(dtype), (rows, columns), (size, size * leading))


def _widened(x):
    return x if x.dtype == np.float32 else (x.astype(np.uint32) << 16).view(np.float32)


def _rounded(x, dropped):
    """To the nearest float32 whose lowest bits are zero, with ties to even."""
    bits = x.view(np.uint32)
    bits = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
    return np.where(np.isnan(x), np.float32(np.nan), bits.view(np.float32))
