"""One worker's part of the graph, in the forms that a plan reads."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from gnndask.graph.edges import EdgeSet, check_neighbours, select_edges, within
from gnndask.graph.graph import Adjacency
from gnndask.graph.halo import Halo, HaloBuilder, Piece, Route
from gnndask.graph.kinds import EdgeView
from gnndask.graph.partition import Partitioning, even_cuts
from gnndask.graph.relation_rows import RelationRows, split_by_relation
from gnndask.graph.shard import EdgeBlock, Shard, blocks_of, release_pages
from gnndask.graph.views import AttributedEdges, degrees
from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES, Nodes
from gnndask.plan.memory import Batching, Extent, batch_sizes
from gnndask.plan.plan import Plan, Step
from gnndask.plan.transfer_ops import (
    GroupNodes,
    HaloTransfer,
    SliceTransfer,
    sources_of,
    targets_of,
)


class LocalGraph:
    """A worker's node sets, edges and features, on the host. `hops` covers the whole graph."""

    def __init__(
        self, plan: Plan, shard: Shard, hops: np.ndarray, partitioning: Partitioning, worker: int
    ) -> None:
        self.shard, self.worker, self.bounds = shard, worker, partitioning.bounds
        self.partitions = partitioning.partitions_of(worker)
        self._hops, self.partitioning = hops, partitioning
        self._edge_sets, self._routes = plan.edge_sets, plan.routes
        self.members: dict[Nodes, np.ndarray] = {}  # counted from the worker's or its group's first
        self.cuts: dict[Nodes, tuple[int, ...]] = {}
        cuts = np.array(partitioning.cuts_of(worker))
        for rows in {buffer.rows for buffer in plan.buffers} | {
            ALL_NODES,
            *plan.parameters.node_sets,
        }:
            if isinstance(rows, GroupNodes):  # no partition owns them, so each gets as many
                nodes = slice(*partitioning.nodes_of(worker, rows.group))
                members = self.members[rows] = _members(rows, hops[nodes], None)
                self.cuts[rows] = even_cuts(len(members), len(self.partitions))
            elif isinstance(rows, Nodes):
                members = self.members[rows] = _members(rows, hops[cuts[0] : cuts[-1]], shard.types)
                self.cuts[rows] = tuple(np.searchsorted(members, cuts - cuts[0]).tolist())
        self.edges: dict[EdgeSet, Adjacency] = {}  # the local ones
        self.halos: dict[Route, Halo] = {}

    def select_edges(self, groups: Collection[int] | None = None) -> None:
        """Select the plan's edge sets, or those of groups of these sizes.

        Not in `__init__`, so that a budget can refuse first.
        """
        hops, bounds = self._hops, self.partitioning.bounds
        edge_sets = [each for each in self._edge_sets if groups is None or each.group in groups]
        for group in {edge_set.group for edge_set in edge_sets}:
            for side in self._block(group).sides.values():
                check_neighbours(side.neighbours, len(hops))
        for edge_set in edge_sets:
            block = self._block(edge_set.group)
            self.edges[edge_set], cut = select_edges(block, edge_set, hops)
            for route in self._routes:
                if route.edges == edge_set and route.kind != "return":
                    self.halos[route] = HaloBuilder(
                        block, cut, hops, bounds, self.worker, route
                    ).build()
        for route in self._routes:
            if route.kind == "return":
                forward = self.halos[Route(route.edges, "rows", route.pieces)]
                self.halos[route] = forward.returned(len(self.members[sources_of(route.edges)]))
        for side in self.shard.edges.sides.values():
            for array in vars(side).values():
                release_pages(array)

    def has_selected(self, plan: Plan) -> bool:
        """Whether it holds just the edges that the plan reads."""
        return (self.edges.keys(), self.halos.keys()) == (set(plan.edge_sets), set(plan.routes))

    @property
    def adjacencies(self) -> list[Adjacency]:
        """All the lists of edges that it has selected."""
        halos = self.halos.values()
        return [*self.edges.values(), *(h.incoming for h in halos), *(h.outgoing for h in halos)]

    def lists(self, which: EdgeSet | Route) -> Adjacency:
        """The local edges of an edge set, or the edges from the halo of a route."""
        return self.halos[which].incoming if isinstance(which, Route) else self.edges[which]

    def relation_rows(self, edge_set: EdgeSet, route: Route | None) -> RelationRows:
        """The local edges and those from the halo, split by relation."""
        sides = [cast(AttributedEdges, self.lists(each)) for each in (edge_set, route) if each]
        return split_by_relation(sides, edge_set.view.relations or ())

    def extent(self, plan: Plan, batching: Batching, itemsize: int) -> Extent:
        """This worker's sizes for a plan. Halos count as empty until edges are selected."""
        halos = dict.fromkeys(plan.routes, (0, 0))
        halos |= {route: (halo.sent, halo.received) for route, halo in self.halos.items()}
        return Extent(self.cuts, halos, itemsize, batching, batch_sizes(plan, batching))

    def pieces(self, step: Step) -> Sequence[Piece]:
        """The pieces of a step that is a transfer."""
        op, rows = step.op, step.output.rows
        if isinstance(op, HaloTransfer):
            return self.halos[op.route].pieces
        assert isinstance(op, SliceTransfer) and isinstance(rows, Nodes)
        return op.cut_into_pieces(self.group_counts(rows.hops, op.group), self.worker)

    def group_counts(self, hops: int | None, group: int) -> list[int]:
        """For each worker of this one's group, its nodes within so many hops."""
        first = self.worker - self.worker % group
        spans = pairwise(self.partitioning.bounds[first : first + group + 1])
        return [int(np.count_nonzero(within(self._hops[a:b], hops))) for a, b in spans]

    def readers(self, step: Step) -> np.ndarray:
        """The weights by which a transfer's bytes count for partitions, as [pieces, partitions]."""
        if isinstance(step.op, HaloTransfer) and step.op.route.edges.group == 1:
            return self.readers_of_halo(step.op.route)
        return np.ones((len(self.pieces(step)), len(self.partitions)), np.int64)

    def readers_of_halo(self, route: Route) -> np.ndarray:
        """How many rows of each piece each partition is the first to read."""
        pieces, first = self.halos[route].pieces, self.halos[route].first_readers()
        cuts = self.cuts[(sources_of if route.kind == "return" else targets_of)(route.edges)]
        counts = np.zeros((len(pieces), len(self.partitions)), np.int64)
        for number, piece in enumerate(pieces):
            for part in piece.received.values():
                counts[number] += np.diff(np.searchsorted(np.sort(first[part]), cuts))
        return counts

    def node_array(self, name: str, rows: Nodes) -> np.ndarray:
        """Some nodes' rows of one of the shard's arrays."""
        holder = self._block(rows.group) if isinstance(rows, GroupNodes) else self.shard
        return getattr(holder, name)[self.members[rows]]

    def positions(self, rows: Nodes, among: Nodes) -> np.ndarray:
        """Where each node of one set is in another, or −1."""
        positions = np.full(len(self.shard.labels), -1, np.int32)
        positions[self.members[among]] = np.arange(len(self.members[among]))
        return positions[self.members[rows]]

    def features(self, op: ops.Features, rows: slice = slice(None)) -> np.ndarray | csr_array:
        """The op's rows and columns of the features: the shard's own array, or else a copy."""
        features, scales = self.shard.features, self.shard.feature_scales
        if op.rows == ALL_NODES and op.columns is None and scales is None:
            return features if rows == slice(None) else features[rows]
        nodes, columns = self.members[op.rows][rows], list(op.columns or ()) or slice(None)
        if isinstance(features, csr_array):
            return features[nodes][:, columns]
        copy = np.empty((len(nodes), op.width), np.float32)
        for block in blocks_of(features, len(nodes)):
            copy[block] = features[nodes[block]][:, columns]
        if scales is not None:
            copy *= scales[nodes, None]
        return copy

    def feature_entries(self, rows: Nodes) -> int:
        """The non-zeros in some nodes' features, which are sparse."""
        assert isinstance(self.shard.features, csr_array)
        return int(np.diff(self.shard.features.indptr)[self.members[rows]].sum())

    def feature_blocks(self, op: ops.Features) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the op's features as dense blocks of a few rows."""
        for rows in blocks_of(self.shard.features, len(self.members[op.rows])):
            block = self.features(op, rows)
            yield rows, block.toarray() if isinstance(block, csr_array) else block

    def degree_scale(self, view: EdgeView, power: float) -> np.ndarray:
        total = degrees(self.shard.own_edges, view)
        scale = np.power(total, power, where=total > 0, out=np.zeros_like(total))
        return scale[:, None]

    def _block(self, group: int) -> EdgeBlock:
        return self.shard.edges.part(*self.partitioning.nodes_of(self.worker, group))


def _members(rows: Nodes, hops: np.ndarray, types: np.ndarray | None) -> np.ndarray:
    near = within(hops, rows.hops)
    return np.flatnonzero(near if rows.type is None else near & (types == rows.type))
