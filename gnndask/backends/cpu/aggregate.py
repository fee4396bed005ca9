"""Aggregation: each row's sum stays in vector registers until its epilogue has been applied."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba.core.codegen import get_host_cpu_features

from gnndask.backends.cpu.jit import NO_MATRIX, Matrix, address, inlined, kernel, matrix
from gnndask.backends.cpu.pointwise import Table, finish, prefetch_operands
from gnndask.backends.cpu.rows import CACHE_LINE, prefetch_row, read, write_stored
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    cast,
    convert,
    keep_rolled,
    load,
    multiply_add,
    peek,
    prefetch,
    prefetch_once,
    splat,
    vector_bytes,
    widen,
)
from gnndask.graph.graph import Adjacency

# How far ahead to ask for a source row: the nearer of these. The bytes are tuned on Zen 4 for
# processors with AVX-512, and on Zen 3 for those without.
PREFETCH_EDGES = 128
PREFETCH_BYTES = 1 << (15 if "+avx512f" in get_host_cpu_features() else 13)
PREFETCH_ROWS = 8  # how far ahead to ask for what the epilogue reads and writes
LIST_PREFETCH_BYTES = 1024
# The edge list is cut into segments of this length. One that lies within a single row is summed
# beforehand, so that a hub is shared among the threads and its rounding stays small.
SEGMENT = 1 << 14
PIECES_PER_THREAD = 16
SMALLEST_PIECE = 50_000  # edges; less is not worth waking a thread for

Lists = tuple[int, int, int, int]  # addresses of offsets, sources and weights; number of edges


class CpuEdges(NamedTuple):
    """An adjacency as the CPU's kernels read it, with its hubs cut into segments."""

    adjacency: Adjacency
    lists: Lists
    segment_offsets: np.ndarray
    hub_segments: np.ndarray  # the segments that lie within a single row
    hubs: list[int]  # the rows that hold them


def encode(adjacency: Adjacency, dtype: np.dtype) -> CpuEdges:
    offsets = np.ascontiguousarray(adjacency.offsets, np.int64)
    sources = np.ascontiguousarray(adjacency.neighbours, np.int32)
    weights = None if adjacency.weights is None else np.ascontiguousarray(adjacency.weights, dtype)
    lists = address(offsets), address(sources), address(weights), len(sources)
    bounds = np.arange(0, len(sources) + 1, SEGMENT, dtype=np.int64)
    next_rows = np.searchsorted(offsets, bounds[:-1], "right")
    hub_segments = np.flatnonzero(offsets[next_rows] >= bounds[1:])
    hubs = np.unique(next_rows[hub_segments] - 1).tolist()
    return CpuEdges(Adjacency(offsets, sources, weights), lists, bounds, hub_segments, hubs)


def _row_sum(lanes: int, bfloat16: bool) -> Callable[..., Any]:
    """Build the loop that sums a row's neighbours, for a constant slab width and type."""
    kept = 1 << (lanes - 1).bit_length()
    distance = min(PREFETCH_EDGES, PREFETCH_BYTES // (lanes * (2 if bfloat16 else 4)))

    @inlined
    def source_row(zero: float, slab: int, sources: int, ahead: int, edge: int) -> Vector:
        stored = splat(np.uint16(0), lanes) if bfloat16 else splat(zero, lanes)
        row_bytes = vector_bytes(stored)
        upcoming = slab + peek(np.int32, ahead, edge) * row_bytes
        for line in range(0, row_bytes, CACHE_LINE):
            prefetch(upcoming + line)
        row = load(stored, slab + peek(np.int32, sources, edge) * row_bytes)
        return convert(widen(row, kept), zero)

    def row_sum(zero: float, slab: int, lists: Lists, first: int, last: int) -> Vector:
        _, sources, weights, edges = lists
        total = other = splat(zero, kept)
        # The last few edges look nowhere ahead, so as not to read past the list.
        ahead = sources + (4 * distance if last + distance <= edges else 0)
        # Two sums, four edges at a time, so that no addition waits for the one before.
        while first + 4 <= last and not weights:
            prefetch_once(ahead + 4 * first + LIST_PREFETCH_BYTES)
            total = total + source_row(zero, slab, sources, ahead, first)
            other = other + source_row(zero, slab, sources, ahead, first + 1)
            total = total + source_row(zero, slab, sources, ahead, first + 2)
            other = other + source_row(zero, slab, sources, ahead, first + 3)
            first += 4
        for edge in range(first, last):
            keep_rolled()
            weight = peek(zero, weights, edge) if weights else cast(1, zero)
            row = source_row(zero, slab, sources, ahead, edge)
            total, other = other, multiply_add(row, weight, total)
        return widen(total + other, LANES)

    return inlined(row_sum)


def _slab_sum(bfloat16: bool) -> Callable[..., Any]:
    sum16, sum32, sum48, sum64 = (_row_sum(lanes, bfloat16) for lanes in (16, 32, 48, 64))

    def slab_sum(zero: float, slab: int, width: int, lists: Lists, first: int, last: int) -> Vector:
        if width == 64:
            return sum64(zero, slab, lists, first, last)
        if width == 48:
            return sum48(zero, slab, lists, first, last)
        if width == 32:
            return sum32(zero, slab, lists, first, last)
        return sum16(zero, slab, lists, first, last)

    return inlined(slab_sum)


sum_floats, sum_bfloat16 = _slab_sum(False), _slab_sum(True)


@kernel
def aggregate_rows(
    zero: float,
    lists: Lists,
    slab: Matrix,
    segment_sums: Matrix,
    out: Matrix,
    rows: tuple[int, int],
    column: int,
    count: int,
    table: Table,
    salt: int,
    start: int,
) -> None:
    """Write `count` columns from `column` on, for a range of the rows of `out`."""
    width = slab[1] // slab[2]
    for row in range(rows[0], rows[1]):
        first = peek(np.int64, lists[0], start + row)
        end = peek(np.int64, lists[0], start + row + 1)
        prefetch_row(out, row + PREFETCH_ROWS, column, count)
        prefetch_operands(table, start + row + PREFETCH_ROWS, column, count)
        total = splat(zero, LANES)
        while first < end:
            last = min(end, (first | (SEGMENT - 1)) + 1)
            if last - first == SEGMENT and segment_sums[0]:
                total = total + read(zero, segment_sums, first // SEGMENT, column, count)
            elif slab[2] == 2:
                total = total + sum_bfloat16(zero, slab[0], width, lists, first, last)
            else:
                total = total + sum_floats(zero, slab[0], width, lists, first, last)
            first = last
        total = finish(zero, total, table, salt, start, row, column, count)
        write_stored(total, out, row, column, count)


def aggregate(
    pool: ThreadPool,
    zero: np.floating,
    edges: CpuEdges,
    slabs: np.ndarray,
    out: np.ndarray,
    table: Table,
    salt: int,
    start: int,
) -> None:
    rows, width = out.shape
    slab_width = slabs.shape[2]

    def run_in_parallel(
        lists: Lists, sums: Matrix, target: Matrix, spans: list[Any], table: Table, start: int
    ) -> None:
        # Slab by slab, so that all threads keep the same slab in the shared cache.
        sources = [matrix(slab) for slab in slabs[: -(-width // slab_width)]]

        def run(piece: int, _: int) -> None:
            slab, span = divmod(piece, len(spans))
            column = slab * slab_width
            count = min(slab_width, width - column)
            aggregate_rows(
                zero,
                lists,
                sources[slab],
                sums,
                target,
                spans[span],
                column,
                count,
                table,
                salt,
                start,
            )

        pool.run(run, len(sources) * len(spans))

    offsets = edges.adjacency.offsets[start : start + rows + 1]
    first, last = np.searchsorted(edges.hub_segments * SEGMENT, offsets[[0, -1]])
    hubs = edges.hub_segments[first:last].tolist()
    segment_sums = NO_MATRIX
    if hubs:
        sums = np.empty((hubs[-1] + 1, width), zero.dtype)  # only the hubs' pages are touched
        segment_sums = matrix(sums)
        segments = (address(edges.segment_offsets), *edges.lists[1:])
        each = [(hub, hub + 1) for hub in hubs]
        run_in_parallel(segments, NO_MATRIX, segment_sums, each, (0, 0), 0)
    spans = list(pairwise(balanced_cuts(offsets, PIECES_PER_THREAD * pool.count)))
    run_in_parallel(edges.lists, segment_sums, matrix(out), spans, table, start)


def balanced_cuts(offsets: np.ndarray, pieces: int) -> list[int]:
    """Cut rows into runs, none of which has too many edges or too many rows."""
    rows = len(offsets) - 1
    pieces = min(pieces, 1 + int(offsets[-1] - offsets[0] + 4 * rows) // SMALLEST_PIECE)
    # Whole numbers, or the search would copy the offsets to floats.
    shares = np.linspace(offsets[0], offsets[-1], pieces + 1, dtype=offsets.dtype)
    by_edges = np.searchsorted(offsets, shares[1:-1])
    by_rows = [rows * piece // pieces for piece in range(pieces + 1)]
    return sorted({*by_edges.tolist(), *by_rows})
