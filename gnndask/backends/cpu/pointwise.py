"""Epilogues, interpreted on a vector that stays in registers, and the `map` kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnndask.backends import dropout
from gnndask.backends.cpu.jit import Matrix, address, inlined, kernel, matrix
from gnndask.backends.cpu.rows import exp, prefetch_row, read_stored, write_stored
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    convert,
    keep_first,
    lane_numbers,
    peek,
    splat,
    sqrt,
    where_less,
)
from gnndask.backends.epilogue import Code, EpilogueOp, Spread

# The 8-byte fields of an op in the table that kernels read.
CODE, SPREAD, ADDRESS, STRIDE, ITEM, INDEX, NUMBER, THRESHOLD, CONSTANT, FIELDS = range(10)
MIX64 = tuple(np.uint64(factor) for factor in dropout.MIX64)
MIX32, COLUMN_STEP = dropout.MIX32, dropout.COLUMN_STEP

Table = tuple[int, int]  # address, ops


class CpuEpilogue(NamedTuple):
    """An epilogue encoded as the table that kernels interpret."""

    table: Table
    owned: object  # keeps alive what the table points to


def encode(ops: Sequence[EpilogueOp]) -> CpuEpilogue:
    table = np.zeros((len(ops), FIELDS), np.int64)
    for fields, op in zip(table, ops, strict=True):
        fields[[CODE, SPREAD, INDEX]] = op.code, op.spread, address(op.index)
        constant = op.constant
        if op.operand is not None:
            fields[[ADDRESS, STRIDE, ITEM]] = matrix(op.operand)
        if op.spread is Spread.PER_COLUMN:
            fields[STRIDE] = 0
        if op.code is Code.DROPOUT:
            fields[[NUMBER, THRESHOLD]] = op.number, dropout.threshold(constant)
            constant = 1 / (1 - constant)
        fields.view(np.float64)[CONSTANT] = constant
    return CpuEpilogue((address(table), len(ops)), (table, tuple(ops)))


@inlined
def row_key(salt: int, number: int, input_row: int) -> int:
    key = np.uint64(salt) + np.uint64(number << 32 | input_row)
    key = (key ^ key >> np.uint64(30)) * MIX64[0]
    key = (key ^ key >> np.uint64(27)) * MIX64[1]
    return np.int64((key ^ key >> np.uint64(31)) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def mix32(bits: Vector) -> Vector:
    bits = (bits ^ bits >> 16) * MIX32[0]
    bits = (bits ^ bits >> 15) * MIX32[1]
    return bits ^ bits >> 16


@inlined
def _operand(zero: float, op: int, start: int, row: int, column: int, count: int) -> Vector:
    spread, index = peek(np.int64, op, SPREAD), peek(np.int64, op, INDEX)
    base, stride = peek(np.int64, op, ADDRESS), peek(np.int64, op, STRIDE)
    if spread != Spread.BATCH:
        row += start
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
    zeros = splat(zero, LANES)
    for position in range(table[1]):
        op = table[0] + position * FIELDS * 8
        code = peek(np.int64, op, CODE)
        if code <= Code.RELU_GRADIENT:
            operand = _operand(zero, op, start, row, column, count)
            if code == Code.ADD:
                value = value + operand
            elif code == Code.MULTIPLY:
                value = value * operand
            else:
                value = where_less(zeros, operand, value, zeros)
        elif code == Code.RELU:
            value = where_less(value, zeros, zeros, value)
        elif code == Code.DROPOUT:
            input_row = peek(np.int32, peek(np.int64, op, INDEX), start + row)
            key = row_key(salt, peek(np.int64, op, NUMBER), input_row)
            bits = mix32(lane_numbers() * COLUMN_STEP + (key + column * COLUMN_STEP))
            threshold = splat(peek(np.uint32, op + THRESHOLD * 8, 0), LANES)
            value = where_less(bits, threshold, zeros, value * peek(np.float64, op, CONSTANT))
        elif code == Code.SCALE:
            value = value * peek(np.float64, op, CONSTANT)
        elif code == Code.SHIFT:
            value = value + peek(np.float64, op, CONSTANT)
        elif code == Code.SIGMOID:
            value = (zeros + 1) / (exp(zero, zeros - value) + 1)
        else:
            value = (zeros + 1) / sqrt(value)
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
    slabs: tuple[int, int, int],
    rows: int,
    width: int,
    table: Table,
    salt: int,
    start: int,
) -> None:
    """`Backend.map`. `slabs` is the output's slab count, width and stride; a matrix has one."""
    zeros = splat(zero, LANES)
    slab_count, slab_width, slab_stride = slabs
    for row in range(rows):
        taken = np.int64(peek(np.int32, index, row)) if index else row
        for slab in range(slab_count):
            target = (out[0] + slab * slab_stride, out[1], out[2])
            for offset in range(0, slab_width, LANES):
                column = slab * slab_width + offset
                padded = min(LANES, slab_width - offset)
                count = max(0, min(padded, width - column))
                value = zeros if taken < 0 else read_stored(zero, source, taken, column, count)
                value = finish(zero, value, table, salt, start, row, column, count)
                if count < padded:
                    value = keep_first(value, count, zeros)
                write_stored(value, target, row, offset, padded)
