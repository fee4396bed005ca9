"""The edges that one aggregation reads on one worker: its local edges, and those that are cut."""

from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Adjacency
from gnndask.graph.kinds import EdgeView
from gnndask.graph.multigraph import owners_of
from gnndask.graph.shard import EdgeBlock
from gnndask.graph.views import AttributedEdges, lists_of, loop_weights

LEFT_OUT, REMOTE = -1, -2


@dataclass(frozen=True)
class EdgeSet:
    """Which edges an aggregation reads, in which direction, and between which nodes."""

    view: EdgeView
    transposed: bool
    source_hops: int | None  # only nodes this near to a training node; see `reach.py`
    target_hops: int | None
    group: int = 1  # so many consecutive workers share their edges, and divide the columns

    def reversed(self) -> "EdgeSet":
        """The same edges, from their targets to their sources."""
        return replace(
            self,
            transposed=not self.transposed,
            source_hops=self.target_hops,
            target_hops=self.source_hops,
        )


def distances(hops: np.ndarray, scored: bool) -> np.ndarray:
    """Each node's hops to a scored or to a training node; see `reach.py`."""
    return ~(hops >> 8).astype(np.uint8) if scored else hops.astype(np.uint8, copy=False)


def within(hops: np.ndarray, limit: int | None) -> np.ndarray:
    if limit is None:
        return np.ones(len(hops), bool)
    return distances(hops, limit < 0) <= max(limit, ~limit)


def check_neighbours(neighbours: np.ndarray, nodes: int) -> None:
    """Refuse node numbers out of range: a store can be damaged, and kernels check no bounds."""
    if len(neighbours) and neighbours.view(np.uint32).max() >= nodes:
        raise InputError(
            "The store is damaged: an edge names a node that it lacks. Prepare it again."
        )


def select_edges(
    block: EdgeBlock, edge_set: EdgeSet, hops: np.ndarray
) -> tuple[Adjacency, Adjacency]:
    """The local and the cut edges into a block's targets. `hops` covers the whole graph.

    Local edges number the block's sources in order. Cut edges keep the graph's numbers.
    """
    start, own = block.start, slice(block.start, block.stop)
    pulled = lists_of(block, edge_set.view, edge_set.transposed)
    is_source = within(hops, edge_set.source_hops)
    sources = np.flatnonzero(is_source[own])
    targets = np.flatnonzero(within(hops[own], edge_set.target_hops))

    indices = np.where(is_source, np.int32(REMOTE), np.int32(LEFT_OUT))
    indices[start + sources] = np.arange(len(sources))
    if isinstance(pulled, AttributedEdges):
        return _select_attributed(pulled, targets, indices)
    loops = np.where(is_source[own], loop_weights(block, edge_set.view), np.float32("nan"))
    offsets = np.zeros((2, len(targets) + 1), np.int64)
    lists = read_only(pulled.offsets), read_only(pulled.neighbours)
    _count(*lists, targets, indices, loops, offsets)

    weighted = pulled.weights is not None
    weights = read_only(pulled.weights if weighted else np.empty(0, np.float32))
    # One spare entry each lets the kernel write first and decide afterwards.
    neighbours = [np.empty(edges + 1, np.int32) for edges in offsets[:, -1]]
    values = [np.empty((edges + 1) * weighted, np.float32) for edges in offsets[:, -1]]
    _fill(*lists, weights, targets, indices, loops, start, *neighbours, *values)
    local, cut = (
        Adjacency(offsets[part], neighbours[part][:-1], values[part][:-1] if weighted else None)
        for part in range(2)
    )
    return local, cut


def _select_attributed(
    pulled: AttributedEdges, targets: np.ndarray, indices: np.ndarray
) -> tuple[Adjacency, Adjacency]:
    rows = np.full(len(pulled.offsets) - 1, LEFT_OUT, np.int32)
    rows[targets] = np.arange(len(targets))
    rows, sources = rows[owners_of(pulled)], indices[pulled.neighbours]
    parts = (np.flatnonzero(part & (rows >= 0)) for part in (sources >= 0, sources == REMOTE))
    local, cut = (pulled.picked(edges, rows[edges], len(targets)) for edges in parts)
    return replace(local, neighbours=indices[local.neighbours]), cut


def read_only(array: Any) -> np.ndarray:
    """A read-only view, so that mapped and in-memory graphs share one compiled kernel."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


@numba.njit(nogil=True, cache=True)
def _count(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    targets: np.ndarray,
    indices: np.ndarray,
    loops: np.ndarray,
    new_offsets: np.ndarray,
) -> None:
    local = remote = 0
    for row, target in enumerate(targets):
        local += not np.isnan(loops[target])
        for edge in range(offsets[target], offsets[target + 1]):
            index = indices[np.uint32(neighbours[edge])]
            local += index >= 0
            remote += index == REMOTE
        new_offsets[0, row + 1], new_offsets[1, row + 1] = local, remote


@numba.njit(nogil=True, cache=True)
def _fill(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    indices: np.ndarray,
    loops: np.ndarray,
    start: int,
    local_sources: np.ndarray,
    remote_sources: np.ndarray,
    local_weights: np.ndarray,
    remote_weights: np.ndarray,
) -> None:
    weighted = len(local_weights) > 0
    local = remote = 0
    for target in targets:
        if not np.isnan(loops[target]):
            local_sources[local] = indices[start + target]
            if weighted:
                local_weights[local] = loops[target]
            local += 1
        for edge in range(offsets[target], offsets[target + 1]):
            index = indices[np.uint32(neighbours[edge])]
            local_sources[local], remote_sources[remote] = index, neighbours[edge]
            if weighted:
                local_weights[local] = remote_weights[remote] = weights[edge]
            local += index >= 0
            remote += index == REMOTE
