"""Matrix products that skip zeros.

After ReLU and dropout about three quarters of a layer's rows are zeros, and so are those of its
gradient. These kernels walk a bit mask of the rest against a tile of the other factor that fits
the first-level cache. The cost goes with the number of non-zeros, each at about 60 % of the dense
product's rate.
"""

import numpy as np

from gnndask.backends.cpu.density import SECOND_SPARSE, Choice, method
from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.processor import REGISTER_BYTES
from gnndask.backends.cpu.rows import CACHE_LINE, corner, prefetch_vector, read, write
from gnndask.backends.cpu.transposing import transpose
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    add_products,
    join,
    keep_rolled,
    lane_sum,
    lanes_of,
    load,
    lowest_bit,
    multiply_add,
    nonzero_lanes,
    peek,
    poke,
    prefetch,
    register_of,
    scratch,
    splat,
    store,
    vector_bytes,
    widen,
)

BLOCK, STRIPS = 256, 4  # rows at a time, and strips of LANES along the inner size
WANTED_BLOCK = 128
NARROW = 48  # columns
AHEAD = 8  # rows

# Scratch on the stack, which is sized for float64
LINE_BYTES = 8 * LANES
TILE_BYTES, SUMS_BYTES = LANES * LINE_BYTES, BLOCK * LINE_BYTES
STRIPS_BYTES, MASKS_BYTES = STRIPS * SUMS_BYTES, 8 * STRIPS * BLOCK
PARTIALS_BYTES = WANTED_BLOCK * LANES * REGISTER_BYTES


@inlined
def _add_rows(zero: float, total: Vector, bits: int, factors: int, tile: int) -> Vector:
    """Add the tile's rows that the bits name, each times its factor."""
    while bits:
        step = lowest_bit(bits)
        bits &= bits - 1
        row = load(total, tile + step * vector_bytes(total))
        total = multiply_add(row, peek(zero, factors, step), total)
    return total


@inlined
def _add_narrow_rows(zero: float, total: Vector, bits: int, factors: int, tile: int) -> Vector:
    """The same for the first NARROW lanes only."""
    low, high = lanes_of(total, 0, 32), lanes_of(total, 32, 16)
    while bits:
        step = lowest_bit(bits)
        bits &= bits - 1
        at, factor = tile + step * vector_bytes(total), peek(zero, factors, step)
        low = multiply_add(load(low, at), factor, low)
        high = multiply_add(load(high, at + vector_bytes(low)), factor, high)
    return join(low, widen(high, 32))


@kernel
def sparse_product(
    zero: float,
    choice: Choice,
    when: int,
    sparse: Matrix,
    dense: Matrix,
    out: Matrix,
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool, bool],
    accumulate: bool,
) -> None:
    """out = sparse · dense, or +=, if the choice falls on `when`.

    `sizes` are the rows, the inner size and the columns. Any of the three may be `transposed`.
    """
    if method(zero, choice) != when:
        return
    all_rows, inner, columns = sizes
    zeros, item = splat(zero, LANES), out[2]
    line = vector_bytes(zeros)
    tile, sums = scratch(TILE_BYTES), scratch(SUMS_BYTES)
    turned, masks = scratch(STRIPS_BYTES), scratch(MASKS_BYTES)
    for top in range(0, all_rows, BLOCK):
        rows = min(BLOCK, all_rows - top)
        for begin in range(0, inner, STRIPS * LANES):
            deep, add = min(STRIPS * LANES, inner - begin), accumulate or begin > 0
            strips = (deep + LANES - 1) // LANES
            values, stride, strip_stride = corner(sparse, top, begin)[0], sparse[1], line
            if transposed[0]:
                values, stride, strip_stride = turned, line, rows * line
            for column in range(0, columns, LANES):
                count = min(LANES, columns - column)
                for strip in range(strips):
                    first = begin + strip * LANES
                    depth, own = (
                        min(LANES, inner - first),
                        (values + strip * strip_stride, stride, item),
                    )
                    if transposed[0] and not column:
                        transpose(zero, corner(sparse, first, top), own, depth, rows, False)
                    for row in range(0 if column else rows):
                        keep_rolled()
                        prefetch_vector(own[0] + (row + AHEAD) * stride)
                        poke(
                            nonzero_lanes(read(zero, own, row, 0, depth)), masks, strip * rows + row
                        )
                    # While this strip is multiplied, the next one's factors are asked for.
                    last = strip == strips - 1
                    soon, across = (begin, column + LANES) if last else (first + LANES, column)
                    next_tile = (
                        corner(dense, across, soon)
                        if transposed[1]
                        else corner(dense, soon, across)
                    )
                    next_strip = (
                        corner(sparse, soon, top) if transposed[0] else corner(sparse, top, soon)
                    )
                    if transposed[1]:
                        for step in range(depth if count < LANES else 0):
                            keep_rolled()  # stale bytes might be slow subnormals
                            store(zeros, tile + step * line)
                        source = corner(dense, column, first)
                        transpose(zero, source, (tile, line, item), count, depth, False)
                    for step in range(0 if transposed[1] else depth):
                        keep_rolled()
                        store(read(zero, dense, first + step, column, count), tile + step * line)
                    reads_next = not (column or last)
                    finishes = last and not transposed[2]
                    for row in range(rows):
                        prefetch(next_tile[0] + (row >> 2) * dense[1] + (row & 3) * CACHE_LINE)
                        if reads_next and transposed[0]:
                            prefetch_vector(corner(next_strip, row >> 2, (row & 3) * LANES)[0])
                        elif reads_next:
                            prefetch_vector(corner(next_strip, row, 0)[0])
                        if finishes:
                            prefetch_vector(corner(out, top + row + 2, column)[0])
                        total = load(zeros, sums + row * line) if strip else zeros
                        bits = peek(np.int64, masks, strip * rows + row)
                        factors = own[0] + row * stride
                        if count > NARROW:
                            total = _add_rows(zero, total, bits, factors, tile)
                        else:
                            total = _add_narrow_rows(zero, total, bits, factors, tile)
                        if not finishes:
                            store(total, sums + row * line)
                            continue
                        if add:
                            total = total + read(zero, out, top + row, column, count)
                        write(total, out, top + row, column, count)
                if transposed[2]:
                    transpose(zero, (sums, line, item), corner(out, column, top), rows, count, add)


@kernel
def wanted_product(
    zero: float,
    choice: Choice,
    x: Matrix,
    weight: Matrix,
    wanted: Matrix,
    out: Matrix,
    sizes: tuple[int, int, int],
) -> None:
    """out = x · weightᵀ where `wanted` is not zero, and zero elsewhere.

    Adding up lanes is dear, so each result is a register's worth of partial sums until the end.
    """
    if method(zero, choice) != SECOND_SPARSE:
        return
    all_rows, inner, columns = sizes
    zeros, nothing = splat(zero, LANES), register_of(zero)
    line = vector_bytes(zeros)
    tile, masks, partials = scratch(TILE_BYTES), scratch(MASKS_BYTES), scratch(PARTIALS_BYTES)
    for top in range(0, all_rows, WANTED_BLOCK):
        rows = min(WANTED_BLOCK, all_rows - top)
        for column in range(0, columns, LANES):
            count = min(LANES, columns - column)
            for row in range(rows):
                keep_rolled()
                prefetch_vector(corner(wanted, top + row + AHEAD, column)[0])
                poke(nonzero_lanes(read(zero, wanted, top + row, column, count)), masks, row)
            for first in range(0, inner, LANES):
                depth, partial = min(LANES, inner - first), partials
                finishes = first + LANES >= inner
                for step in range(count):
                    keep_rolled()
                    store(read(zero, weight, column + step, first, depth), tile + step * line)
                for row in range(top, top + rows):
                    prefetch_vector(corner(x, row + 2, first)[0])
                    if finishes:
                        write(zeros, out, row, column, count)
                    left = read(zero, x, row, first, depth)
                    bits, results = peek(np.int64, masks, row - top), corner(out, row, column)[0]
                    while bits:
                        step = lowest_bit(bits)
                        bits &= bits - 1
                        total = load(nothing, partial) if first else nothing
                        total = add_products(left, load(zeros, tile + step * line), total)
                        if finishes:
                            poke(lane_sum(total), results, step)
                        else:
                            store(total, partial)
                        partial += REGISTER_BYTES
