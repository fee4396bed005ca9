"""The kernels on a batch of a relation's rows; see `backends/relational.py`."""

import numpy as np

from gnndask.backends.cpu.aggregate import Lists
from gnndask.backends.cpu.jit import Matrix, kernel
from gnndask.backends.cpu.rows import prefetch_row, read, write
from gnndask.backends.cpu.vector import LANES, cast, keep_rolled, multiply_add, peek, splat

AHEAD = 8  # edges or rows


@kernel
def sum_neighbours(
    zero: float, lists: Lists, x: Matrix, out: Matrix, rows: int, width: int, start: int, add: bool
) -> None:
    offsets, sources, weights, edges = lists
    for row in range(rows):
        first, last = peek(np.int64, offsets, start + row), peek(np.int64, offsets, start + row + 1)
        for column in range(0, width if first < last or not add else 0, LANES):
            count = min(LANES, width - column)
            total = read(zero, out, row, column, count) if add else splat(zero, LANES)
            for edge in range(first, last):
                keep_rolled()
                prefetch_row(
                    x, peek(np.int32, sources, min(edge + AHEAD, edges - 1)), column, count
                )
                weight = peek(zero, weights, edge) if weights else cast(1, zero)
                neighbour = read(zero, x, peek(np.int32, sources, edge), column, count)
                total = multiply_add(neighbour, weight, total)
            write(total, out, row, column, count)


@kernel
def move_rows(
    zero: float,
    batch: Matrix,
    whole: Matrix,
    index: int,
    rows: int,
    width: int,
    start: int,
    add: bool,
) -> None:
    """Add the batch to its rows of `whole`, or else fill it from them."""
    for row in range(rows):
        at = peek(np.int32, index, row) - start
        later = peek(np.int32, index, min(row + AHEAD, rows - 1)) - start
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            prefetch_row(whole, later, column, count)
            value = read(zero, whole, at, column, count)
            if add:
                write(value + read(zero, batch, row, column, count), whole, at, column, count)
            else:
                write(value, batch, row, column, count)
