"""The edges that one aggregation reads on one worker, and the halo that they need.

Forward and backward are the same pull: fetch the halo rows, then sum locally.
"""

from dataclasses import dataclass

import numba
import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Adjacency
from gnndask.graph.shard import Shard

LEFT_OUT, REMOTE = -1, -2


@dataclass(frozen=True)
class EdgeSet:
    """Which edges an aggregation reads, in which direction, and with which self loops."""

    gcn: bool  # weighted, with one loop on each node; else unweighted, with the user's loops
    transposed: bool
    source_hops: int | None  # only nodes this near to a training node; see `reach.py`
    target_hops: int | None


@dataclass(frozen=True, eq=False)
class ShardEdges:
    """An edge set on one worker, as local and halo edges into its target nodes, in order."""

    local: Adjacency  # from the shard's source nodes, numbered in order
    remote: Adjacency  # from the halo, which is in node order and so grouped by worker
    halo_counts: np.ndarray  # the halo's rows from each worker
    first_readers: np.ndarray  # for each halo row, the first row that reads it
    sends: list[np.ndarray]  # for each worker, the source rows that are in its halo


def within(hops: np.ndarray, limit: int | None) -> np.ndarray:
    return np.ones(len(hops), bool) if limit is None else hops <= limit


def check_neighbours(neighbours: np.ndarray, nodes: int) -> None:
    """Refuse node numbers out of range: a store can be damaged, and kernels check no bounds."""
    if len(neighbours) and neighbours.view(np.uint32).max() >= nodes:
        raise InputError(
            "The store is damaged: an edge names a node that it lacks. Prepare it again."
        )


def loop_weights(shard: Shard, gcn: bool) -> np.ndarray:
    """The weight of each node's self loop; NaN where it has none."""
    stored = ~np.isnan(shard.loops)
    weights = np.where(stored, shard.loops, 1) if gcn else np.where(stored, 1, np.nan)
    return weights.astype(np.float32)


def degrees(shard: Shard, gcn: bool) -> np.ndarray:
    """Each node's summed in-weights, in float64."""
    offsets, weights = shard.incoming.offsets, shard.incoming.weights
    total = np.diff(offsets).astype(np.float64)
    if gcn and weights is not None:
        total[total > 0] = np.add.reduceat(weights, offsets[:-1][total > 0], dtype=np.float64)
    return total + np.nan_to_num(loop_weights(shard, gcn))


def select_edges(
    shard: Shard, edge_set: EdgeSet, hops: np.ndarray, bounds: tuple[int, ...], worker: int
) -> ShardEdges:
    """Select a worker's edges and halo. `hops` and `bounds` cover the whole graph."""
    start, stop = bounds[worker], bounds[worker + 1]
    pulled, pushed = shard.incoming, shard.outgoing
    if edge_set.transposed:
        pulled, pushed = pushed, pulled
    is_source, is_target = within(hops, edge_set.source_hops), within(hops, edge_set.target_hops)
    sources, targets = np.flatnonzero(is_source[start:stop]), np.flatnonzero(is_target[start:stop])

    indices = np.where(is_source, REMOTE, LEFT_OUT).astype(np.int32)
    indices[start + sources] = np.arange(len(sources))
    loops = np.where(is_source[start:stop], loop_weights(shard, edge_set.gcn), np.float32("nan"))
    offsets = np.zeros((2, len(targets) + 1), np.int64)
    readers = np.full(len(hops), -1, np.int32)
    lists = _read_only(pulled.offsets), _read_only(pulled.neighbours)
    _count(*lists, targets, indices, loops, offsets, readers)

    halo = np.flatnonzero(readers >= 0)
    indices[halo] = REMOTE - np.arange(len(halo))
    weighted = edge_set.gcn and pulled.weights is not None
    weights = _read_only(pulled.weights if weighted else np.empty(0, np.float32))
    # One spare entry each lets the kernel write first and decide afterwards.
    neighbours = [np.empty(edges + 1, np.int32) for edges in offsets[:, -1]]
    values = [np.empty((edges + 1) * weighted, np.float32) for edges in offsets[:, -1]]
    _fill(*lists, weights, targets, indices, loops, start, *neighbours, *values)
    local, remote = (
        Adjacency(offsets[part], neighbours[part][:-1], values[part][:-1] if weighted else None)
        for part in range(2)
    )

    wanted = np.zeros((len(bounds) - 1, len(sources)), bool)
    if len(wanted) > 1:
        lists = _read_only(pushed.offsets), _read_only(pushed.neighbours)
        _mark_wanted(*lists, sources, is_target, np.array(bounds), wanted)
    wanted[worker] = False
    sends = [np.flatnonzero(rows).astype(np.int32) for rows in wanted]
    return ShardEdges(local, remote, np.diff(np.searchsorted(halo, bounds)), readers[halo], sends)


def _read_only(array: np.ndarray | None) -> np.ndarray:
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
    readers: np.ndarray,
) -> None:
    local = remote = 0
    for row, target in enumerate(targets):
        local += not np.isnan(loops[target])
        for edge in range(offsets[target], offsets[target + 1]):
            source = np.uint32(neighbours[edge])
            local += indices[source] >= 0
            if indices[source] == REMOTE:
                remote += 1
                if readers[source] < 0:
                    readers[source] = row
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
            local_sources[local], remote_sources[remote] = index, REMOTE - index
            if weighted:
                local_weights[local] = remote_weights[remote] = weights[edge]
            local += index >= 0
            remote += index <= REMOTE


@numba.njit(nogil=True, cache=True)
def _mark_wanted(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    sources: np.ndarray,
    is_target: np.ndarray,
    bounds: np.ndarray,
    wanted: np.ndarray,
) -> None:
    for row, source in enumerate(sources):
        worker = 0
        for edge in range(offsets[source], offsets[source + 1]):
            target = neighbours[edge]
            while target >= bounds[worker + 1]:
                worker += 1
            wanted[worker, row] |= is_target[target]
