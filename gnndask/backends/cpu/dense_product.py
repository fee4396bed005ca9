"""The product of two dense matrices, one of which has few rows and columns or is a batch.

BLAS would copy both factors for each batch, and take a lock. Here only the right factor is copied,
into panels three registers wide, and the left one if it is transposed. A tile of the result is
summed in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gnndask.backends.cpu.density import DENSE, Choice, method
from gnndask.backends.cpu.jit import Matrix, kernel
from gnndask.backends.cpu.processor import REGISTER_BYTES, REGISTERS
from gnndask.backends.cpu.rows import corner, prefetch_row
from gnndask.backends.cpu.transposing import transpose
from gnndask.backends.cpu.vector import (
    broadcast,
    fused_multiply_add,
    intrinsic,
    keep_rolled,
    load,
    load_first,
    prefetch,
    register_of,
    scratch,
    store,
    store_first,
)

TILE_ROWS, TILE_REGISTERS = REGISTERS // 4, 3
PANEL_LINE = TILE_REGISTERS * REGISTER_BYTES
DEPTH = 128  # a panel's rows, which stay in the first-level cache
PANEL_BYTES = DEPTH * PANEL_LINE
PANELS = 1152 // PANEL_LINE  # copied together, so that the factor is read in order
PANELS_BYTES, TILE_BYTES = PANELS * PANEL_BYTES, TILE_ROWS * PANEL_LINE
BLOCK_ROWS = 64  # of the left factor, which stay in the second-level cache
TURNED_LINE = 8 * DEPTH + 64  # for float64, and so that rows fall into different sets of the cache
TURNED_BYTES = BLOCK_ROWS * TURNED_LINE


@intrinsic
def _multiply_tile(
    _: Any, zero: Any, left: Any, rows: Any, panel: Any, depth: Any, registers: Any, out: Any
) -> Any:
    """Fill all TILE_ROWS rows of a tile, whose last `rows` repeats, for so many `registers`.

    `left` is an address and the bytes between rows and between steps. `out` is an address, the
    bytes between rows, and whether to add.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        element, word = args[0].type, args[2].type
        kind = ir.VectorType(element, 8 * REGISTER_BYTES // zero.bitwidth)
        base, row_stride, step_stride = cgutils.unpack_tuple(builder, args[1])
        target, target_stride, add = cgutils.unpack_tuple(builder, args[6])

        def pointer(to: Any, at: Any, count: Any, stride: Any) -> Any:
            return builder.inttoptr(builder.add(at, builder.mul(count, stride)), to.as_pointer())

        def start_of(row: int) -> Any:
            inside = builder.icmp_signed("<", word(row), args[2])
            own = builder.select(inside, word(row), builder.sub(args[2], word(1)))
            return builder.add(base, builder.mul(own, row_stride))

        starts = [start_of(row) for row in range(TILE_ROWS)]

        def tile(width: int) -> None:
            cells = [(row, part) for row in range(TILE_ROWS) for part in range(width)]
            sums = {cell: cgutils.alloca_once_value(builder, kind(None)) for cell in cells}
            with cgutils.for_range(builder, args[4]) as loop:
                line = pointer(kind, args[3], loop.index, word(PANEL_LINE))
                right = [builder.load(builder.gep(line, [word(at)])) for at in range(width)]
                for row, start in enumerate(starts):
                    scalar = builder.load(pointer(element, start, loop.index, step_stride))
                    factor = broadcast(builder, scalar, kind.count)
                    for part, value in enumerate(right):
                        total = builder.load(sums[row, part])
                        total = fused_multiply_add(builder, factor, value, total)
                        builder.store(total, sums[row, part])
            places = {
                (row, part): builder.gep(
                    pointer(kind, target, word(row), target_stride), [word(part)]
                )
                for row, part in cells
            }
            with builder.if_then(builder.icmp_signed("!=", add, word(0))):
                for cell, at in places.items():
                    total = builder.fadd(builder.load(sums[cell]), builder.load(at, align=4))
                    builder.store(total, sums[cell])
            for cell, at in places.items():
                builder.store(builder.load(sums[cell]), at, align=4)

        for width in range(1, TILE_REGISTERS + 1):
            with builder.if_then(builder.icmp_signed("==", args[5], word(width))):
                tile(width)

    triple = types.UniTuple(types.int64, 3)
    return types.void(zero, triple, *[types.int64] * 4, triple), emit


@kernel
def dense_product(
    zero: float,
    choice: Choice,
    left: Matrix,
    right: Matrix,
    out: Matrix,
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool],
    accumulate: bool,
) -> None:
    """out = left · right, or +=. `sizes` are the rows, the inner size and the columns."""
    if method(zero, choice) != DENSE:
        return
    rows, inner, columns = sizes
    zeros, item = register_of(zero), out[2]
    lanes, span = REGISTER_BYTES // item, PANEL_LINE // item
    panels, edge, turned = scratch(PANELS_BYTES), scratch(TILE_BYTES), scratch(TURNED_BYTES)
    # Read across its rows, the left factor misses the cache once for each panel.
    turns = transposed[0] and columns > 2 * span
    row_stride, step_stride = (item, left[1]) if transposed[0] else (left[1], item)
    if turns:
        row_stride, step_stride = TURNED_LINE, item
    for begin in range(0, columns, PANELS * span):
        width = min(PANELS * span, columns - begin)
        for first in range(0, max(inner, 1), DEPTH):
            depth, add = min(DEPTH, inner - first), int(accumulate or first > 0)
            if transposed[1]:
                panel = panels
                for column in range(0, width, span):
                    count = min(span, width - column)
                    for step in range(depth if count % lanes else 0):
                        keep_rolled()  # stale bytes might be slow subnormals
                        store(zeros, panel + step * PANEL_LINE + count // lanes * REGISTER_BYTES)
                    source = corner(right, begin + column, first)
                    transpose(zero, source, (panel, PANEL_LINE, item), count, depth, False)
                    panel += PANEL_BYTES
            for step in range(0 if transposed[1] else depth):
                if transposed[0]:  # tiles read it across its rows, which no processor foresees
                    prefetch_row(left, first + step, 0, rows)
                at, line = corner(right, first + step, begin)[0], panels + step * PANEL_LINE
                for column in range(0, width, span):
                    keep_rolled()
                    for part in range(TILE_REGISTERS):
                        count, skip = width - column - part * lanes, part * REGISTER_BYTES
                        if count >= lanes:
                            store(load(zeros, at + skip), line + skip)
                        elif count > 0:
                            store(load_first(zeros, at + skip, count), line + skip)
                    at, line = at + PANEL_LINE, line + PANEL_BYTES

            for top in range(0, rows, BLOCK_ROWS):
                panel, bottom = panels, min(top + BLOCK_ROWS, rows)
                block = left[0] + top * row_stride + first * step_stride
                if turns:
                    source, block = corner(left, first, top), turned
                    transpose(zero, source, (block, row_stride, item), depth, bottom - top, False)
                for column in range(0, width, span):
                    count = min(span, width - column)
                    registers = (count + lanes - 1) // lanes
                    for row in range(top, bottom, TILE_ROWS):
                        height, at = min(TILE_ROWS, rows - row), corner(out, row, begin + column)[0]
                        whole = height == TILE_ROWS and count == registers * lanes
                        for down in range(TILE_ROWS):
                            prefetch(at + down * out[1])
                            prefetch(at + down * out[1] + PANEL_LINE - 1)
                        factor = block + (row - top) * row_stride, row_stride, step_stride
                        target = (at, out[1], add) if whole else (edge, PANEL_LINE, 0)
                        _multiply_tile(zero, factor, height, panel, depth, registers, target)
                        for down in range(0 if whole else height):
                            for part in range(registers):
                                keep_rolled()
                                place = at + down * out[1] + part * REGISTER_BYTES
                                total = load(
                                    zeros, edge + down * PANEL_LINE + part * REGISTER_BYTES
                                )
                                if add:
                                    total = total + load_first(zeros, place, count - part * lanes)
                                store_first(total, place, count - part * lanes)
                    panel += PANEL_BYTES
