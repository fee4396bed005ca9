"""Transposing a block of a matrix, by squares that fit the registers."""

from typing import Any

from llvmlite import ir
from numba import types

from gnndask.backends.cpu.jit import Matrix, subroutine
from gnndask.backends.cpu.vector import I32, intrinsic, keep_apart, keep_rolled, peek, poke

SQUARE = 8


@intrinsic
def _transpose_square(
    _: Any, zero: Any, source: Any, source_stride: Any, target: Any, target_stride: Any, add: Any
) -> Any:
    """Rows i and i + 4 are loaded side by side, so that no shuffle crosses a register's halves."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        def pointer(base: Any, stride: Any, row: int, lanes: int, part: int = 0) -> Any:
            at = builder.add(base, builder.mul(stride, stride.type(row)))
            first = builder.inttoptr(at, ir.VectorType(args[0].type, lanes).as_pointer())
            return builder.gep(first, [I32(part)])

        def shuffle(pair: Any, *picks: int) -> Any:
            lanes = [pick + half for half in (0, 4) for pick in picks]
            return builder.shuffle_vector(*pair, ir.VectorType(I32, SQUARE)(lanes))

        def side_by_side(row: int, part: int) -> Any:
            halves = (pointer(args[1], args[2], row + down, 4, part) for down in (0, 4))
            both = ir.VectorType(I32, SQUARE)(list(range(SQUARE)))
            return builder.shuffle_vector(*(builder.load(at, align=4) for at in halves), both)

        columns = []
        for part in range(2):
            a, b, c, d = (side_by_side(row, part) for row in range(4))
            for zipped in ((0, 8, 1, 9), (2, 10, 3, 11)):
                pairs = shuffle((a, b), *zipped), shuffle((c, d), *zipped)
                columns += [shuffle(pairs, 0, 1, 8, 9), shuffle(pairs, 2, 3, 10, 11)]
        with builder.if_else(args[5]) as branches:
            for adds, branch in zip((True, False), branches, strict=True):
                with branch:
                    for row, value in enumerate(columns):
                        at = pointer(args[3], args[4], row, SQUARE)
                        total = builder.fadd(value, builder.load(at, align=4)) if adds else value
                        builder.store(total, at, align=4)

    return types.void(zero, *[types.int64] * 4, types.boolean), emit


@subroutine
def transpose(
    zero: float, source: Matrix, target: Matrix, rows: int, width: int, add: bool
) -> None:
    """target = sourceᵀ or, with `add`, +=. The source is `rows` × `width`."""
    keep_apart()
    item = source[2]
    for row in range(0, rows, SQUARE):
        for column in range(0, width, SQUARE):
            here = source[0] + row * source[1] + column * item
            there = target[0] + column * target[1] + row * item
            if row + SQUARE <= rows and column + SQUARE <= width:
                _transpose_square(zero, here, source[1], there, target[1], add)
                continue
            for down in range(min(SQUARE, rows - row)):
                for across in range(min(SQUARE, width - column)):
                    keep_rolled()
                    value, at = (
                        peek(zero, here + down * source[1], across),
                        there + across * target[1],
                    )
                    poke(value + peek(zero, at, down) if add else value, at, down)
