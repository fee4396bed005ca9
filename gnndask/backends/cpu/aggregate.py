"""Aggregation: each row's sum stays in vector registers until its epilogue has been applied."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gnndask.backends.cpu.jit import Matrix, address, inlined, kernel, matrix
from gnndask.backends.cpu.pointwise import CpuEpilogue, Table, finish, prefetch_operands
from gnndask.backends.cpu.processor import PREFETCHES_FAR, REGISTER_BYTES
from gnndask.backends.cpu.recording import run_batches, run_kernels
from gnndask.backends.cpu.rows import CACHE_LINE, prefetch_row, read_stored, write_stored
from gnndask.backends.cpu.source_blocks import FEWEST_READS, ROW_BYTES, CarriedSums, block_bounds
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    cast,
    convert,
    join,
    keep_rolled,
    load,
    multiply_add,
    peek,
    prefetch,
    rarely,
    splat,
    vector_bytes,
    widen,
)
from gnndask.graph.graph import Adjacency

# How far ahead to ask for a source row: the nearer of these. The bytes are what was best on Zen 3
# and on Zen 4, whose cache is twice the size.
PREFETCH_EDGES = 128
PREFETCH_BYTES = 1 << (15 if PREFETCHES_FAR else 13)
BLOCK_PREFETCH_BYTES = 1 << 13  # within a block of sources, which is in the last-level cache
LIST_PREFETCH_BYTES = 1024  # beyond that, for the sources' numbers
PREFETCH_ROWS = 8  # how far ahead to ask for what the epilogue reads and writes
# The edge list is cut into segments of this length. One that lies within a single row is summed
# beforehand, so that a hub is shared among the threads and its rounding stays small.
SEGMENT = 1 << 14
PIECES_PER_THREAD = 16
SMALLEST_PIECE = 4000  # edges; less is not worth handing to a thread

Lists = tuple[int, int, int, int]  # addresses of offsets, sources and weights; number of edges
# A first edge and the last + 1; how many edges to look ahead, and the furthest edge to look at
Edges = tuple[int, int, int, int]


class CpuEdges(NamedTuple):
    """An adjacency as the CPU's kernels read it, with its hubs cut into segments."""

    adjacency: Adjacency
    lists: Lists
    segment_offsets: np.ndarray
    hub_segments: np.ndarray  # the segments that lie within a single row
    hubs: list[int]  # the rows that hold them
    block_bounds: Callable[[], np.ndarray | None]  # see `source_blocks.py`


def encode(adjacency: Adjacency, source_rows: int, dtype: np.dtype) -> CpuEdges:
    offsets = np.ascontiguousarray(adjacency.offsets, np.int64)
    sources = np.ascontiguousarray(adjacency.neighbours, np.int32)
    weights = None if adjacency.weights is None else np.ascontiguousarray(adjacency.weights, dtype)
    lists = address(offsets), address(sources), address(weights), len(sources)
    bounds = np.arange(0, len(sources) + 1, SEGMENT, dtype=np.int64)
    next_rows = np.searchsorted(offsets, bounds[:-1], "right")
    hub_segments = np.flatnonzero(offsets[next_rows] >= bounds[1:])
    hubs = np.unique(next_rows[hub_segments] - 1).tolist()
    held = Adjacency(offsets, sources, weights)
    blocks = cache(partial(block_bounds, held, source_rows))
    return CpuEdges(held, lists, bounds, hub_segments, hubs, blocks)


def _row_sum(lanes: int) -> Callable[..., Any]:
    """Build the loop that sums a row's neighbours, for a constant slab width."""
    kept = 1 << lanes.bit_length() - 1  # a power of two; 48 lanes have 16 more
    has_rest = kept < lanes
    alternates = lanes <= REGISTER_BYTES  # two sums, or each addition waits for the last

    def row_sum(zero: float, like: float, slab: int, lists: Lists, edges: Edges) -> Vector:
        _, sources, weights, _ = lists
        first, last, distance, furthest = edges
        stored, stored_rest = splat(like, kept), splat(like, 16)
        row_bytes = vector_bytes(stored) * lanes // kept
        total, other, rest = splat(zero, kept), splat(zero, kept), splat(zero, 16)
        # With so few loads for a row, the loop itself would take a fifth.
        while alternates and not weights and first + 4 <= last:
            ahead = first + distance if first + distance + 3 < furthest else furthest - 3
            prefetch(sources + 4 * ahead + LIST_PREFETCH_BYTES)
            for step in range(4):
                upcoming = slab + peek(np.int32, sources, ahead + step) * row_bytes
                for line in range(0, row_bytes, CACHE_LINE):
                    prefetch(upcoming + line)
                at = slab + peek(np.int32, sources, first + step) * row_bytes
                total, other = other, total + convert(load(stored, at), zero)
                if has_rest:
                    rest = rest + convert(load(stored_rest, at + vector_bytes(stored)), zero)
            first += 4
        for edge in range(first, last):
            keep_rolled()
            ahead = edge + distance if edge + distance < furthest else furthest
            upcoming = slab + peek(np.int32, sources, ahead) * row_bytes
            for line in range(0, row_bytes, CACHE_LINE):
                prefetch(upcoming + line)
            at = slab + peek(np.int32, sources, edge) * row_bytes
            weight = peek(zero, weights, edge) if weights else cast(1, zero)
            total = multiply_add(convert(load(stored, at), zero), weight, total)
            if has_rest:
                row = load(stored_rest, at + vector_bytes(stored))
                rest = multiply_add(convert(row, zero), weight, rest)
            if alternates:
                total, other = other, total
        if alternates:
            total = total + other
        if has_rest:
            return widen(join(total, widen(rest, kept)), LANES)
        return widen(total, LANES)

    return inlined(row_sum)


_sum16, _sum32, _sum48, _sum64 = map(_row_sum, (16, 32, 48, 64))


@kernel
def aggregate_rows(
    zero: float,
    like: float,
    lists: Lists,
    ends: int,
    slab: Matrix,
    earlier: tuple[Matrix, Matrix],
    out: Matrix,
    rows: tuple[int, int],
    columns: tuple[int, int],
    table: Table,
    salt: int,
    start: int,
) -> None:
    """Write some columns (the first, and how many) for a range of the rows of `out`.

    `like` has the slab's type. A row's edges go from its offset to its entry in `ends`. `earlier`
    may hold the sums of hubs' segments, and this slab's sums over earlier blocks of sources.
    """
    (begins, sources, _, edges), (segment_sums, carried), (column, count) = lists, earlier, columns
    width, gaps = slab[1] // slab[2], ends != begins + 8
    distance = min(PREFETCH_EDGES, (BLOCK_PREFETCH_BYTES if gaps else PREFETCH_BYTES) // slab[1])
    for row in range(rows[0], rows[1]):
        first, end = peek(np.int64, begins, start + row), peek(np.int64, ends, start + row)
        prefetch_row(out, row + PREFETCH_ROWS, column, count)
        prefetch_operands(table, start + row + PREFETCH_ROWS, column, count)
        if gaps:  # the next row's edges do not follow, so their first sources are asked for here
            if carried[0] and carried[0] != out[0]:
                prefetch_row(carried, row + PREFETCH_ROWS, 0, count)
            later = start + min(row + PREFETCH_ROWS, rows[1] - 1)
            listed = peek(np.int64, begins, later)
            prefetch_row((sources, 0, 4), 0, listed, peek(np.int64, ends, later) - listed + 16)
            later = start + min(row + 1, rows[1] - 1)
            listed = peek(np.int64, begins, later)
            for edge in range(listed, min(listed + distance, peek(np.int64, ends, later))):
                prefetch_row(slab, peek(np.int32, sources, edge), 0, width)
        total = splat(zero, LANES)
        while first < end:
            last = min(end, (first | (SEGMENT - 1)) + 1)
            summed = first, last, distance, (end if gaps else edges) - 1
            if rarely(last - first == SEGMENT and segment_sums[0] != 0):
                part = read_stored(zero, segment_sums, first // SEGMENT, column, count)
            elif width == 64:
                part = _sum64(zero, like, slab[0], lists, summed)
            elif width == 48:
                part = _sum48(zero, like, slab[0], lists, summed)
            elif width == 32:
                part = _sum32(zero, like, slab[0], lists, summed)
            else:
                part = _sum16(zero, like, slab[0], lists, summed)
            total, first = total + part, last
        if carried[0]:
            total = total + read_stored(zero, carried, row, 0, count)
        total = finish(zero, total, table, salt, start, row, column, count)
        write_stored(total, out, row, column, count)


def aggregate(
    pool: ThreadPool,
    carried: CarriedSums,
    zero: np.floating,
    edges: CpuEdges,
    slabs: np.ndarray,
    out: np.ndarray,
    epilogue: CpuEpilogue,
    salt: int,
    start: int,
) -> None:
    (rows, width), slab_width = out.shape, slabs.shape[2]
    columns, like = range(0, width if rows else 0, slab_width), slabs.dtype.type(0)

    def call(each: _Pass, column: int, first: int, last: int, *_: int) -> None:
        read = zero, like, (address(each.begins), *edges.lists[1:]), address(each.ends)
        slab, earlier = matrix(slabs[column // slab_width]), tuple(map(matrix, each.earlier))
        span = (0, slab_width) if each.carries else (column, min(slab_width, width - column))
        part = matrix(each.out), (first, last), span
        aggregate_rows(*read, slab, earlier, *part, each.table, salt, each.start)

    offsets, pieces = edges.adjacency.offsets, PIECES_PER_THREAD * pool.count
    passes = []
    reads_again = offsets[start + rows] - offsets[start] >= FEWEST_READS * slabs.shape[1]
    if reads_again and (bounds := edges.block_bounds()) is not None:
        together = max(1, ROW_BYTES // slabs.strides[1])
        so_far = carried.rows(rows, slab_width, zero.dtype)
        for first, last in pairwise([*range(0, len(bounds) - 1, together), len(bounds) - 1]):
            earlier, carries = (None, so_far if first else None), last < len(bounds) - 1
            into, table = (so_far, (0, 0)) if carries else (out, epilogue.table)
            each = _Pass(bounds[first], bounds[last], earlier, into, table, start, carries)
            counts = (each.ends - each.begins)[start : start + rows]
            passes.append((each, balanced_cuts(np.append(0, counts).cumsum(), pieces)))
    if len(passes) < 2:
        own = offsets[start : start + rows + 1]
        first, last = np.searchsorted(edges.hub_segments * SEGMENT, own[[0, -1]]).tolist()
        hubs, sums = edges.hub_segments[first:last].tolist(), None
        if hubs:
            sums = np.empty((hubs[-1] + 1, width), zero.dtype)  # only the hubs' pages are touched
            cut = edges.segment_offsets
            of_hubs = _Pass(cut, cut[1:], (None, None), sums, (0, 0), 0)
            spans = [(column, hub, hub + 1) for column in columns for hub in hubs]
            run_kernels(pool, lambda span: call(of_hubs, *spans[span]), len(spans))
        whole = _Pass(offsets, offsets[1:], (sums, None), out, epilogue.table, start)
        passes = [(whole, balanced_cuts(own, pieces))]
    # Slab by slab and block by block, so that all threads keep the same rows in the shared cache.
    for column in columns:
        for each, cuts in passes:
            run_batches(pool, partial(call, each, column), cuts, rows)


class _Pass(NamedTuple):
    """One pass over rows, by the names of the arguments of `aggregate_rows`."""

    begins: np.ndarray
    ends: np.ndarray
    earlier: tuple[np.ndarray | None, np.ndarray | None]
    out: np.ndarray
    table: Table
    start: int
    carries: bool = False  # whether `out` holds one slab's sums for the next pass


def balanced_cuts(offsets: np.ndarray, pieces: int) -> list[int]:
    """Cut rows into runs, none of which has too many edges or too many rows."""
    rows = len(offsets) - 1
    pieces = min(pieces, 1 + int(offsets[-1] - offsets[0] + 4 * rows) // SMALLEST_PIECE)
    # Whole numbers, or the search would copy the offsets to floats.
    shares = np.linspace(offsets[0], offsets[-1], pieces + 1, dtype=offsets.dtype)
    by_edges = np.searchsorted(offsets, shares[1:-1])
    by_rows = [rows * piece // pieces for piece in range(pieces + 1)]
    return sorted({*by_edges.tolist(), *by_rows})
