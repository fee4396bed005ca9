"""Turns an edge list into sorted adjacency lists with no repeats and no self loops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import coo_array, csr_array

from gnndask.errors import InputError
from gnndask.graph.graph import Adjacency
from gnndask.graph.kinds import BothWays
from gnndask.graph.order import sample_edges
from gnndask.graph.raw import RawGraph, counted
from gnndask.graph.rows import row_blocks

FEW_REVERSED = 0.5  # below this share of edges with a reverse, the user hears of --undirected


class MergedEdges(Protocol):
    """A raw graph's edges, merged. Arrays are by the user's rows."""

    loops: np.ndarray  # as in `Graph`
    in_degrees: np.ndarray
    out_degrees: np.ndarray
    symmetric: bool
    notes: tuple[str, ...]

    def sample(self) -> csr_array:
        """The graph that the node order is chosen from."""

    def renumbered(self, order: np.ndarray) -> tuple[Adjacency, Adjacency]:
        """The in-edges and out-edges of the graph whose node i is row order[i]. Call it last."""


@dataclass(frozen=True)
class EdgeCounts:
    """What merging found. All but the first two count distinct edges that are no self loops."""

    listed: int  # by the input
    loops: int
    distinct: int
    with_reverse: int
    unlike_reverse: int  # whose reverse has another weight

    @property
    def symmetric(self) -> bool:
        return self.with_reverse == self.distinct and not self.unlike_reverse

    def notes(self, weighted: bool, both_ways: BothWays | None) -> tuple[str, ...]:
        notes = [] if self.listed else ["There are no edges."]
        if repeats := self.listed - self.loops - self.distinct:
            how = ", adding up their weights" if weighted else ""
            notes.append(f"Merged {counted(repeats, 'repeated edge')}{how}.")
        if self.loops:
            notes.append(f"Kept {counted(self.loops, 'self loop')}, not counted among the edges.")
        if both_ways == "sum" or (both_ways and not self.symmetric):
            added = self.distinct - self.with_reverse
            note = f"Made the graph undirected: added {counted(added, 'reverse edge')}"
            if pairs := self.with_reverse // 2:
                note += f", and merged {counted(pairs, 'pair')} stored in both directions"
                note += ", adding up their weights" * (both_ways == "sum")
            notes.append(note + ".")
            if both_ways == "max" and self.unlike_reverse:
                notes.append(
                    f"Kept the larger of two weights in {counted(self.unlike_reverse // 2, 'pair')}"
                    ". To add them up, pass prepare --undirected-weights sum."
                )
        elif self.with_reverse < FEW_REVERSED * self.distinct:
            notes.append(
                f"Few edges have a reverse ({self.with_reverse / self.distinct:.0%}), and messages "
                "go only from source to target. If the edges have no direction, pass --undirected."
            )
        return tuple(notes)


class EdgesInMemory:
    """`MergedEdges` as SciPy matrices. Each copy is let go once it has served."""

    def __init__(self, raw: RawGraph, both_ways: BothWays | None) -> None:
        """Merge repeats by adding their weights, and each edge with its reverse by `both_ways`."""
        shape = raw.nodes, raw.nodes
        outgoing = sum_repeats(raw.sources, raw.targets, raw.weights, shape, raw.origin)
        self.loops = take_loops(outgoing, 0)
        if has_only_ones(outgoing, self.loops):
            outgoing = outgoing.astype(bool, copy=False)
        outgoing, incoming, found = join_directions(outgoing, None, both_ways, raw.origin)
        self._sides = [outgoing, incoming]
        self.in_degrees, self.out_degrees = np.diff(incoming.indptr), np.diff(outgoing.indptr)
        self.symmetric = incoming is outgoing
        counts = EdgeCounts(raw.edges, int(np.count_nonzero(~np.isnan(self.loops))), *found)
        self.notes = counts.notes(raw.weights is not None, both_ways)

    def sample(self) -> csr_array:
        return sample_edges(self._sides.pop(), self._sides[0])

    def renumbered(self, order: np.ndarray) -> tuple[Adjacency, Adjacency]:
        del self._sides[1:]
        matrix = _renumber(self._sides.pop(), order)
        incoming = _as_adjacency(matrix)
        return incoming, incoming if self.symmetric else _as_adjacency(matrix.T.tocsr())


def sum_repeats(
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray | None,
    shape: tuple[int, int],
    origin: str,
) -> csr_array:
    """The edges as a matrix whose entries are True, or for weights `_encode`'s codes."""
    ends = tuple(np.ascontiguousarray(end, np.int32) for end in (rows, columns))
    if weights is None:
        return coo_array((np.ones(len(rows), bool), ends), shape).tocsr()
    matrix = coo_array((np.asarray(weights, np.float64), ends), shape).tocsr()
    if (largest := matrix.data.max(initial=0)) > np.finfo(np.float32).max:
        raise InputError(f"{origin}: an edge's weight comes to {largest:g}, past float32.")
    matrix.data = _encode(matrix.data.astype(np.float32))
    return matrix


def take_loops(matrix: csr_array, first: int) -> np.ndarray:
    """Remove the self loops from the rows of the nodes from `first` on, and give their weights."""
    diagonal = matrix.diagonal(first)
    looped = np.flatnonzero(diagonal)
    loops = np.full(len(diagonal), np.nan, np.float32)
    if len(looped):
        loops[looped] = 1 if matrix.dtype == bool else _decode(diagonal[looped])
        matrix[looped, first + looped] = 0
        matrix.eliminate_zeros()
    return loops


def has_only_ones(matrix: csr_array, loops: np.ndarray) -> bool:
    if matrix.dtype == bool:
        return True
    return bool(np.all(weights_of(matrix) == 1) and np.all(np.isnan(loops) | (loops == 1)))


def weights_of(matrix: csr_array) -> np.ndarray:
    return np.ones(matrix.nnz, np.float32) if matrix.dtype == bool else _decode(matrix.data)


def join_directions(
    outgoing: csr_array, incoming: csr_array | None, both_ways: BothWays | None, origin: str
) -> tuple[csr_array, csr_array, tuple[int, int, int]]:
    """Some nodes' out-edges and in-edges after `both_ways`, with the last three of `EdgeCounts`.

    The two are one object where they are the same. For all the nodes, `incoming` may be None.
    """
    incoming = outgoing.T.tocsr() if incoming is None else incoming
    distinct = outgoing.nnz
    with_reverse, unlike_reverse = distinct, 0
    if _same(incoming, outgoing):
        incoming = outgoing
    else:
        both = outgoing.astype(bool, copy=False).multiply(incoming.astype(bool, copy=False))
        with_reverse = both.nnz
        del both
        if outgoing.dtype != bool:
            one_way = distinct + incoming.nnz - 2 * with_reverse
            unlike_reverse = (outgoing != incoming).nnz - one_way
    if both_ways == "sum" and with_reverse:
        sides = [(*side.tocoo().coords, weights_of(side)) for side in (outgoing, incoming)]
        rows, columns, weights = map(np.concatenate, zip(*sides, strict=True))
        incoming = outgoing = sum_repeats(rows, columns, weights, outgoing.shape, origin)
    elif both_ways and incoming is not outgoing:
        incoming = outgoing = outgoing.maximum(incoming)
    return outgoing, incoming, (distinct, with_reverse, unlike_reverse)


def _renumber(outgoing: csr_array, order: np.ndarray) -> csr_array:
    """The in-edges of the graph whose node i is node order[i]. Transposing sorts them."""
    new_number = np.empty(len(order), outgoing.indices.dtype)
    new_number[order] = np.arange(len(order))
    moved = outgoing[order]
    del outgoing
    for block in row_blocks(moved.indices.shape):
        moved.indices[block] = new_number[moved.indices[block]]
    return moved.T.tocsr()


def _as_adjacency(matrix: csr_array) -> Adjacency:
    weights = None if matrix.dtype == bool else _decode(matrix.data)
    neighbours = matrix.indices.astype(np.int32, copy=False)
    return Adjacency(matrix.indptr.astype(np.int64), neighbours, weights)


def _encode(weights: np.ndarray) -> np.ndarray:
    """Weights as positive integers in the same order, since SciPy would drop a weight of 0."""
    return np.abs(weights).view(np.int32) + 1


def _decode(codes: np.ndarray) -> np.ndarray:
    return (codes - 1).view(np.float32)


def _same(first: csr_array, second: csr_array) -> bool:
    parts = ("indptr", "indices", "data")
    return all(np.array_equal(getattr(first, part), getattr(second, part)) for part in parts)
