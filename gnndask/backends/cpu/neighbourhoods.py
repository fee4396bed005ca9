"""What the kernels over neighbourhoods share: listing a row's edges, and sharing out the rows.

A row's edges are taken in blocks, whatever their side, and each block is summed by itself.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gnndask.backends.cpu import sums
from gnndask.backends.cpu.aggregate import PIECES_PER_THREAD, SEGMENT, balanced_cuts
from gnndask.backends.cpu.jit import NO_MATRIX, Matrix, address, enqueue, inlined, matrix
from gnndask.backends.cpu.processor import PREFETCHES_FAR
from gnndask.backends.cpu.recording import run_kernels
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    Vector,
    join,
    keep_rolled,
    load,
    load_first,
    peek,
    poke,
    splat,
    vector_bytes,
    widen,
)
from gnndask.backends.protocol import Side

BLOCK = 64
PARTIALS_PER_THREAD, PARTIAL_BYTES = 8, 4 << 20
PREFETCH_EDGES = 64 if PREFETCHES_FAR else 32

# A listed block has these int64 for each edge: the addresses of its rows in the side's first and
# last matrix, the same for a later edge, and the address of its number in the input.
FIRST, LAST, FIRST_AHEAD, LAST_AHEAD, INPUT_ROW, FIELDS = range(6)
LISTED_BYTES = 8 * FIELDS * BLOCK

# Addresses of offsets (0 for no side), neighbours and input rows; edges; first and last matrix;
# and the addresses of the edges' weights, features and relations, or 0.
SideLists = tuple[int, int, int, int, Matrix, Matrix, tuple[int, int, int]]
NO_SIDE = (0, 0, 0, 0, NO_MATRIX, NO_MATRIX, (0, 0, 0))
Sides = tuple[SideLists, SideLists]
Own = tuple[Matrix, Matrix, Matrix]


class Piece(NamedTuple):
    """One thread's range of rows, as a kernel's first arguments. Its rows count from 0."""

    sides: Sides
    own: Own
    out: Matrix
    rows: int
    start: int  # where the piece's first row is in the partition
    partial: bool  # whether this is only some of a hub's edges


@inlined
def degree(sides: Sides, row: int) -> int:
    edges = 0
    for side in sides:
        if side[0]:
            edges += peek(np.int64, side[0], row + 1) - peek(np.int64, side[0], row)
    return edges


@inlined
def list_block(sides: Sides, row: int, done: int, listed: int, ahead: int) -> int:
    """List the row's next edges after the first `done`, and say how many there are."""
    count = 0
    for offsets, neighbours, input_rows, edges, first, last, _ in sides:
        if not offsets:
            break
        begin, end = peek(np.int64, offsets, row) + done, peek(np.int64, offsets, row + 1)
        done = max(0, begin - end)
        for edge in range(begin, min(end, begin + BLOCK - count)):
            keep_rolled()
            now = peek(np.int32, neighbours, edge)
            later = peek(np.int32, neighbours, min(edge + ahead, edges - 1))
            fields = listed + 8 * FIELDS * count
            poke(first[0] + now * first[1], fields, FIRST)
            poke(last[0] + now * last[1], fields, LAST)
            poke(first[0] + later * first[1], fields, FIRST_AHEAD)
            poke(last[0] + later * last[1], fields, LAST_AHEAD)
            poke(input_rows + 4 * now, fields, INPUT_ROW)
            count += 1
    return count


@inlined
def field(listed: int, edge: int, which: int) -> int:
    return peek(np.int64, listed, FIELDS * edge + which)


def _loader(lanes: int) -> Callable[..., Any]:
    def up_to(zero: float, at: int, count: int) -> Vector:
        zeros = splat(zero, lanes)
        return load(zeros, at) if count == lanes else load_first(zeros, at, count)

    return inlined(up_to)


# A load waits for the cache lines of all its lanes, even of those that it leaves out. So a
# neighbour's columns are read by the narrowest of these that holds them, and all of those lines
# are asked for ahead.
load16, load32, load64 = map(_loader, (16, 32, 64))


@inlined
def load48(zero: float, at: int, count: int) -> Vector:
    """Load 33 to 48 columns into 64 lanes."""
    first = load(splat(zero, 32), at)
    return join(first, widen(load16(zero, at + vector_bytes(first), count - 32), 32))


def _lists_of(side: Side) -> tuple[Any, ...]:
    """A side's `SideLists`, but for its offsets."""
    _, neighbours, weights, edges = side.edges.lists
    features, relations = map(address, side.attributes)
    matrices = matrix(side.rows[0]), matrix(side.rows[-1])
    return neighbours, address(side.input_rows), edges, *matrices, (weights, features, relations)


def _piece(
    own: Sequence[np.ndarray],
    start: int,
    listed: list[Any],
    row: int,
    rows: int,
    into: np.ndarray,
    of_hub: bool,
) -> Piece:
    matrices = [*map(matrix, own), *[NO_MATRIX] * (3 - len(own))]
    a, b, c = ((at + row * stride, stride, item) for at, stride, item in matrices)
    both = listed[0], listed[1] if len(listed) > 1 else NO_SIDE
    return Piece(both, (a, b, c), matrix(into), rows, start + row, of_hub)


def sum_in_parallel(
    pool: ThreadPool,
    run: Callable[[Piece], None],
    sides: Sequence[Side],
    own: Sequence[np.ndarray],
    out: np.ndarray,
    start: int,
) -> None:
    """Run a kernel that adds to all of `out`. The pieces' partial sums are added in order."""
    offsets = [side.edges.adjacency.offsets[start : start + len(own[0]) + 1] for side in sides]
    most = max(pool.count, min(PARTIALS_PER_THREAD * pool.count, PARTIAL_BYTES // out.nbytes))
    spans = list(pairwise(balanced_cuts(np.sum(offsets, axis=0), most)))
    partials = np.empty((len(spans), *out.shape), out.dtype)

    def run_piece(number: int) -> None:
        (first, last), into = spans[number], partials[number]
        listed = [(address(e[first:]), *_lists_of(s)) for e, s in zip(offsets, sides, strict=True)]
        sums.clear(address(into), into.nbytes)
        run(_piece(own, start, listed, first, last - first, into, False))

    run_kernels(pool, run_piece, len(spans))
    flat = partials.reshape(len(spans), -1)
    sums.sum_partials(matrix(flat), matrix(out.reshape(1, -1)), *flat.shape, True)


def add_parts(parts: np.ndarray, row: int) -> np.ndarray:
    return parts.sum(axis=0)


def run_in_parallel(
    pool: ThreadPool,
    run: Callable[[Piece], None],
    sides: Sequence[Side],
    own: Sequence[np.ndarray],
    out: np.ndarray,
    start: int,
    merge: Callable[[np.ndarray, int], np.ndarray] = add_parts,
    part_width: int | None = None,
) -> None:
    """Run a kernel over the rows of `out`.

    A hub is cut into parts, each of which is run as a row of its own. `merge` gets their results
    in float64 and the hub's row. The cuts depend on the edges alone, not on the threads.
    """
    rows = len(out)
    offsets = [side.edges.adjacency.offsets[start : start + rows + 1] for side in sides]
    lists, piece = list(map(_lists_of, sides)), partial(_piece, own, start)
    hubs = {row - start for side in sides for row in side.edges.hubs if 0 <= row - start < rows}
    pieces, merges = [], []
    for hub in sorted(hubs):
        parts = [
            (np.array([first, min(first + SEGMENT, ends[hub + 1])], np.int64), rest)
            for ends, rest in zip(offsets, lists, strict=True)
            for first in range(ends[hub], ends[hub + 1], SEGMENT)
        ]
        results = np.empty((len(parts), 1, part_width or out.shape[1]), out.dtype)
        for (ends, rest), result in zip(parts, results, strict=True):
            pieces.append(piece([(address(ends), *rest)], hub, 1, result, True))
        merges.append((hub, results[:, 0], parts))  # `parts` keeps the offsets alive

    cuts = {cut for ends in offsets for cut in balanced_cuts(ends, PIECES_PER_THREAD * pool.count)}
    for first, last in pairwise(sorted(cuts | hubs | {hub + 1 for hub in hubs})):
        if first not in hubs:
            listed = [(address(e[first:]), *rest) for e, rest in zip(offsets, lists, strict=True)]
            pieces.append(piece(listed, first, last - first, out[first:last], False))

    def merge_hubs() -> None:
        with np.errstate(all="ignore"):  # a run that diverges is stopped by its loss
            for hub, results, _ in merges:
                out[hub] = merge(results.astype(np.float64), hub)

    run_kernels(pool, lambda number: run(pieces[number]), len(pieces))
    if merges:
        enqueue(merge_hubs)
