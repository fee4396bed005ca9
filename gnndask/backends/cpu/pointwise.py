"""Epilogues, interpreted on a vector that stays in registers, and the `map` kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnndask.backends import dropout
from gnndask.backends.cpu.jit import Matrix, address, inlined, kernel, matrix
from gnndask.backends.cpu.rows import (
    PART,
    STAGED_BYTES,
    exp,
    prefetch_row,
    read_stored,
    write_stored,
)
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    convert,
    keep_first,
    keep_masked,
    keep_rolled,
    lane_numbers,
    load,
    mask_at_least,
    opaque,
    peek,
    rarely,
    scratch,
    splat,
    sqrt,
    store,
    vector_bytes,
    where_less,
)
from gnndask.backends.epilogue import Code, EpilogueOp, Spread

# The 8-byte fields of an op in the table that kernels read. An operand's row is at `row + start *
# ABSOLUTE`. IN_PLACE is the count of columns for which it can be used where it lies, or −1.
CODE, SPREAD, ADDRESS, STRIDE, ITEM, INDEX, ABSOLUTE, IN_PLACE = range(8)
NUMBER, THRESHOLD, CONSTANT, FIELDS = range(8, 12)
SCALE_ROWS = len(Code)  # MULTIPLY by an operand in the working type with one number for each row
MIX64 = tuple(np.uint64(factor) for factor in dropout.MIX64)
MIX32, COLUMN_STEP = dropout.MIX32, dropout.COLUMN_STEP

Table = tuple[int, int]  # address, ops


class CpuEpilogue(NamedTuple):
    """An epilogue encoded as the table that kernels interpret."""

    table: Table
    ops: tuple[EpilogueOp, ...]  # these two keep alive what the table points to
    fields: np.ndarray


def encode(ops: Sequence[EpilogueOp], dtype: np.dtype) -> CpuEpilogue:
    table = np.zeros((len(ops), FIELDS), np.int64)
    for fields, op in zip(table, ops, strict=True):
        fields[[CODE, SPREAD, INDEX]] = op.code, op.spread, address(op.index)
        constant = op.constant
        if op.operand is not None:
            fields[[ADDRESS, STRIDE, ITEM]] = matrix(op.operand)
            fields[[ABSOLUTE, IN_PLACE]] = op.spread is not Spread.BATCH, -1
            if op.operand.dtype == dtype and op.spread is not Spread.PER_ROW and op.index is None:
                fields[IN_PLACE] = LANES
            if (op.operand.dtype, op.spread, op.code) == (dtype, Spread.PER_ROW, Code.MULTIPLY):
                fields[CODE] = SCALE_ROWS
        if op.spread is Spread.PER_COLUMN:
            fields[STRIDE] = 0
        if op.code is Code.DROPOUT:
            fields[[NUMBER, THRESHOLD]] = op.number, dropout.threshold(constant)
            constant = 1 / (1 - constant)
        fields.view(np.float64)[CONSTANT] = constant
    return CpuEpilogue((address(table), len(ops)), tuple(ops), table)


@inlined
def row_key(salt: int, number: int, input_row: int) -> int:
    """`salt` is the address of the pass's salt, here and in every kernel."""
    key = peek(np.uint64, salt, 0) + np.uint64(number << 32 | input_row)
    key = (key ^ key >> np.uint64(30)) * MIX64[0]
    key = (key ^ key >> np.uint64(27)) * MIX64[1]
    return np.int64((key ^ key >> np.uint64(31)) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def _multiplied(bits: Vector) -> Vector:
    bits = (bits ^ bits >> 16) * MIX32[0]
    return (bits ^ bits >> 15) * MIX32[1]


@inlined
def mix32(bits: Vector) -> Vector:
    bits = _multiplied(bits)
    return bits ^ bits >> 16


@inlined
def _operand(zero: float, op: int, row: int, column: int, count: int) -> Vector:
    spread, index = peek(np.int64, op, SPREAD), peek(np.int64, op, INDEX)
    base, stride = peek(np.int64, op, ADDRESS), peek(np.int64, op, STRIDE)
    item = peek(np.int64, op, ITEM)
    if spread == Spread.PER_ROW:
        if item == 2:
            return convert(splat(peek(np.uint16, base + row * stride, 0), LANES), zero)
        return splat(peek(zero, base + row * stride, 0), LANES)
    if index:
        row = peek(np.int32, index, row)
        if row < 0:
            return splat(zero, LANES)
    return read_stored(zero, (base, stride, item), row, column, count)


@inlined
def finish(
    zero: float,
    value: Vector,
    table: Table,
    salt: int,
    start: int,
    row: int,
    column: int,
    count: int,
) -> Vector:
    """Apply an epilogue to `count` columns of row `start + row`."""
    zeros, staged = splat(zero, LANES), scratch(STAGED_BYTES)
    part, item = splat(zero, PART), vector_bytes(splat(zero, 1))
    # The value fills half of AVX2's registers. So whatever needs more is worked out a part at a
    # time, and staged in memory.
    for position in range(table[1]):
        op = table[0] + position * FIELDS * 8
        code = peek(np.int64, op, CODE)
        if code <= Code.RELU_GRADIENT:
            own = row + start * peek(np.int64, op, ABSOLUTE)
            at = peek(np.int64, op, ADDRESS) + own * peek(np.int64, op, STRIDE) + column * item
            if rarely(count != peek(np.int64, op, IN_PLACE)):
                at = staged
                store(_operand(zero, op, own, column, count), staged)
            if code == Code.ADD:
                value = value + load(zeros, opaque(at, 0))
            elif code == Code.MULTIPLY:
                value = value * load(zeros, opaque(at, 1))
            else:
                value = where_less(zeros, load(zeros, opaque(at, 2)), value, zeros)
        elif code == SCALE_ROWS:
            at = peek(np.int64, op, ADDRESS) + (start + row) * peek(np.int64, op, STRIDE)
            value = value * peek(zero, at, 0)
        elif code == Code.RELU:
            value = where_less(value, zeros, zeros, value)
        elif code == Code.DROPOUT:
            input_row = peek(np.int32, peek(np.int64, op, INDEX), start + row)
            key = row_key(salt, peek(np.int64, op, NUMBER), input_row)
            keys = lane_numbers(PART) * COLUMN_STEP + (key + column * COLUMN_STEP)
            threshold = splat(peek(np.uint32, op + THRESHOLD * 8, 0), PART)
            # The hash's last step changes its low half alone, on which few thresholds depend.
            coarse = not peek(np.uint16, op + THRESHOLD * 8, 0)
            for lane in range(0, count, PART):
                keep_rolled()
                bits = _multiplied(keys)
                if coarse:
                    store(mask_at_least(bits, threshold, zero), opaque(staged + lane * item, 4))
                else:
                    store(mask_at_least(bits ^ bits >> 16, threshold, zero), staged + lane * item)
                keys = keys + PART * COLUMN_STEP
            kept = load(zeros, opaque(staged, 3))
            value = keep_masked(value, kept) * peek(np.float64, op, CONSTANT)
        elif code == Code.SCALE:
            value = value * peek(np.float64, op, CONSTANT)
        elif not rarely(code != Code.SHIFT):
            value = value + peek(np.float64, op, CONSTANT)
        else:
            store(value, staged)
            for lane in range(0, count, PART):
                keep_rolled()
                x = load(part, staged + lane * item)
                below = exp(zero, part - x) + 1 if code == Code.SIGMOID else sqrt(x)
                store((part + 1) / below, staged + lane * item)
            value = load(zeros, staged)
    return value


@inlined
def prefetch_operands(table: Table, row: int, column: int, count: int) -> None:
    for position in range(table[1]):
        op = table[0] + position * FIELDS * 8
        if peek(np.int64, op, STRIDE) > 8 and not peek(np.int64, op, INDEX):
            operand = (
                peek(np.int64, op, ADDRESS),
                peek(np.int64, op, STRIDE),
                peek(np.int64, op, ITEM),
            )
            prefetch_row(operand, row, column, count)


@kernel
def map_rows(
    zero: float,
    source: Matrix,
    index: int,
    out: Matrix,
    pieces: tuple[int, int, int],
    rows: int,
    width: int,
    table: Table,
    salt: int,
    start: int,
) -> None:
    """`Backend.map`. `pieces` cut an output row: its padded width, a piece's, and their stride."""
    zeros = splat(zero, LANES)
    padded_width, piece_width, piece_stride = pieces
    for row in range(rows):
        taken = np.int64(peek(np.int32, index, row)) if index else row
        at, column = out[0], 0
        while column < padded_width:
            padded = min(piece_width, padded_width - column)
            count = max(0, min(padded, width - column))
            value = read_stored(zero, source, taken, column, count if taken >= 0 else 0)
            value = finish(zero, value, table, salt, start, row, column, count)
            if rarely(count < padded):
                value = keep_first(value, count, zeros)
            write_stored(value, (at, out[1], out[2]), row, 0, padded)
            at, column = at + piece_stride, column + piece_width
