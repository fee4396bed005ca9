"""Products with sparse input features, whose dropout is drawn for the stored entries alone."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gnndask.backends.cpu.jit import Matrix, address, kernel
from gnndask.backends.cpu.pointwise import COLUMN_STEP, mix32, row_key
from gnndask.backends.cpu.rows import read, write
from gnndask.backends.cpu.vector import LANES, lane_sum, multiply_add, peek, poke, scratch, splat

Entries = tuple[int, int, int, int]  # addresses of offsets, columns, values and input rows
GROUP = 256  # entries whose dropout is drawn together
KEPT_BYTES = 8 * GROUP


class CpuSparse(NamedTuple):
    """Sparse features as the addresses of their CSR arrays, which `owned` keeps alive."""

    entries: Entries
    transposed: bool
    owned: object


def encode(
    matrix: csr_array, input_rows: np.ndarray, transposed: bool, dtype: np.dtype
) -> CpuSparse:
    if transposed:
        matrix = matrix.T.tocsr()
    arrays: tuple[np.ndarray, ...] = (
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.data, dtype),
        np.ascontiguousarray(input_rows, np.int32),
    )
    offsets, columns, values, rows = map(address, arrays)
    return CpuSparse((offsets, columns, values, rows), transposed, arrays)


@kernel
def sparse_matmul(
    zero: float,
    entries: Entries,
    transposed: bool,
    dense: Matrix,
    out: Matrix,
    start: int,
    rows: int,
    width: int,
    dropout: tuple[int, int, int],
    scale: float,
) -> None:
    """out = dropout(entries) · dense. `dropout` is the salt, its number and its threshold."""
    offsets, columns, values, input_rows = entries
    salt, number, threshold = dropout
    kept = scratch(KEPT_BYTES)
    for row in range(rows):
        first, last = peek(np.int64, offsets, start + row), peek(np.int64, offsets, start + row + 1)
        for group in range(first, max(last, first + 1), GROUP):
            survivors = 0
            for entry in range(group, min(group + GROUP, last)):
                other = np.int64(peek(np.int32, columns, entry))
                node, feature = (other, start + row) if transposed else (start + row, other)
                key = row_key(salt, number, peek(np.int32, input_rows, node))
                bits = lane_sum(mix32(splat(np.uint32(key + feature * COLUMN_STEP), 1)))
                poke(entry, kept, survivors)
                survivors += bits >= threshold
            for column in range(0, width, LANES):
                count = min(LANES, width - column)
                total = splat(zero, LANES)
                for survivor in range(survivors):
                    entry = peek(np.int64, kept, survivor)
                    weights = read(zero, dense, peek(np.int32, columns, entry), column, count)
                    total = multiply_add(splat(peek(zero, values, entry), LANES), weights, total)
                total = total * scale
                if group > first:
                    total = total + read(zero, out, row, column, count)
                write(total, out, row, column, count)
