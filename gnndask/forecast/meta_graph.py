"""A local graph with shapes and no data, like a tensor on PyTorch's meta device."""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from gnndask.graph.edges import EdgeSet
from gnndask.graph.graph import Adjacency, Graph
from gnndask.graph.halo import Halo, Route
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.nn.value import ALL_NODES, Nodes
from gnndask.plan.kernel_ops import NeighbourReduce, SpMM
from gnndask.plan.plan import Plan
from gnndask.plan.transfer_ops import HaloTransfer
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


@dataclass(eq=False)
class MetaGraph(LocalGraph):
    """Enough of a local graph to size its plan, its memory and its messages. It cannot be run."""

    shard: Shard
    worker: int
    partitions: range
    partition_edges: Sequence[int]
    cuts: dict[Nodes, tuple[int, ...]]
    edges: dict[EdgeSet, Adjacency]
    halos: dict[Route, Halo]
    halo_readers: Mapping[Route, np.ndarray]
    worker_counts: Mapping[int | None, Sequence[int]]  # each worker's nodes, by hops
    feature_density: float

    def __post_init__(self) -> None:
        self._routes = list(self.halos)

    def group_counts(self, hops: int | None, group: int) -> list[int]:
        return list(self.worker_counts[hops][self.worker - self.worker % group :][:group])

    def readers_of_halo(self, route: Route) -> np.ndarray:
        return self.halo_readers[route]

    def edges_of(self, op: SpMM | NeighbourReduce | HaloTransfer) -> int:
        if isinstance(op, HaloTransfer):
            return len(self.halos[op.route].outgoing.neighbours)
        local = len(self.edges[op.edges].neighbours)
        remote = len(self.halos[op.route].incoming.neighbours) if op.route else 0
        return remote if isinstance(op, SpMM) and op.route else local + remote


def count_local_graph(
    job: Job, plan: Plan, graph: Graph, hops: np.ndarray, partitioning: Partitioning, worker: int
) -> MetaGraph:
    """Select a worker's real edges, and keep only their counts."""
    shard = Shard.cut(graph, partitioning, worker, job.split, plan.groups)
    shard = meta_normalized(shard) if job.normalize_features else shard
    real = LocalGraph(plan, shard, hops, partitioning, worker)
    real.select_edges()

    def counted(edges: Adjacency) -> Adjacency:
        return meta_edges(len(edges.offsets) - 1, len(edges.neighbours), edges.weights is not None)

    halos = real.halos.items()
    subsets = {rows.hops for rows in real.cuts}
    return MetaGraph(
        shard,
        worker,
        real.partitions,
        np.diff(shard.own_edges.incoming.offsets[list(real.cuts[ALL_NODES])]).tolist(),
        real.cuts,
        {edge_set: counted(edges) for edge_set, edges in real.edges.items()},
        {route: Halo(counted(h.outgoing), counted(h.incoming), h.pieces) for route, h in halos},
        {route: real.readers_of_halo(route) for route in real.halos},
        {limit: real.group_counts(limit, partitioning.workers) for limit in subsets},
        shard.features.size / max(1, prod(shard.features.shape)),
    )
