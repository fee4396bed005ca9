"""Reading and writing up to LANES columns of a matrix's row, and arithmetic on them."""

import math

import numpy as np

from gnndask.backends.cpu.jit import Matrix, inlined
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    convert,
    keep_rolled,
    load,
    load_first,
    multiply_add,
    power_of_two,
    prefetch,
    rarely,
    scratch,
    splat,
    store,
    store_first,
    to_bfloat16,
    vector_bytes,
    where_less,
    zeros_like,
)

CACHE_LINE = 64
STAGED_BYTES, PART = 8 * LANES, 16  # a vector on the stack, and the lanes of a part of it

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693359375
LN2_LOW = -2.1219444005469057e-4
TAYLOR = tuple(1 / math.factorial(power) for power in range(14))


@inlined
def corner(rows: Matrix, row: int, column: int) -> Matrix:
    """The part of a matrix that begins at this row and column."""
    return rows[0] + row * rows[1] + column * rows[2], rows[1], rows[2]


@inlined
def read(zero: float, rows: Matrix, row: int, column: int, count: int) -> Vector:
    """Load `count` columns of a row from `column` on. The other lanes are zero."""
    at = rows[0] + row * rows[1] + column * rows[2]
    zeros = splat(zero, LANES)
    return load(zeros, at) if count == LANES else load_first(zeros, at, count)


@inlined
def write(value: Vector, rows: Matrix, row: int, column: int, count: int) -> None:
    at = rows[0] + row * rows[1] + column * rows[2]
    if count == LANES:
        store(value, at)
    else:
        store_first(value, at, count)


@inlined
def read_stored(zero: float, rows: Matrix, row: int, column: int, count: int) -> Vector:
    """As `read`, from a matrix that may hold bfloat16."""
    at, zeros = corner(rows, row, column)[0], splat(zero, LANES)
    if rarely(count != LANES):
        # In parts, since LLVM would make all of a vector's masks beforehand, needed or not.
        staged = scratch(STAGED_BYTES)
        store(zeros, staged)
        for lane in range(0, count, PART):
            keep_rolled()
            here, part = at + lane * rows[2], splat(zero, PART)
            if rows[2] == 2:
                part = convert(load_first(splat(np.uint16(0), PART), here, count - lane), zero)
            else:
                part = load_first(part, here, count - lane)
            store(part, staged + lane * vector_bytes(splat(zero, 1)))
        return load(zeros, staged)
    if rarely(rows[2] == 2):
        return convert(load(splat(np.uint16(0), LANES), at), zero)
    return load(zeros, at)


@inlined
def write_stored(value: Vector, rows: Matrix, row: int, column: int, count: int) -> None:
    if rarely(rows[2] == 2):
        write(to_bfloat16(value), rows, row, column, count)
    else:
        write(value, rows, row, column, count)


@inlined
def prefetch_row(rows: Matrix, row: int, column: int, count: int) -> None:
    at = rows[0] + row * rows[1] + column * rows[2]
    for line in range(0, count * rows[2], CACHE_LINE):
        keep_rolled()
        prefetch(at + line)


@inlined
def prefetch_vector(at: int) -> None:
    """Ask for the lines of LANES numbers of four bytes."""
    for line in range(0, 4 * LANES, CACHE_LINE):
        prefetch(at + line)


@inlined
def exp(zero: float, x: Vector) -> Vector:
    """eˣ = 2ⁿ·eʳ with |r| ≤ ½ ln 2. NaN stays NaN, and what would be tiny is exactly zero.

    Cutting off early keeps subnormal numbers, which are slow, out of later products.
    """
    zeros, double = zeros_like(x), vector_bytes(splat(zero, 1)) == 8
    high = zeros + (600.0 if double else 60.0)
    low = zeros - high
    bounded = where_less(high, x, high, x)
    # Adding and removing 1.5 · 2^(mantissa bits) rounds to a whole number.
    rounder = 6755399441055744.0 if double else 12582912.0
    n = (where_less(low, bounded, bounded, low) * (1 / math.log(2)) + rounder) - rounder
    r = bounded - n * LN2_HIGH - n * LN2_LOW
    series = zeros
    for power in range(13 if double else 7, -1, -1):
        series = multiply_add(series, r, zeros + TAYLOR[power])
    return where_less(x, low, zeros, series * power_of_two(n))


@inlined
def log_add_exp(zero: float, x: Vector, y: Vector) -> Vector:
    """log(eˣ + eʸ) = the larger + 2 artanh(p / (2 + p)), with p = exp(−|x − y|)."""
    larger, smaller = where_less(x, y, y, x), where_less(x, y, x, y)
    power = exp(zero, smaller - larger)
    ratio = power / (power + 2)
    series = zeros = zeros_like(x)
    for odd in range(33 if vector_bytes(splat(zero, 1)) == 8 else 15, 0, -2):
        series = multiply_add(series, ratio * ratio, zeros + 2 / odd)
    return multiply_add(series, ratio, larger)
