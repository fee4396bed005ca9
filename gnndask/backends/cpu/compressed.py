"""Rows as bit masks and their non-zeros: the kernels of `Compressor` in `backends/protocol.py`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gnndask.backends.cpu.aggregate import (
    PIECES_PER_THREAD,
    SEGMENT,
    CpuEdges,
    Lists,
    balanced_cuts,
)
from gnndask.backends.cpu.jit import Matrix, address, compiled, inlined, kernel, matrix
from gnndask.backends.cpu.pointwise import CpuEpilogue, Table, finish, prefetch_operands
from gnndask.backends.cpu.processor import FEATURES
from gnndask.backends.cpu.recording import run_batches
from gnndask.backends.cpu.rows import CACHE_LINE, prefetch_row, read_stored, write_stored
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    I32,
    LANES,
    Vector,
    cast,
    count_bits,
    intrinsic,
    keep_rolled,
    load,
    lowest_bit,
    multiply_add,
    nonzero_lanes,
    peek,
    poke,
    prefetch,
    scratch,
    splat,
    store,
    vector_bytes,
)
from gnndask.backends.protocol import Compressed

AHEAD = 16  # edges or rows; how far ahead to ask for what will be read
SMALLEST_PIECE = 4096  # rows

HAS_AVX2 = "+avx2" in FEATURES

Slabs = tuple[Matrix, int, int]  # the first slab, bytes from slab to slab, and columns in each
Packed = tuple[int, int, int, int, int]  # addresses of values, masks, starts, values' end; slabs


# For each byte of a mask, the lane that each of eight lanes comes from; −1 stands for a zero.
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
EXPANDING = np.where(_BITS, _BITS.cumsum(axis=1) - 1, -1).astype(np.int8)
COMPRESSING = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.int8)
EIGHT_FLOATS, EIGHT_INDICES = ir.VectorType(ir.FloatType(), 8), ir.VectorType(I32, 8)


def _eights(context: Any, builder: Any, table: np.ndarray, mask: Any, at: Any) -> Iterator[Any]:
    """For each eight lanes: their row of the table, and a pointer to their first non-zero."""
    rows = context.insert_const_bytes(builder.module, table.tobytes())
    rows = builder.bitcast(rows, ir.VectorType(ir.IntType(8), 8).as_pointer())
    for first in range(0, LANES, 8):
        bits = builder.and_(builder.lshr(mask, mask.type(first)), mask.type(255))
        row = builder.sext(builder.load(builder.gep(rows, [bits]), align=1), EIGHT_INDICES)
        yield row, builder.inttoptr(at, EIGHT_FLOATS.as_pointer())
        at = builder.add(at, builder.mul(builder.ctpop(bits), mask.type(4)))


def _permute(builder: Any, values: Any, lanes: Any) -> Any:
    signature = ir.FunctionType(EIGHT_FLOATS, [EIGHT_FLOATS, EIGHT_INDICES])
    permute = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.permps")
    return builder.call(permute, [values, lanes])


def _lanes(first: int, count: int) -> Any:
    return ir.VectorType(I32, count)(list(range(first, first + count)))


@intrinsic
def _expand_by_table(_: Any, zeros: Any, mask: Any, at: Any) -> Any:
    """For float32 alone. It reads up to eight numbers too many."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if args[0].type.element != EIGHT_FLOATS.element:
            return args[0]
        parts = [
            builder.select(
                builder.icmp_signed("<", lanes, EIGHT_INDICES(None)),
                EIGHT_FLOATS(None),
                _permute(builder, builder.load(pointer, align=4), lanes),
            )
            for lanes, pointer in _eights(context, builder, EXPANDING, *args[1:])
        ]
        while len(parts) > 1:
            both, pairs = (
                _lanes(0, 2 * parts[0].type.count),
                zip(parts[::2], parts[1::2], strict=True),
            )
            parts = [builder.shuffle_vector(low, high, both) for low, high in pairs]
        return parts[0]

    return zeros(zeros, types.int64, types.int64), emit


@intrinsic
def _compress_by_table(_: Any, value: Any, mask: Any, at: Any) -> Any:
    """For float32 alone. It writes up to eight numbers too many."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        if args[0].type.element != EIGHT_FLOATS.element:
            return
        for number, (lanes, pointer) in enumerate(
            _eights(context, builder, COMPRESSING, *args[1:])
        ):
            part = builder.shuffle_vector(args[0], args[0], _lanes(8 * number, 8))
            builder.store(_permute(builder, part, lanes), pointer, align=4)

    return types.void(value, types.int64, types.int64), emit


@inlined
def _has_table(zero: float, at: int, end: int) -> bool:
    """Whether the tables serve this type, and their eight numbers too many lie before `end`."""
    return vector_bytes(splat(zero, 1)) == 4 and at + 4 * (LANES + 8) <= end


@inlined
def expand(zero: float, mask: int, at: int, end: int) -> Vector:
    """Load consecutive numbers into the lanes that a mask names. The other lanes are zero."""
    zeros = splat(zero, LANES)
    if HAS_AVX2 and _has_table(zero, at, end):
        return _expand_by_table(zeros, mask, at)
    lanes = scratch(8 * 64)
    store(zeros, lanes)
    for position in range(count_bits(mask)):
        keep_rolled()
        poke(peek(zero, at, position), lanes, lowest_bit(mask))
        mask &= mask - 1
    return load(zeros, lanes)


@inlined
def compress(zero: float, value: Vector, mask: int, at: int, end: int) -> None:
    """Store the lanes that a mask names, one after the other. It may spoil the rest up to `end`."""
    if HAS_AVX2 and _has_table(zero, at, end):
        _compress_by_table(value, mask, at)
        return
    lanes = scratch(8 * 64)
    store(value, lanes)
    for position in range(count_bits(mask)):
        keep_rolled()
        poke(peek(zero, lanes, lowest_bit(mask)), at, position)
        mask &= mask - 1


@inlined
def _slab(slabs: Slabs, number: int) -> Matrix:
    first, stride, _ = slabs
    return first[0] + number * stride, first[1], first[2]


@inlined
def _slab_row(zero: float, slabs: Slabs, slab: int, row: int, soon: int, later: int) -> Vector:
    prefetch_row(_slab(slabs, slab), later, 0, slabs[2])
    return read_stored(zero, _slab(slabs, slab), row, 0, slabs[2])


@inlined
def _packed_row(zero: float, packed: Packed, slab: int, row: int, soon: int, later: int) -> Vector:
    values, masks, starts, end, slabs = packed
    size = vector_bytes(splat(zero, 1))
    prefetch(masks + 8 * (later * slabs + slab))
    prefetch(starts + 8 * (later * slabs + slab))
    upcoming = values + size * peek(np.int64, starts, soon * slabs + slab)
    prefetch(upcoming)
    prefetch(upcoming + CACHE_LINE)
    at = row * slabs + slab
    return expand(zero, peek(np.int64, masks, at), values + size * peek(np.int64, starts, at), end)


def _edge_sum(read_row: Callable[..., Any]) -> Callable[..., Any]:
    """Build the weighted sum of one slab over a row's edges, whose sources `read_row` loads."""

    def edge_sum(zero: float, lists: Lists, rows: Any, slab: int, row: int) -> Vector:
        offsets, sources, weights, edges = lists
        first, end = peek(np.int64, offsets, row), peek(np.int64, offsets, row + 1)
        total = splat(zero, LANES)
        while first < end:  # in segments, so that a hub's rounding stays small
            part, last = splat(zero, LANES), min(end, first + SEGMENT)
            for edge in range(first, last):
                keep_rolled()
                soon = peek(np.int32, sources, min(edge + AHEAD, edges - 1))
                later = peek(np.int32, sources, min(edge + 2 * AHEAD, edges - 1))
                value = read_row(zero, rows, slab, peek(np.int32, sources, edge), soon, later)
                weight = peek(zero, weights, edge) if weights else cast(1, zero)
                part = multiply_add(value, weight, part)
            total, first = total + part, last
        return total

    return inlined(edge_sum)


sum_of_slabs, sum_of_packed = _edge_sum(_slab_row), _edge_sum(_packed_row)


@kernel
def mask_rows(zero: float, slabs: Slabs, count: int, masks: int, rows: tuple[int, int]) -> None:
    for slab in range(count):
        for row in range(rows[0], rows[1]):
            value = read_stored(zero, _slab(slabs, slab), row, 0, slabs[2])
            poke(nonzero_lanes(value), masks, row * count + slab)


@compiled
def count_before(masks: int, starts: int, count: int, first: int) -> int:
    for at in range(count):
        poke(first, starts, at)
        first += count_bits(peek(np.int64, masks, at))
    return first


@kernel
def compress_rows(
    zero: float, lists: Lists, slabs: Slabs, packed: Packed, rows: tuple[int, int]
) -> None:
    values, masks, starts, _, count = packed
    size = vector_bytes(splat(zero, 1))
    end = values + size * peek(np.int64, starts, rows[1] * count - 1)  # or another thread's begin
    for row in range(rows[0], rows[1]):
        for slab in range(count):
            at = row * count + slab
            total = sum_of_slabs(zero, lists, slabs, slab, row)
            place = values + size * peek(np.int64, starts, at)
            compress(zero, total, peek(np.int64, masks, at), place, end)


@kernel
def aggregate_packed_rows(
    zero: float,
    lists: Lists,
    packed: Packed,
    out: Matrix,
    rows: tuple[int, int],
    widths: tuple[int, int],
    table: Table,
    salt: int,
    start: int,
) -> None:
    """`widths` are those of `out` and of a slab."""
    for row in range(rows[0], rows[1]):
        for slab, column in enumerate(range(0, widths[0], widths[1])):
            count = min(widths[1], widths[0] - column)
            prefetch_row(out, row + 2, column, count)
            prefetch_operands(table, start + row + 2, column, count)
            total = sum_of_packed(zero, lists, packed, slab, start + row)
            total = finish(zero, total, table, salt, start, row, column, count)
            write_stored(total, out, row, column, count)


class CpuCompressor:
    """The methods of `Compressor`, for `CpuBackend` to inherit."""

    _pool: ThreadPool
    _zero: Any
    _salt: int

    def find_masks(self, slabs: np.ndarray, masks: np.ndarray) -> None:
        given = self._zero, _slabs(slabs), len(slabs), address(masks)
        cuts = [*range(0, len(masks), SMALLEST_PIECE), len(masks)]
        self._share(lambda *rows: mask_rows(*given, rows), cuts)

    def locate(self, masks: np.ndarray, starts: np.ndarray, first: int) -> int:
        return count_before(address(masks), address(starts), masks.size, first)

    def compress(
        self, edges: CpuEdges, slabs: np.ndarray, out: Compressed, start: int, stop: int
    ) -> None:
        given = self._zero, edges.lists, _slabs(slabs), _packed(out)
        cuts = [start + cut for cut in self._cuts(edges, start, stop)]
        self._share(lambda *rows: compress_rows(*given, rows), cuts)

    def aggregate_compressed(
        self, edges: CpuEdges, rows: Compressed, out: np.ndarray, epilogue: CpuEpilogue, start: int
    ) -> None:
        first = self._zero, edges.lists, _packed(rows), matrix(out)
        last = (out.shape[1], rows.slab_width), epilogue.table, self._salt, start
        cuts = self._cuts(edges, start, start + len(out))
        self._share(lambda *rows: aggregate_packed_rows(*first, rows, *last), cuts)

    def _cuts(self, edges: CpuEdges, start: int, stop: int) -> list[int]:
        offsets = edges.adjacency.offsets[start : stop + 1]
        return balanced_cuts(offsets, PIECES_PER_THREAD * self._pool.count)

    def _share(self, run: Callable[[int, int], None], cuts: list[int]) -> None:
        if cuts[0] < cuts[-1]:
            run_batches(self._pool, lambda first, last, *_: run(first, last), cuts, cuts[-1])


def _slabs(slabs: np.ndarray) -> Slabs:
    return matrix(slabs), slabs.strides[0], slabs.shape[2]


def _packed(rows: Compressed) -> Packed:
    values, masks, starts = map(address, rows[:3])
    return values, masks, starts, values + rows.values.nbytes, rows.masks.shape[1]
