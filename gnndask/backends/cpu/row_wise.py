"""The kernels of `nn/ops/row_wise.py`.

Each takes a zero of the working type, its op's inputs, `out`, two sizes and the op's fields.
"""

import math

from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.rows import corner, exp, read, write
from gnndask.backends.cpu.vector import (
    LANES,
    keep_first,
    lane_sum,
    load_first,
    multiply_add,
    splat,
    store_first,
    where_less,
)

NARROW = 16  # lanes, for arithmetic that takes many registers


@inlined
def _mean_and_scale(
    zero: float, x: Matrix, row: int, width: int, eps: float
) -> tuple[float, float]:
    zeros = splat(zero, LANES)
    total = squares = zeros
    for column in range(0, width, LANES):
        total = total + read(zero, x, row, column, min(LANES, width - column))
    mean = lane_sum(total) / width
    for column in range(0, width, LANES):
        count = min(LANES, width - column)
        centred = keep_first(read(zero, x, row, column, count) - mean, count, zeros)
        squares = multiply_add(centred, centred, squares)
    return mean, 1 / math.sqrt(lane_sum(squares) / width + eps)


@kernel
def standardize(zero: float, x: Matrix, out: Matrix, rows: int, width: int, eps: float) -> None:
    for row in range(rows):
        mean, scale = _mean_and_scale(zero, x, row, width, eps)
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            write((read(zero, x, row, column, count) - mean) * scale, out, row, column, count)


@kernel
def standardize_gradient(
    zero: float, gradient: Matrix, x: Matrix, out: Matrix, rows: int, width: int, eps: float
) -> None:
    """With y the standardised row: (g − mean(g) − y · mean(g · y)) / √(variance + ε)."""
    for row in range(rows):
        mean, scale = _mean_and_scale(zero, x, row, width, eps)
        total = products = splat(zero, LANES)
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            g = read(zero, gradient, row, column, count)
            total = total + g
            products = multiply_add(g, read(zero, x, row, column, count) - mean, products)
        shift, slope = lane_sum(total) / width, lane_sum(products) / width * scale * scale
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            centred = read(zero, x, row, column, count) - mean
            g = read(zero, gradient, row, column, count)
            write((g - shift - centred * slope) * scale, out, row, column, count)


@inlined
def _dot(zero: float, x: Matrix, y: Matrix, row: int, width: int) -> float:
    total = splat(zero, LANES)
    for column in range(0, width, LANES):
        count = min(LANES, width - column)
        left, right = read(zero, x, row, column, count), read(zero, y, row, column, count)
        total = multiply_add(left, right, total)
    return lane_sum(total)


@kernel
def normalize(zero: float, x: Matrix, out: Matrix, rows: int, width: int, eps: float) -> None:
    for row in range(rows):
        scale = 1 / math.sqrt(_dot(zero, x, x, row, width) + eps)
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            write(read(zero, x, row, column, count) * scale, out, row, column, count)


@kernel
def normalize_gradient(
    zero: float, gradient: Matrix, x: Matrix, out: Matrix, rows: int, width: int, eps: float
) -> None:
    for row in range(rows):
        scale = 1 / math.sqrt(_dot(zero, x, x, row, width) + eps)
        slope = _dot(zero, gradient, x, row, width) * scale * scale
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            g, own = read(zero, gradient, row, column, count), read(zero, x, row, column, count)
            write((g - own * slope) * scale, out, row, column, count)


@kernel
def elu(zero: float, x: Matrix, out: Matrix, rows: int, width: int) -> None:
    zeros = splat(zero, NARROW)
    for row in range(rows):
        for column in range(0, width, NARROW):
            count = min(NARROW, width - column)
            own = load_first(zeros, corner(x, row, column)[0], count)
            result = where_less(own, zeros, exp(zero, own) - 1, own)
            store_first(result, corner(out, row, column)[0], count)


@kernel
def elu_gradient(
    zero: float, gradient: Matrix, y: Matrix, out: Matrix, rows: int, width: int
) -> None:
    zeros = splat(zero, LANES)
    for row in range(rows):
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            g, own = read(zero, gradient, row, column, count), read(zero, y, row, column, count)
            write(where_less(own, zeros, multiply_add(g, own, g), g), out, row, column, count)
