"""Sums over rows and over chunks, and the arithmetic on their few columns."""

import math

import numpy as np

from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.rows import corner
from gnndask.backends.cpu.vector import (
    Vector,
    cast,
    convert,
    keep_rolled,
    load,
    load_first,
    multiply_add,
    peek,
    poke,
    prefetch,
    splat,
    store_first,
)

ROWS_TOGETHER = 16
SPAN = 16  # columns, whose two sums in float64 fit the registers


@inlined
def _widened(zero: float, at: int, count: int) -> Vector:
    zeros = splat(zero, SPAN)
    return convert(load(zeros, at) if count == SPAN else load_first(zeros, at, count), 0.0)


@kernel
def add_column_sums(zero: float, x: Matrix, y: Matrix, out: Matrix, rows: int, width: int) -> None:
    """out[0] += Σ x and, unless `y` has the address 0, out[1] += Σ x·y, over rows, in float64."""
    # A few rows at a time, so that memory is read nearly in order.
    for first in range(0, rows, ROWS_TOGETHER):
        for column in range(0, width, SPAN):
            count, sums = min(SPAN, width - column), corner(out, 0, column)[0]
            total = products = splat(0.0, SPAN)
            for row in range(first, min(first + ROWS_TOGETHER, rows)):
                keep_rolled()
                here = corner(x, row, column)[0]
                prefetch(here + ROWS_TOGETHER * x[1])
                left = right = _widened(zero, here, count)
                if y[0] and y != x:
                    right = _widened(zero, corner(y, row, column)[0], count)
                total, products = total + left, multiply_add(left, right, products)
            for term in range(2 if y[0] else 1):
                at = sums + term * out[1]
                store_first(_widened(0.0, at, count) + (products if term else total), at, count)


@inlined
def _either(at: int, count: int, item: int) -> Vector:
    return _widened(0.0, at, count) if item == 8 else _widened(np.float32(0), at, count)


@kernel
def sum_partials(partials: Matrix, out: Matrix, chunks: int, length: int, add: bool) -> None:
    """out = Σ partials[i], or +=, where `out` is one row. Each is float32 or float64."""
    for column in range(0, length, SPAN):
        count, at = min(SPAN, length - column), corner(out, 0, column)[0]
        total = _either(at, count, out[2]) if add else splat(0.0, SPAN)
        for chunk in range(chunks):
            keep_rolled()
            here = corner(partials, chunk, column)[0]
            prefetch(here + 256)
            total = total + _either(here, count, partials[2])
        if out[2] == 8:
            store_first(total, at, count)
        else:
            store_first(convert(total, np.float32(0)), at, count)


@kernel
def clear(at: int, nbytes: int) -> None:
    for position in range(nbytes):
        poke(np.uint8(0), at, position)


@kernel
def covariance(zero: float, own: Matrix, others: int, count: int, out: Matrix, width: int) -> None:
    for column in range(width):
        keep_rolled()
        total, products = peek(0.0, own[0], column), peek(0.0, own[0] + own[1], column)
        centred = products - total * peek(0.0, others, column) / count
        poke(cast(total / count, zero), out[0], column)
        poke(cast(centred / count, zero), out[0] + out[1], column)


@kernel
def clip_scale(zero: float, squares: int, count: int, limit: float, scale: int) -> None:
    total, before = 0.0, peek(zero, scale, 0)
    for position in range(count):
        keep_rolled()
        total += peek(0.0, squares, position)
    factor = limit / (before * math.sqrt(total) + 1e-6)
    poke(before if factor >= 1 else cast(before * factor, zero), scale, 0)
