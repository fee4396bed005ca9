"""Prepares a graph for training: merge the edges, fill in defaults, renumber for locality."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import cast

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.features import (
    DEGREE_FEATURE_NAMES,
    checked_features,
    degree_features,
    reorder_features,
)
from gnndask.graph.fingerprint import fingerprint
from gnndask.graph.graph import NO_LABEL, Graph
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.merge import as_adjacency, merge_edges, renumber
from gnndask.graph.order import locality_order, sample_edges
from gnndask.graph.raw import RawGraph
from gnndask.graph.recipe import RECIPE_VERSION, Recipe, check_recipe, check_same_features
from gnndask.graph.rows import ReorderedRows
from gnndask.graph.splits import settle_splits

BYTES_PER_NODE, BYTES_PER_EDGE = 100, 15  # the least that building holds at once

log = logging.getLogger(__name__)


def build_graph(
    raw: RawGraph,
    *,
    undirected: bool = False,
    recipe: Recipe | None = None,
    reorder: bool = True,
    lazy_features: bool = False,
) -> Graph:
    """With `lazy_features`, dense features stay where they are, for `write_store` to stream."""
    _check_size(raw)
    own_recipe = _own_recipe(raw, undirected, recipe)
    splits, split_notes = settle_splits(raw)
    features = None if own_recipe["kind"] == "degrees" else checked_features(raw)

    log.info("Merging %s edges", f"{len(raw.sources):,}")
    edges = merge_edges(raw, own_recipe["undirected"] or raw.undirected)
    outgoing, loops, symmetric = edges.outgoing, edges.loops, edges.incoming is edges.outgoing
    in_degrees, out_degrees = np.diff(edges.incoming.indptr), np.diff(outgoing.indptr)
    notes, feature_names = [*raw.notes, *edges.notes, *split_notes], raw.feature_names
    if features is None:
        features, feature_names = degree_features(in_degrees, out_degrees), DEGREE_FEATURE_NAMES
        reason = "There are no features" if raw.features is None else "As for the model"
        notes.append(f"{reason}: made {len(feature_names)} features from each node's degrees.")

    # Each copy of the edges is let go as soon as it has served, to keep the peak memory low.
    raw = replace(raw, sources=np.empty(0), targets=np.empty(0), weights=None)
    log.info("Ordering %s nodes", f"{raw.nodes:,}")
    sample = sample_edges(edges.incoming, outgoing) if reorder else None
    del edges
    order = np.arange(raw.nodes, dtype=np.int32)
    if sample is not None:
        order = locality_order(sample, in_degrees.astype(np.int64) + out_degrees)
    del sample
    log.info("Renumbering the edges")
    renumbered = renumber(outgoing, order)
    del outgoing
    incoming = as_adjacency(renumbered)

    features = reorder_features(features, order)
    if isinstance(features, ReorderedRows) and not lazy_features:
        check_memory(4 * raw.nodes * features.shape[1], f"Holding the features of {raw.origin}")
        features = np.asarray(features)
    graph = Graph(
        incoming=incoming,
        outgoing=incoming if symmetric else as_adjacency(renumbered.T.tocsr()),
        loops=loops[order],
        features=cast("np.ndarray", features),
        labels=np.full(raw.nodes, NO_LABEL, np.int32) if raw.labels is None else raw.labels[order],
        splits=np.ascontiguousarray(splits[order]),
        input_rows=order,
        class_names=raw.class_names,
        fingerprint="",
        notes=tuple(notes),
        ids=raw.ids,
        feature_names=feature_names,
        feature_recipe=own_recipe,
    )
    return replace(graph, fingerprint=fingerprint(graph))


def unbuild_graph(graph: Graph, origin: str) -> RawGraph:
    """The graph back in the user's order, to be built again with other options."""
    rows = np.asarray(graph.input_rows)
    nodes_by_row = np.argsort(rows)
    incoming, loops = graph.incoming.rows(0, graph.nodes), np.asarray(graph.loops)
    neighbours = np.asarray(incoming.neighbours)
    if graph.edges and not 0 <= neighbours.min() <= neighbours.max() < graph.nodes:
        raise InputError(f"{origin} is damaged: an edge names a node that it does not have.")
    looped = ~np.isnan(loops)
    weights = incoming.weights
    from_degrees = graph.feature_recipe["kind"] == "degrees"
    return RawGraph(
        origin=origin,
        nodes=graph.nodes,
        sources=np.concatenate([rows[neighbours], rows[looped]]),
        targets=np.concatenate([np.repeat(rows, np.diff(incoming.offsets)), rows[looped]]),
        weights=None if weights is None else np.concatenate([weights, loops[looped]]),
        features=None if from_degrees else graph.features[nodes_by_row],
        labels=graph.labels[nodes_by_row],
        class_names=graph.class_names,
        splits=graph.splits[nodes_by_row],
        ids=graph.ids,
        feature_names=graph.feature_names,
        feature_recipe=graph.feature_recipe,
    )


def _check_size(raw: RawGraph) -> None:
    if raw.nodes == 0:
        raise InputError(f"{raw.origin} has no nodes.")
    check_limit("nodes", raw.nodes, raw.origin)
    check_limit("edges", len(raw.sources), raw.origin)
    check_memory(
        BYTES_PER_NODE * raw.nodes + BYTES_PER_EDGE * len(raw.sources),
        f"Preparing {raw.origin} ({raw.nodes:,} nodes, {len(raw.sources):,} edges)",
    )


def _own_recipe(raw: RawGraph, undirected: bool, wanted: Recipe | None) -> Recipe:
    own: Recipe = {"version": RECIPE_VERSION, "kind": "given", **(raw.feature_recipe or {})}
    if wanted is not None:
        check_recipe(wanted)
        undirected = undirected or wanted["undirected"]
    if raw.features is None or (wanted is not None and wanted["kind"] == "degrees"):
        own.pop("columns", None)
        own |= {"kind": "degrees", "width": len(DEGREE_FEATURE_NAMES)}
    else:
        own["width"] = int(raw.features.shape[1])
    if wanted is not None:
        check_same_features(own, wanted, raw.origin)
    return own | {"undirected": undirected}
