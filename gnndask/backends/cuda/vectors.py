"""How a lane loads its 16 bytes of a neighbour's row. The structs are in `kernels/tasks.cuh`."""

from typing import NamedTuple

import numpy as np

from gnndask.backends.cuda.arguments import row_stride, typed
from gnndask.backends.protocol import BFLOAT16, Array
from gnndask.plan.layout import round_up


class Vector(NamedTuple):
    """A CUDA struct that loads part of a row, and how many columns it holds."""

    name: str
    columns: int


FLOAT32_VECTOR = Vector("Float32Vector", 4)
BFLOAT16_VECTOR = Vector("Bfloat16Vector", 8)
RAGGED_VECTOR = Vector("RaggedVector", 4)


def vector_for(dense: Array, width: int) -> Vector:
    vector = BFLOAT16_VECTOR if dense.dtype == BFLOAT16 else FLOAT32_VECTOR
    whole = (
        dense.data.ptr % 16 == 0
        and row_stride(dense) % vector.columns == 0
        and dense.shape[1] >= round_up(width, vector.columns)
    )
    if vector is BFLOAT16_VECTOR:
        if not whole:
            raise ValueError("slabs of bfloat16 must be aligned and padded to 16 bytes")
        return vector
    typed(dense, np.float32)
    return vector if whole else RAGGED_VECTOR
