"""Packs arrays and epilogues as kernels take them, and checks the arrays' layouts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnndask.backends.cuda.structs import pack
from gnndask.backends.dropout import threshold
from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import BFLOAT16, Array
from gnndask.plan.kernel_ops import MAX_EPILOGUE_OPS


@dataclass(frozen=True, eq=False)
class PackedEpilogue:
    """An epilogue as the struct that kernels take."""

    struct: np.ndarray
    ops: tuple[EpilogueOp, ...]  # keeps alive the arrays that the struct points to


def pack_epilogue(ops: Sequence[EpilogueOp]) -> PackedEpilogue:
    if len(ops) > MAX_EPILOGUE_OPS:
        raise ValueError(f"an epilogue has at most {MAX_EPILOGUE_OPS} ops, not {len(ops)}")
    epilogue = pack("Epilogue")
    epilogue["count"] = len(ops)
    for position, op in enumerate(ops):
        packed = epilogue["ops"][position]
        packed["code"], packed["spread"] = op.code, op.spread
        packed["constant"] = op.constant
        if op.code == Code.DROPOUT:
            packed["dropout"] = dropout(op.index, op.constant, op.number)
        elif op.code in (Code.ADD, Code.MULTIPLY, Code.RELU_GRADIENT):
            packed["operand"] = matrix(op.operand)
            if op.spread == Spread.FULL:
                packed["index"] = address(op.index, np.int32)
    return PackedEpilogue(epilogue, tuple(ops))


def as_argument(value: object) -> object:
    """A kernel argument for CuPy: a struct as plain bytes, and anything else as it is.

    CuPy passes a NumPy array of one element by value. It finds the address through
    `__array_interface__`, which in each call would describe every field of a structured array.
    """
    if isinstance(value, np.ndarray) and value.dtype.names:
        return np.frombuffer(value.tobytes(), f"V{value.nbytes}")
    return value


def matrix(array: Array, whole_quads: bool = True) -> np.ndarray:
    """Pack a Matrix. `whole_quads` says that the kernel's loads begin at multiples of four."""
    is_bfloat16 = array.dtype == BFLOAT16
    if not is_bfloat16 and array.dtype != np.float32:
        raise TypeError(f"expected float32 or bfloat16, not {array.dtype}")
    pointer, stride = array.data.ptr, row_stride(array)
    aligned = whole_quads and pointer % (4 * array.itemsize) == 0 and stride % 4 == 0
    return pack("Matrix", pointer, stride, is_bfloat16, aligned)


def pinned_matrix(host: np.ndarray) -> np.ndarray:
    """Pack a Matrix of pinned memory, which kernels read over the bus at the host's address."""
    pointer, stride = host.ctypes.data, host.shape[1]
    aligned = pointer % (4 * host.itemsize) == 0 and stride % 4 == 0
    return pack("Matrix", pointer, stride, host.dtype == BFLOAT16, aligned)


def floats(array: Array | None) -> np.ndarray:
    if array is None:
        return pack("Floats")
    return pack("Floats", typed(array, np.float32).data.ptr, row_stride(array))


def ints(*values: int) -> list[np.int32]:
    """Kernel arguments as int32. NumPy refuses a value that does not fit, so none wraps."""
    return [np.int32(int(value)) for value in values]


def dropout(input_rows: Array | None, rate: float, number: int) -> np.ndarray:
    if input_rows is None and rate > 0:
        raise ValueError("dropout needs each row's number in the input")
    return pack("Dropout", address(input_rows, np.int32), number, threshold(rate), 1 / (1 - rate))


def row_stride(array: Array) -> int:
    """Elements from one row to the next. The stride of an axis of length one is not read."""
    rows, width = array.shape
    if width > 1 and rows > 0 and array.strides[1] != array.itemsize:
        raise ValueError(f"a matrix needs unit column stride, but its strides are {array.strides}")
    return array.strides[0] // array.itemsize if rows > 1 else width


def contiguous(array: Array, dtype: type | np.dtype | None = None) -> Array:
    """The array, checked for layout and type: a kernel would misread others in silence."""
    if not array.flags.c_contiguous:
        raise ValueError(f"expected a contiguous array, but its strides are {array.strides}")
    return array if dtype is None else typed(array, dtype)


def typed(array: Array, dtype: type | np.dtype) -> Array:
    if array.dtype != dtype:
        raise TypeError(f"expected {np.dtype(dtype)}, not {array.dtype}")
    return array


def address(array: Array | None, dtype: type) -> int:
    return 0 if array is None else contiguous(array, dtype).data.ptr
