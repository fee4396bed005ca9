"""One worker's part of the graph, in the forms that a plan reads."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from gnndask.graph.edges import EdgeSet, ShardEdges, check_neighbours, degrees, select_edges, within
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard, blocks_of, release_pages
from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES, Nodes
from gnndask.plan.memory import Batching, Extent, batch_sizes
from gnndask.plan.plan import Plan


class LocalGraph:
    """A worker's node sets, edges and features, on the host. `hops` covers the whole graph."""

    def __init__(
        self, plan: Plan, shard: Shard, hops: np.ndarray, partitioning: Partitioning, worker: int
    ) -> None:
        self.shard = shard
        self.partitions = partitioning.partitions_of(worker)
        cuts = np.array(partitioning.cuts_of(worker))
        subsets = {buffer.rows for buffer in plan.buffers} | {ALL_NODES}
        self.members = {
            rows: _members(rows, hops[cuts[0] : cuts[-1]], shard.types)
            for rows in subsets
            if isinstance(rows, Nodes)
        }
        self.cuts = {
            rows: tuple(np.searchsorted(members, cuts - cuts[0]).tolist())
            for rows, members in self.members.items()
        }
        self._hops, self._bounds, self._worker = hops, partitioning.bounds, worker
        self._edge_sets = plan.edge_sets
        self.edges: dict[EdgeSet, ShardEdges] = {}

    def select_edges(self) -> None:
        """Select the plan's edge sets. Not in `__init__`, so that a budget can refuse first."""
        sides = {self.shard.incoming, self.shard.outgoing}
        for side in sides:
            check_neighbours(side.neighbours, len(self._hops))
        for edge_set in self._edge_sets:
            self.edges[edge_set] = select_edges(
                self.shard, edge_set, self._hops, self._bounds, self._worker
            )
        for side in sides:
            release_pages(side.neighbours)

    def extent(self, plan: Plan, batching: Batching, itemsize: int) -> Extent:
        """This worker's sizes for a plan. Halos count as empty until edges are selected."""
        halos = dict.fromkeys(self._edge_sets, (0, 0)) | {
            edge_set: (sum(map(len, edges.sends)), int(edges.halo_counts.sum()))
            for edge_set, edges in self.edges.items()
        }
        return Extent(self.cuts, halos, itemsize, batching, batch_sizes(plan, batching))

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

    def feature_blocks(self, op: ops.Features) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the op's features as dense blocks of a few rows."""
        for rows in blocks_of(self.shard.features, len(self.members[op.rows])):
            block = self.features(op, rows)
            yield rows, block.toarray() if isinstance(block, csr_array) else block

    def degree_scale(self, gcn: bool) -> np.ndarray:
        total = degrees(self.shard, gcn)
        scale = np.power(total, -0.5 if gcn else -1.0, where=total > 0, out=np.zeros_like(total))
        return scale[:, None]

    def halo_rows_by_partition(self, edge_set: EdgeSet) -> np.ndarray:
        """How many halo rows each partition is the first to read."""
        cuts = self.cuts[Nodes(edge_set.target_hops)]
        return np.diff(np.searchsorted(np.sort(self.edges[edge_set].first_readers), cuts))


def _members(rows: Nodes, hops: np.ndarray, types: np.ndarray | None) -> np.ndarray:
    near = within(hops, rows.hops)
    return np.flatnonzero(near if rows.type is None else near & (types == rows.type))
