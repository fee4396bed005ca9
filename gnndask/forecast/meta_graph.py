"""A local graph with shapes and no data, like a tensor on PyTorch's meta device."""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from gnndask.graph.edges import EdgeSet
from gnndask.graph.graph import Adjacency, Graph
from gnndask.graph.halo import Halo, Piece, Route
from gnndask.graph.partition import Partitioning, even_cuts
from gnndask.graph.relation_rows import RelationRows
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

    def group_counts(self, hops: int | None, group: int) -> list[int]:
        return list(self.worker_counts[hops][self.worker - self.worker % group :][:group])

    def readers_of_halo(self, route: Route) -> np.ndarray:
        return self.halo_readers[route]

    def relation_rows(self, edge_set: EdgeSet, route: Route | None) -> RelationRows:
        """As many rows as there can be, shared evenly among the relations."""
        sides = [self.lists(each) for each in (edge_set, route) if each]
        relations, edges = len(edge_set.view.relations or ()), [len(s.neighbours) for s in sides]
        rows = min(sum(edges), relations * (len(sides[0].offsets) - 1))
        lists = [meta_edges(rows, count, weighted=True) for count in edges]
        return RelationRows(meta_array(rows), np.array(even_cuts(rows, relations)), lists)

    def feature_entries(self, rows: Nodes) -> int:
        return round(self.cuts[rows][-1] * self.shard.features.shape[1] * self.feature_density)

    def edges_of(self, op: SpMM | NeighbourReduce | HaloTransfer) -> int:
        if isinstance(op, HaloTransfer):
            return len(self.halos[op.route].outgoing.neighbours)
        local = len(self.edges[op.edges].neighbours)
        remote = len(self.halos[op.route].incoming.neighbours) if op.route else 0
        return remote if isinstance(op, SpMM) and op.route else local + remote


def count_local_graphs(
    job: Job, plan: Plan, graph: Graph, hops: np.ndarray, partitioning: Partitioning
) -> list[MetaGraph]:
    """Select each worker's real edges, and keep only their counts. A group's are selected once."""
    metas: list[MetaGraph] = []
    for worker in range(partitioning.workers):
        led = {group for group in (1, *plan.groups) if worker % group == 0}
        shard = Shard.cut(graph, partitioning, worker, job.split, led)
        shard = meta_normalized(shard) if job.normalize_features else shard
        real = LocalGraph(plan, shard, hops, partitioning, worker)
        real.select_edges(led)
        if (member := worker % max(plan.groups, default=1)) > 0:
            shard = replace(shard, edges=metas[worker - member].shard.edges)
        subsets = {rows.hops for rows in real.cuts}
        meta = MetaGraph(
            shard,
            worker,
            real.partitions,
            np.diff(shard.own_edges.incoming.offsets[list(real.cuts[ALL_NODES])]).tolist(),
            real.cuts,
            {edge_set: _counted(edges) for edge_set, edges in real.edges.items()},
            {
                route: Halo(_counted(halo.outgoing), _counted(halo.incoming), halo.pieces)
                for route, halo in real.halos.items()
            },
            {route: real.readers_of_halo(route) for route in real.halos if route.edges.group == 1},
            {limit: real.group_counts(limit, partitioning.workers) for limit in subsets},
            shard.features.size / max(1, prod(shard.features.shape)),
        )
        for edge_set in set(plan.edge_sets) - set(real.edges):
            meta.edges[edge_set] = metas[worker - worker % edge_set.group].edges[edge_set]
        for route in set(plan.routes) - set(real.halos):
            member = worker % route.edges.group
            meta.halos[route] = _moved(metas[worker - member].halos[route], member)
        metas.append(meta)
    return metas


def _counted(edges: Adjacency) -> Adjacency:
    return meta_edges(len(edges.offsets) - 1, len(edges.neighbours), edges.weights is not None)


def _moved(halo: Halo, member: int) -> Halo:
    """The halo of a group's first worker, as another member has it."""

    def moved(ranges: dict[int, slice]) -> dict[int, slice]:
        return {peer + member: rows for peer, rows in ranges.items()}

    pieces = (Piece(moved(each.sent), moved(each.received), each.needed) for each in halo.pieces)
    return replace(halo, pieces=tuple(pieces))
