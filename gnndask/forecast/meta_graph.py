"""A local graph with shapes and no data, like a tensor on PyTorch's meta device."""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnndask.graph.edges import EdgeSet, ShardEdges
from gnndask.graph.graph import Adjacency, Graph
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import NeighbourReduce, SpMM
from gnndask.plan.plan import Plan
from gnndask.runtime.job import Job
from gnndask.runtime.local_graph import LocalGraph

_PAGE = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_READ)


def meta_array(*shape: int, dtype: Any = np.int32, mapped: bool = False) -> np.ndarray:
    """Zeros that take no memory. If `mapped`, they count as a store's file."""
    return np.ndarray(shape, dtype, _PAGE if mapped else bytes(8), strides=(0,) * len(shape))


def meta_edges(rows: int, edges: int, weighted: bool = False, mapped: bool = False) -> Adjacency:
    return Adjacency(
        meta_array(rows + 1, dtype=np.int64, mapped=mapped),
        meta_array(edges, mapped=mapped),
        meta_array(edges, dtype=np.float32, mapped=mapped) if weighted else None,
    )


def meta_normalized(shard: Shard) -> Shard:
    """A shard that counts the memory of `shard.normalized()`, without reading a feature."""
    if not isinstance(shard.features, np.ndarray):
        return shard
    return replace(shard, feature_scales=meta_array(len(shard.features), dtype=np.float32))


@dataclass(frozen=True)
class EdgeCounts:
    """A worker's edges and halo rows for one edge set."""

    local: int
    remote: int
    sent: int  # rows
    received: tuple[int, ...]  # rows, by the partition that first reads them
    peers: int
    weighted: bool = False


class MetaGraph(LocalGraph):
    """Enough of a local graph to size its plan, its memory and its halos. It cannot be run."""

    def __init__(
        self,
        shard: Shard,
        partitions: range,
        partition_edges: Sequence[int],
        cuts: Mapping[Nodes, tuple[int, ...]],
        counts: Mapping[EdgeSet, EdgeCounts],
    ) -> None:
        self.shard, self.partitions, self.partition_edges = shard, partitions, partition_edges
        self.cuts, self.counts, self._edge_sets = dict(cuts), counts, list(counts)
        self.edges = {}
        for edge_set, count in counts.items():
            rows, halo = cuts[Nodes(edge_set.target_hops)][-1], sum(count.received)
            self.edges[edge_set] = ShardEdges(
                meta_edges(rows, count.local, count.weighted),
                meta_edges(rows, count.remote, count.weighted),
                np.array([halo]),
                meta_array(halo),
                [meta_array(count.sent)],
            )

    def halo_rows_by_partition(self, edge_set: EdgeSet) -> np.ndarray:
        return np.array(self.counts[edge_set].received)

    def edges_of(self, op: SpMM | NeighbourReduce) -> int:
        count = self.counts[op.edges]
        if isinstance(op, NeighbourReduce):
            return count.local + count.remote
        return count.remote if op.from_halo else count.local

    @property
    def feature_density(self) -> float:
        rows, width = self.shard.features.shape
        return self.shard.features.size / max(1, rows * width)


def count_local_graph(
    job: Job, plan: Plan, graph: Graph, hops: np.ndarray, partitioning: Partitioning, worker: int
) -> MetaGraph:
    """Select a worker's real edges, and keep only their counts."""
    start, stop = partitioning.bounds[worker : worker + 2]
    shard = Shard.cut(graph, start, stop, job.split)
    shard = meta_normalized(shard) if job.normalize_features else shard
    local_graph = LocalGraph(plan, shard, hops, partitioning, worker)
    local_graph.select_edges()
    counts = {
        edge_set: EdgeCounts(
            len(edges.local.neighbours),
            len(edges.remote.neighbours),
            sum(map(len, edges.sends)),
            tuple(local_graph.halo_rows_by_partition(edge_set).tolist()),
            int(np.count_nonzero(edges.halo_counts)),
            edges.local.weights is not None,
        )
        for edge_set, edges in local_graph.edges.items()
    }
    edges = np.diff(shard.incoming.offsets[list(local_graph.cuts[Nodes(None)])]).tolist()
    return MetaGraph(shard, local_graph.partitions, edges, local_graph.cuts, counts)
