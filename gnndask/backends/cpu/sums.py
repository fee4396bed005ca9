"""Column sums in float64, for batch norm and biases."""

import numpy as np

from gnndask.backends.cpu.jit import Matrix, kernel
from gnndask.backends.cpu.rows import prefetch_row, read, write
from gnndask.backends.cpu.vector import LANES, convert, multiply_add

ROWS_TOGETHER = 16


@kernel
def add_column_sums(zero: float, x: Matrix, y: Matrix, out: Matrix, rows: int, width: int) -> None:
    """out[0] += Σ x and, unless `y` has the address 0, out[1] += Σ x·y, over rows."""
    wide = np.float64(0)
    # A few rows at a time, so that memory is read nearly in order.
    for first in range(0, rows, ROWS_TOGETHER):
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            total = read(wide, out, 0, column, count)
            products = read(wide, out, 1, column, count) if y[0] else total
            for row in range(first, min(first + ROWS_TOGETHER, rows)):
                prefetch_row(x, row + ROWS_TOGETHER, column, count)
                left = convert(read(zero, x, row, column, count), wide)
                total = total + left
                if y[0]:
                    right = convert(read(zero, y, row, column, count), wide)
                    products = multiply_add(left, right, products)
            write(total, out, 0, column, count)
            if y[0]:
                write(products, out, 1, column, count)
