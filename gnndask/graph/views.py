"""Which of a graph's edges an op sees, with which weights, and what it knows about each."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from gnndask.errors import InputError
from gnndask.graph.graph import Adjacency
from gnndask.graph.kinds import EdgeView
from gnndask.graph.multigraph import EdgeLists, owners_of
from gnndask.graph.shard import EdgeBlock


@dataclass(frozen=True, eq=False)
class AttributedEdges(Adjacency):
    """Lists that may have parallel edges and self loops, with what each edge carries."""

    relations: np.ndarray  # int32 [edges]
    features: np.ndarray  # float32 [edges, the view's features]

    def picked(self, edges: np.ndarray, owners: np.ndarray, rows: int) -> "AttributedEdges":
        """These edges, as the lists of so many rows. `owners` has the row of each, ascending."""
        return AttributedEdges(
            np.searchsorted(owners, np.arange(rows + 1)),
            self.neighbours[edges],
            None if self.weights is None else self.weights[edges],
            self.relations[edges],
            self.features[edges],
        )


def lists_of(block: EdgeBlock, view: EdgeView, outgoing: bool) -> Adjacency:
    """A block's in-edges or out-edges. Only a view of relations has its self loops among them."""
    if view.relations is None:
        merged = block.outgoing if outgoing else block.incoming
        return merged if view.weighted else replace(merged, weights=None)
    edges = _of_relations(block, view, outgoing)
    return _with_one_loop(edges, block, view) if view.one_loop else edges


def loop_weights(block: EdgeBlock, view: EdgeView) -> np.ndarray:
    """The weight of each node's self loop in the merged graph; NaN where it has none."""
    stored = ~np.isnan(block.loops)
    missing = 1 if view.one_loop else np.nan
    return np.where(stored, block.loops if view.weighted else 1, missing).astype(np.float32)


def degrees(block: EdgeBlock, view: EdgeView) -> np.ndarray:
    """Each node's summed in-weights, in float64."""
    edges = lists_of(block, view, outgoing=False)
    total = np.diff(edges.offsets).astype(np.float64)
    if edges.weights is not None:
        firsts = edges.offsets[:-1][total > 0]
        total[total > 0] = np.add.reduceat(edges.weights, firsts, dtype=np.float64)
    return total + (np.nan_to_num(loop_weights(block, view)) if view.relations is None else 0)


def _of_relations(block: EdgeBlock, view: EdgeView, outgoing: bool) -> AttributedEdges:
    if (graph := block.multigraph) is None:
        raise InputError("The model reads relations or edge features, and the graph has neither.")
    lists: EdgeLists = graph.outgoing if outgoing else graph.incoming
    if view.features not in (0, width := lists.features.shape[1]):
        raise InputError(f"The model reads {view.features} edge features; the graph has {width}.")
    kept = np.flatnonzero(np.isin(lists.relations, view.relations or ()))
    weights = lists.weights[kept] if view.weighted and lists.weights is not None else None
    if view.relation_means:
        weights = (1 if weights is None else weights) / lists.target_degrees[kept]
    return AttributedEdges(
        np.searchsorted(kept, lists.offsets),
        lists.neighbours[kept],
        None if weights is None else weights.astype(np.float32, copy=False),
        lists.relations[kept].astype(np.int32),
        lists.features[:, : view.features][kept],
    )


def _with_one_loop(edges: AttributedEdges, block: EdgeBlock, view: EdgeView) -> AttributedEdges:
    """Put one self loop first in each list, in place of the node's own.

    It has their summed weight, or else 1; the mean features of the node's other in-edges, as in
    PyG's `GATConv`; and a relation of its own.
    """
    nodes, owners = np.arange(block.start, block.stop, dtype=np.int32), owners_of(edges)
    count, is_loop = len(nodes), edges.neighbours == block.start + owners
    others = edges.picked(np.flatnonzero(~is_loop), owners[~is_loop], count)
    firsts, weights = others.offsets[:-1], None
    if edges.weights is not None and others.weights is not None:
        own = np.bincount(owners[is_loop], edges.weights[is_loop], count)
        own[np.bincount(owners[is_loop], minlength=count) == 0] = 1
        weights = np.insert(others.weights, firsts, own)
    means = _mean_features(block, view) if view.features else 0
    return AttributedEdges(
        others.offsets + np.arange(count + 1),
        np.insert(others.neighbours, firsts, nodes),
        weights,
        np.insert(others.relations, firsts, view.one_hot),
        np.insert(others.features, firsts, means, axis=0),
    )


def _mean_features(block: EdgeBlock, view: EdgeView) -> np.ndarray:
    """For each node, over its in-edges from other nodes; zero if it has none."""
    edges = _of_relations(block, view, outgoing=False)
    owners, count = owners_of(edges), len(block.loops)
    counted = (edges.neighbours != block.start + owners).astype(np.float32)
    sums = csr_array((counted, np.arange(len(owners)), edges.offsets), (count, len(owners)))
    return sums @ edges.features / np.maximum(1, np.bincount(owners, counted, count))[:, None]
