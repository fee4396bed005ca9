"""The part of a graph that can reach some nodes, read without reading the rest."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gnndask.errors import InputError
from gnndask.graph.edges import check_neighbours
from gnndask.graph.graph import Adjacency, Graph
from gnndask.graph.multigraph import EdgeLists, Multigraph
from gnndask.graph.rows import LazyRows

LONGEST_GAP = 4096  # rows; reading so many for nothing is cheaper than another request


def hops_to(graph: Graph, nodes: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes with a path of at most `depth` edges to one of these, in order, and its length."""
    hops = np.full(graph.nodes, -1, np.int32)
    frontier = np.unique(nodes)
    hops[frontier] = 0
    for hop in range(1, depth + 1):
        sources = take(graph.incoming.neighbours, _in_edges(graph.incoming, frontier)[1])
        check_neighbours(sources, graph.nodes)
        hops[sources[hops[sources] < 0]] = hop
        if not len(frontier := np.flatnonzero(hops == hop)):
            break
    reached = np.flatnonzero(hops >= 0)
    return reached, hops[reached]


def subgraph(graph: Graph, nodes: np.ndarray, is_boundary: np.ndarray) -> Graph:
    """The graph of `nodes`, which hold all in-neighbours of those not on the boundary.

    A boundary node is only ever read. It loses its in-edges, and its self loop takes on their
    weight, since GCN scales its row by that.
    """
    count, whole = len(nodes), graph.incoming
    degrees, edges = _in_edges(graph.incoming, nodes[~is_boundary])
    offsets = np.zeros(count + 1, np.int64)
    offsets[1:][~is_boundary] = degrees
    sources = np.searchsorted(nodes, take(whole.neighbours, edges))
    weights = (
        np.ones(len(edges), np.float32) if whole.weights is None else take(whole.weights, edges)
    )
    matrix = csr_array((weights, sources, np.cumsum(offsets)), (count, count))
    incoming, outgoing = (
        Adjacency(
            side.indptr.astype(np.int64),
            side.indices.astype(np.int32),
            side.data if graph.weighted else None,
        )
        for side in (matrix, matrix.tocsc())
    )
    loops = take(graph.loops, nodes)
    loops[is_boundary] = np.nan_to_num(loops[is_boundary], nan=1) + _in_weights(
        graph, nodes[is_boundary]
    )
    own = {
        name: take(array, nodes)
        for name in ("features", "labels", "splits", "input_rows", "targets", "types")
        if (array := getattr(graph, name)) is not None
    }
    own["multigraph"] = graph.multigraph and _multigraph(graph.multigraph, nodes, ~is_boundary)
    return replace(graph, incoming=incoming, outgoing=outgoing, loops=loops, location=None, **own)


def _multigraph(whole: Multigraph, nodes: np.ndarray, is_target: np.ndarray) -> Multigraph:
    lists = whole.incoming
    degrees, edges = _in_edges(lists, nodes[is_target])
    sources = take(lists.neighbours, edges)
    if not np.isin(sources, nodes).all():
        raise InputError("The store is damaged: its relations do not match its edges.")
    return Multigraph.from_edges(
        len(nodes),
        np.searchsorted(nodes, sources),
        np.repeat(np.flatnonzero(is_target), degrees),
        weights=None if lists.weights is None else take(lists.weights, edges),
        relations=take(lists.relations, edges),
        features=take(lists.features, edges),
        relation_names=whole.relations,
        feature_names=whole.feature_names,
    )


def take(array: Any, rows: np.ndarray) -> Any:
    """A copy of some rows, in ascending order, of an array that may be remote."""
    if not isinstance(array, LazyRows):
        return array[rows]
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > LONGEST_GAP) + 1) if len(rows) else []
    parts = [array[run[0] : run[-1] + 1][run - run[0]] for run in runs] or [array[:0]]
    return vstack(parts, format="csr") if issparse(parts[0]) else np.concatenate(parts)


def _spans(lists: Adjacency | EdgeLists, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each node's in-edges start, and how many they are."""
    starts = take(lists.offsets, nodes)
    return starts, take(lists.offsets, nodes + 1) - starts


def _in_edges(lists: Adjacency | EdgeLists, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' in-degrees, and the indices of their in-edges."""
    starts, degrees = _spans(lists, nodes)
    before = np.cumsum(degrees) - degrees
    return degrees, np.repeat(starts - before, degrees) + np.arange(degrees.sum())


def _in_weights(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    if graph.incoming.weights is None:
        return _spans(graph.incoming, nodes)[1]
    degrees, edges = _in_edges(graph.incoming, nodes)
    owners = np.repeat(np.arange(len(nodes)), degrees)
    return np.bincount(owners, take(graph.incoming.weights, edges), len(nodes))
