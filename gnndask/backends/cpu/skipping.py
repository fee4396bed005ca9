"""Matrix products that skip zeros.

After ReLU and dropout about three quarters of a layer's rows are zeros, and so are those of its
gradient. These kernels walk a bit mask of the rest against a tile of the other factor that fits
the first-level cache. The cost goes with the number of non-zeros, at about 70 % of BLAS's rate.
"""

import numpy as np

from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.rows import read, write
from gnndask.backends.cpu.vector import (
    LANES,
    SQUARE,
    count_bits,
    lane_sum,
    load,
    lowest_bit,
    multiply_add,
    nonzero_lanes,
    peek,
    poke,
    splat,
    store,
    transpose_square,
    vector_bytes,
)

SAMPLED_ROWS = 8
TILE_BYTES = 2 * LANES * LANES * 8


def scratch_bytes(rows: int, itemsize: int) -> int:
    """A product's scratch: a tile, and for each row a transposed strip, a tail and a mask."""
    return TILE_BYTES + rows * (2 * LANES * itemsize + 8)


@kernel
def density(zero: float, x: Matrix, rows: int, width: int) -> float:
    """The share of non-zeros in a sample of the rows."""
    found = 0
    for sample in range(SAMPLED_ROWS):
        for column in range(0, width, LANES):
            values = read(
                zero, x, sample * rows // SAMPLED_ROWS, column, min(LANES, width - column)
            )
            found += count_bits(nonzero_lanes(values))
    return found / (SAMPLED_ROWS * width)


@kernel
def transpose(zero: float, source: Matrix, target: Matrix, rows: int, width: int) -> None:
    """target = sourceᵀ, for a source of `rows` × `width`."""
    item = source[2]
    for row in range(0, rows, SQUARE):
        for column in range(0, width, SQUARE):
            here = source[0] + row * source[1] + column * item
            there = target[0] + column * target[1] + row * item
            if row + SQUARE <= rows and column + SQUARE <= width:
                transpose_square(zero, here, source[1], there, target[1])
                continue
            for down in range(min(SQUARE, rows - row)):
                for across in range(min(SQUARE, width - column)):
                    poke(
                        peek(zero, here + down * source[1], across),
                        there + across * target[1],
                        down,
                    )


@inlined
def _corner(x: Matrix, row: int, column: int) -> Matrix:
    return x[0] + row * x[1] + column * x[2], x[1], x[2]


@kernel
def product(
    zero: float,
    sparse: Matrix,
    dense: Matrix,
    out: Matrix,
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool],
    accumulate: bool,
    scratch: int,
) -> None:
    """out = sparse · dense, or +=. `sizes` are the rows, the inner size and the columns."""
    rows, inner, columns = sizes
    zeros, item = splat(zero, LANES), out[2]
    line = vector_bytes(zeros)
    tile, turned = (scratch, line, item), (scratch + TILE_BYTES, line, item)
    # A last, partial vector is summed apart. In place, each row's masked store would overlap the
    # next row's load, and hold it up.
    tail, tail_column = (turned[0] + rows * line, line, item), columns // LANES * LANES
    masks = tail[0] + rows * line
    for row in range(rows if accumulate and tail_column < columns else 0):
        write(read(zero, out, row, tail_column, columns - tail_column), tail, row, 0, LANES)

    for first in range(0, inner, LANES):
        depth = min(LANES, inner - first)
        strip = _corner(sparse, 0, first)
        if transposed[0]:
            strip = turned
            transpose(zero, _corner(sparse, first, 0), strip, depth, rows)
        for row in range(rows):
            poke(nonzero_lanes(read(zero, strip, row, 0, depth)), masks, row)

        for column in range(0, columns, LANES):
            count = min(LANES, columns - column)
            if transposed[1]:
                for step in range(depth if count < LANES else 0):
                    store(zeros, scratch + step * line)  # stale bytes might be slow subnormals
                transpose(zero, _corner(dense, column, first), tile, count, depth)
            else:
                for step in range(depth):
                    store(read(zero, dense, first + step, column, count), scratch + step * line)
            sums = _corner(out, 0, column) if count == LANES else tail
            for row in range(rows):
                total = load(zeros, sums[0] + row * sums[1]) if first or accumulate else zeros
                bits, values = peek(np.int64, masks, row), strip[0] + row * strip[1]
                while bits:
                    step = lowest_bit(bits)
                    bits &= bits - 1
                    factor = splat(peek(zero, values, step), LANES)
                    total = multiply_add(factor, load(zeros, scratch + step * line), total)
                store(total, sums[0] + row * sums[1])

    for row in range(rows if tail_column < columns else 0):
        write(read(zero, tail, row, 0, LANES), out, row, tail_column, columns - tail_column)


@kernel
def wanted_product(
    zero: float,
    x: Matrix,
    weight: Matrix,
    wanted: Matrix,
    out: Matrix,
    sizes: tuple[int, int, int],
    scratch: int,
) -> None:
    """out = x · weightᵀ where `wanted` is not zero, and zero elsewhere."""
    rows, inner, columns = sizes
    zeros = splat(zero, LANES)
    half = vector_bytes(zeros)
    masks = scratch + TILE_BYTES
    for column in range(0, columns, LANES):
        count = min(LANES, columns - column)
        for row in range(rows):
            poke(nonzero_lanes(read(zero, wanted, row, column, count)), masks, row)
            write(zeros, out, row, column, count)
        # Two vectors of x at a time, since adding up the lanes of each product is dear.
        for first in range(0, inner, 2 * LANES):
            near, far = min(LANES, inner - first), max(0, min(LANES, inner - first - LANES))
            for step in range(count):
                at = scratch + step * 2 * half
                store(read(zero, weight, column + step, first, near), at)
                store(read(zero, weight, column + step, first + LANES, far), at + half)
            for row in range(rows):
                left, right = (
                    read(zero, x, row, first, near),
                    read(zero, x, row, first + LANES, far),
                )
                bits, sums = peek(np.int64, masks, row), _corner(out, row, column)[0]
                while bits:
                    step = lowest_bit(bits)
                    bits &= bits - 1
                    at = scratch + step * 2 * half
                    terms = multiply_add(right, load(zeros, at + half), left * load(zeros, at))
                    poke(peek(zero, sums, step) + lane_sum(terms), sums, step)
