"""Turns an edge list into sorted adjacency lists with no repeats and no self loops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from gnndask.errors import InputError
from gnndask.graph.graph import Adjacency
from gnndask.graph.kinds import BothWays
from gnndask.graph.raw import RawGraph, counted
from gnndask.graph.rows import row_blocks

FEW_REVERSED = 0.5  # below this share of edges with a reverse, the user hears of --undirected


@dataclass(frozen=True, eq=False)
class MergedEdges:
    """Merged adjacency matrices in the user's numbering. Entries are True, or `_encode`'s codes."""

    outgoing: csr_array
    incoming: csr_array  # `outgoing` itself in a symmetric graph
    loops: np.ndarray
    notes: tuple[str, ...]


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


def merge_edges(raw: RawGraph, both_ways: BothWays | None) -> MergedEdges:
    """Merge repeats by adding their weights, and each edge with its reverse by `both_ways`."""
    outgoing = _sum_repeats(raw)
    loops = _take_loops(outgoing)
    if outgoing.dtype != bool and _all_ones(_decode(outgoing.data), loops):
        outgoing = outgoing.astype(bool)

    incoming, distinct = outgoing.T.tocsr(), outgoing.nnz
    with_reverse, unlike_reverse = distinct, 0
    if _same(incoming, outgoing):
        incoming = outgoing
    else:
        both = outgoing.astype(bool, copy=False).multiply(incoming.astype(bool, copy=False))
        with_reverse = both.nnz
        del both
        if outgoing.dtype != bool:
            unlike_reverse = (outgoing != incoming).nnz - 2 * (distinct - with_reverse)
    if both_ways == "sum" and with_reverse:
        incoming = outgoing = _sum_directions(outgoing, raw.origin)
    elif both_ways and incoming is not outgoing:
        incoming = outgoing = outgoing.maximum(incoming)
    looped = int(np.count_nonzero(~np.isnan(loops)))
    counts = EdgeCounts(len(raw.sources), looped, distinct, with_reverse, unlike_reverse)
    return MergedEdges(outgoing, incoming, loops, counts.notes(raw.weights is not None, both_ways))


def check_weight(largest: float, origin: str) -> None:
    if largest > np.finfo(np.float32).max:
        raise InputError(f"{origin}: an edge's weight comes to {largest:g}, past float32.")


def renumber(outgoing: csr_array, order: np.ndarray) -> csr_array:
    """The in-edges of the graph whose node i is node order[i]. Transposing sorts them."""
    new_number = np.empty(len(order), outgoing.indices.dtype)
    new_number[order] = np.arange(len(order))
    moved = outgoing[order]
    for block in row_blocks(moved.indices.shape):
        moved.indices[block] = new_number[moved.indices[block]]
    return moved.T.tocsr()


def as_adjacency(matrix: csr_array) -> Adjacency:
    weights = None if matrix.dtype == bool else _decode(matrix.data)
    neighbours = matrix.indices.astype(np.int32, copy=False)
    return Adjacency(matrix.indptr.astype(np.int64), neighbours, weights)


def _encode(weights: np.ndarray) -> np.ndarray:
    """Weights as positive integers in the same order, since SciPy would drop a weight of 0."""
    return np.abs(weights).view(np.int32) + 1


def _decode(codes: np.ndarray) -> np.ndarray:
    return (codes - 1).view(np.float32)


def _sum_repeats(raw: RawGraph) -> csr_array:
    ends = tuple(np.ascontiguousarray(end, np.int32) for end in (raw.sources, raw.targets))
    shape = (raw.nodes, raw.nodes)
    if raw.weights is None:
        return coo_array((np.ones(len(raw.sources), bool), ends), shape).tocsr()
    return _added_up(coo_array((np.asarray(raw.weights, np.float64), ends), shape), raw.origin)


def _sum_directions(outgoing: csr_array, origin: str) -> csr_array:
    edges = outgoing.tocoo()
    weights = edges.data if edges.dtype == bool else _decode(edges.data)
    ends = np.concatenate([edges.row, edges.col]), np.concatenate([edges.col, edges.row])
    return _added_up(coo_array((np.tile(weights.astype(np.float64), 2), ends), edges.shape), origin)


def _added_up(entries: coo_array, origin: str) -> csr_array:
    matrix = entries.tocsr()
    check_weight(matrix.data.max(initial=0), origin)
    matrix.data = _encode(matrix.data.astype(np.float32))
    return matrix


def _take_loops(matrix: csr_array) -> np.ndarray:
    diagonal = matrix.diagonal()
    looped = np.flatnonzero(diagonal)
    loops = np.full(len(diagonal), np.nan, np.float32)
    if len(looped):
        loops[looped] = 1 if matrix.dtype == bool else _decode(diagonal[looped])
        matrix[looped, looped] = 0
        matrix.eliminate_zeros()
    return loops


def _all_ones(weights: np.ndarray, loops: np.ndarray) -> bool:
    return bool(np.all(weights == 1) and np.all(np.isnan(loops) | (loops == 1)))


def _same(first: csr_array, second: csr_array) -> bool:
    parts = ("indptr", "indices", "data")
    return all(np.array_equal(getattr(first, part), getattr(second, part)) for part in parts)
