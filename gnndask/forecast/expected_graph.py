"""The local graph that a worker would be expected to have, from the planner's facts alone."""

from itertools import pairwise

import numpy as np

from gnndask.forecast.meta_graph import MetaGraph, meta_array, meta_edges, meta_normalized
from gnndask.graph.cut_sizes import CutSize
from gnndask.graph.edges import EdgeSet
from gnndask.graph.halo import Halo, Piece, Route
from gnndask.graph.partition import even_cuts
from gnndask.graph.shard import EdgeBlock, Shard
from gnndask.nn.value import ALL_NODES, Nodes
from gnndask.plan import schemes
from gnndask.plan.plan import Plan
from gnndask.plan.request import Request
from gnndask.plan.transfer_ops import sources_of, targets_of
from gnndask.runtime.job import Job


def expected_graph(
    job: Job, plan: Plan, features: int, partitions: int, density: float = 1.0
) -> MetaGraph:
    """The first of the plan's workers, which are all alike, with features of this density."""
    request, own = plan.request, -(-partitions // plan.request.workers)
    workers, facts = request.workers, request.graph
    subsets = {each.rows for each in plan.buffers if isinstance(each.rows, Nodes)} | {ALL_NODES}
    types = len({rows.type for rows in subsets} - {None})

    def count(rows: Nodes) -> int:
        each = -(-facts.count(rows.hops) // (workers * (1 if rows.type is None else types)))
        return each * getattr(rows, "group", 1)

    nodes, edges = count(ALL_NODES), round(facts.cut_sizes[-1][0].edges / workers)

    def block(group: int) -> EdgeBlock:
        incoming, outgoing = (
            meta_edges(group * nodes, group * edges, mapped=True) for _ in range(2)
        )
        loops = meta_array(group * nodes)
        return EdgeBlock(0, incoming, incoming if facts.symmetric else outgoing, loops, loops)

    rows, per_node = meta_array(nodes, features, dtype=np.float32, mapped=True), meta_array(nodes)
    shard = Shard(block(1), block(max(plan.groups, default=1)), rows, per_node, per_node)

    def local_edges(edge_set: EdgeSet) -> int:
        size = _cut_size(edge_set, request)
        looped = edge_set.view.one_loop * min(
            count(sources_of(edge_set)), count(targets_of(edge_set))
        )
        return round((size.edges - size.cut_edges) * edge_set.group / workers + looped)

    def halo(route: Route) -> Halo:
        sizes = count(sources_of(route.edges)), count(targets_of(route.edges))
        return _expected_halo(route, request, *sizes)

    return MetaGraph(
        meta_normalized(shard) if job.normalize_features else shard,
        0,
        range(own),
        [edges // own] * own,
        {rows: even_cuts(count(rows), own) for rows in subsets},
        {each: meta_edges(count(targets_of(each)), local_edges(each)) for each in plan.edge_sets},
        {route: halo(route) for route in plan.routes},
        {route: np.ones((route.pieces, own), np.int64) for route in plan.routes},
        {rows.hops: [count(Nodes(rows.hops))] * workers for rows in subsets},
        density,
    )


def _expected_halo(route: Route, request: Request, sources: int, targets: int) -> Halo:
    size, group = _cut_size(route.edges, request), route.edges.group
    ranges, peers = request.workers // group, range(group, request.workers, group)
    expected = schemes.cover_rows(size) if route.kind == "cover" else size.sources
    # A row goes in the piece of the first of its readers, which lie anywhere.
    later = (1 - np.arange(route.pieces + 1) / route.pieces) ** max(
        1, size.cut_edges / max(1, expected)
    )
    counts = np.repeat(-np.diff(later) * expected / (ranges * len(peers)), len(peers))
    stops = [0, *np.cumsum(counts).round().astype(int).tolist()]
    spans, rows, edges = pairwise(stops), stops[-1], round(size.cut_edges / ranges)
    pieces = []
    for needed in even_cuts(targets, route.pieces)[:-1]:
        each = {peer: slice(a, b) for peer, (a, b) in zip(peers, spans, strict=False) if a < b}
        pieces.append(Piece(each, each, 0 if route.kind == "return" else needed))
    edges = max(edges, rows)
    if route.kind == "return":
        return Halo(meta_edges(rows, edges), meta_edges(sources, rows), tuple(pieces))
    at_sender = (edges + rows) // 2 if route.kind == "cover" else rows
    return Halo(
        meta_edges(rows, at_sender), meta_edges(targets, edges + rows - at_sender), tuple(pieces)
    )


def _cut_size(edge_set: EdgeSet, request: Request) -> CutSize:
    sources, targets = edge_set.source_hops, edge_set.target_hops
    backward = edge_set.transposed or request.graph.count(sources) < request.graph.count(targets)
    return schemes.cut_size(
        schemes.EdgeWork(1, sources, targets, backward), request, edge_set.group
    )
