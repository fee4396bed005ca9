"""Turns an edge list into sorted adjacency lists with no repeats and no self loops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from gnndask.errors import InputError
from gnndask.graph.graph import Adjacency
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


def merge_edges(raw: RawGraph, undirected: bool) -> MergedEdges:
    """Merge repeats by adding their weights. An undirected edge keeps its larger direction."""
    outgoing = _sum_repeats(raw)
    notes = [] if len(raw.sources) else ["There are no edges."]
    if repeats := len(raw.sources) - outgoing.nnz:
        how = "" if raw.weights is None else ", adding up their weights"
        notes.append(f"Merged {counted(repeats, 'repeated edge')}{how}.")
    loops = _take_loops(outgoing)
    if looped := np.count_nonzero(~np.isnan(loops)):
        notes.append(f"Kept {counted(int(looped), 'self loop')}, not counted among the edges.")
    if outgoing.dtype != bool and _all_ones(_decode(outgoing.data), loops):
        outgoing = outgoing.astype(bool)

    incoming = outgoing.T.tocsr()
    if _same(incoming, outgoing):
        incoming = outgoing
    elif undirected:
        stored = outgoing.nnz
        incoming = outgoing = outgoing.maximum(incoming)
        added = outgoing.nnz - stored
        note = f"Made the graph undirected: added {counted(added, 'reverse edge')}"
        if pairs := (stored - added) // 2:
            note += f", and merged {counted(pairs, 'pair')} stored in both directions"
        notes.append(note + ".")
    elif (share := _reversed_share(outgoing, incoming)) < FEW_REVERSED:
        notes.append(
            f"Few edges have a reverse ({share:.0%}), and messages go only from source to target. "
            "If the edges have no direction, pass --undirected."
        )
    return MergedEdges(outgoing, incoming, loops, tuple(notes))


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
    matrix = coo_array((np.asarray(raw.weights, np.float64), ends), shape).tocsr()
    if matrix.nnz and (largest := matrix.data.max()) > np.finfo(np.float32).max:
        raise InputError(f"{raw.origin}: an edge's weight comes to {largest:g}, past float32.")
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


def _reversed_share(outgoing: csr_array, incoming: csr_array) -> float:
    both = outgoing.astype(bool, copy=False).multiply(incoming.astype(bool, copy=False))
    return both.nnz / outgoing.nnz
