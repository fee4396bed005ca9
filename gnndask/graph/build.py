"""Prepares a graph for training: merge the edges, fill in defaults, renumber for locality."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast, get_args

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.edge_label_splits import hold_out_labelled, with_label_features
from gnndask.graph.features import (
    DEGREE_FEATURE_NAMES,
    checked_features,
    degree_features,
    reorder_features,
)
from gnndask.graph.fingerprint import fingerprint
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import BothWays, NodeType
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.link_splits import hold_out_links
from gnndask.graph.lost_digits import notes_on_features, notes_on_targets
from gnndask.graph.merge import EdgesInMemory, MergedEdges
from gnndask.graph.node_types import fit_types, given_types, given_width, with_constant
from gnndask.graph.order import locality_order
from gnndask.graph.raw import Labels, RawGraph, note_on_case
from gnndask.graph.recipe import (
    EDGE_KEYS,
    Recipe,
    check_recipe,
    check_same_features,
    recipe_shifts,
    recipe_types,
    recipe_version,
    sums_directions,
)
from gnndask.graph.relations import build_multigraph, resolve_edges, with_given_edges, with_reverses
from gnndask.graph.rows import ReorderedRows
from gnndask.graph.shifts import find_feature_shifts, note_on_shifts, settle_targets, shifted
from gnndask.graph.spill import current_spill
from gnndask.graph.splits import notes_on_drawing, resolve_labels

BYTES_PER_NODE, BYTES_PER_EDGE = 100, 15  # the least that building holds at once

log = logging.getLogger(__name__)


def build_graph(
    raw: RawGraph,
    *,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
    reorder: bool = True,
    lazy_features: bool = False,
    merge: Callable[[RawGraph, BothWays | None], MergedEdges] = EdgesInMemory,
) -> Graph:
    """Prepare a raw graph. `lazy_features` leaves dense ones for `write_store` to stream."""
    _check_size(raw)
    check_both_ways(undirected, undirected_weights)
    labelled = None
    if raw.link_split and raw.edge_labels:
        raw, labelled = hold_out_labelled(raw, raw.link_split)
    elif raw.link_split:
        log.info("Holding out links")
        raw = hold_out_links(
            raw, raw.link_split, undirected or bool(recipe and recipe["undirected"])
        )
    build = partial(
        build_graph,
        undirected=undirected,
        undirected_weights=undirected_weights,
        recipe=recipe,
        reorder=reorder,
        lazy_features=lazy_features,
        merge=merge,
    )
    earlier, raw = tuple(build(make()) for make in raw.earlier), replace(raw, earlier=())
    if raw.has_multigraph and (read := raw.feature_recipe or {}).get("undirected"):
        # A multigraph gives its edges back as they were before, so that is done to them again.
        undirected = True
        undirected_weights = "sum" if sums_directions(read) else undirected_weights
        directed = {"undirected": False, "undirected_weights": "max"}
        raw = replace(raw, feature_recipe=read | directed)
    summed_before = sums_directions(raw.feature_recipe)
    raw, own_recipe = resolve_features(raw, undirected, recipe)
    both_ways: BothWays | None = "max" if own_recipe["undirected"] or raw.undirected else None
    if undirected_weights == "sum" or sums_directions(recipe) or summed_before:
        own_recipe |= {"undirected": True, "undirected_weights": "sum"}
        both_ways = "max" if summed_before else "sum"
        if not summed_before and (raw.feature_recipe or {}).get("undirected"):
            raise InputError(
                f"{raw.origin} has kept only the larger weight of each edge's two directions. To "
                "add them up, start from the data that it was prepared from."
            )
    raw, edge_recipe = resolve_edges(raw, recipe, both_ways is not None)
    own_recipe |= edge_recipe
    own_recipe["version"] = recipe_version(own_recipe)
    raw = with_label_features(raw, labelled, own_recipe)
    labels, splits = resolve_labels(raw, optional=recipe is not None)
    features = None if own_recipe["kind"] == "degrees" else checked_features(raw)

    log.info("Merging %s edges", f"{raw.edges:,}")
    unmerged, added = with_reverses(raw, both_ways is not None) if edge_recipe else (None, 0)
    edges = merge(raw if both_ways or unmerged is None else unmerged, both_ways)
    raw = raw.with_edges(np.empty(0, int))  # to free them
    log.info("Ordering %s nodes", f"{raw.nodes:,}")
    order = np.arange(raw.nodes, dtype=np.int32)
    if reorder:
        order = locality_order(
            edges.sample(), edges.in_degrees.astype(np.int64) + edges.out_degrees
        )
    log.info("Renumbering the edges")
    incoming, outgoing = edges.renumbered(order)
    multigraph = None if unmerged is None else build_multigraph(unmerged, added, order)

    notes, feature_names = [*raw.notes, *edges.notes], raw.feature_names
    if multigraph and multigraph.edges > len(incoming.neighbours):
        notes.append(
            f"Models that read relations or edge features see all {multigraph.edges:,} edges, with "
            "parallel ones and self loops. The others see them merged."
        )
    notes += labels.notes
    notes += [] if edges.symmetric else raw.notes_if_directed
    notes += note_on_case([kind.name for kind in raw.node_types], "node types")
    notes += note_on_case([each.name for each in raw.relations], "relations")
    if recipe is None:
        notes += notes_on_targets(labels)
        if features is not None and "columns" not in own_recipe:  # a table's reader has told
            notes += notes_on_features(raw)
    if features is None:
        features = degree_features(edges.in_degrees, edges.out_degrees)
        feature_names = DEGREE_FEATURE_NAMES
        reason = "There are no features" if raw.features is None else "As for the model"
        notes.append(f"{reason}: made {len(feature_names)} features from each node's degrees.")

    features = reorder_features(features, order)
    if isinstance(features, ReorderedRows) and not lazy_features:
        check_memory(4 * raw.nodes * features.shape[1], f"Holding the features of {raw.origin}")
        features = np.asarray(features)
    targets, target_shifts = settle_targets(labels)
    graph = Graph(
        incoming=incoming,
        outgoing=outgoing,
        loops=edges.loops[order],
        features=cast("np.ndarray", features),
        labels=labels.codes[order],
        splits=np.ascontiguousarray(splits[order]),
        input_rows=order,
        class_names=labels.names,
        fingerprint="",
        notes=tuple(notes),
        ids=raw.ids,
        feature_names=feature_names,
        feature_recipe=own_recipe,
        task=labels.task,
        targets=None if targets is None else targets[order],
        target_shifts=target_shifts,
        types=None if raw.types is None else raw.types[order],
        node_types=recipe_types(own_recipe),
        multigraph=multigraph,
        earlier=earlier,
        links=raw.links and raw.links.renumbered(np.argsort(order)),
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
    recipe, width = graph.feature_recipe, given_width(graph.feature_recipe)
    targets = None if graph.targets is None else graph.targets[nodes_by_row]
    labels = Labels(graph.labels[nodes_by_row], graph.class_names, graph.task, targets)
    fitted = "time" in recipe or graph.links is not None
    raw = RawGraph(
        origin=origin,
        nodes=graph.nodes,
        sources=np.concatenate([rows[neighbours], rows[looped]]),
        targets=np.concatenate([np.repeat(rows, np.diff(incoming.offsets)), rows[looped]]),
        weights=None if weights is None else np.concatenate([weights, loops[looped]]),
        features=None if recipe["kind"] == "degrees" else graph.features[nodes_by_row][:, :width],
        labels=replace(labels, shifts=graph.target_shifts) if fitted else labels,
        types=None if graph.types is None else graph.types[nodes_by_row],
        node_types=given_types(recipe),
        splits=graph.splits[nodes_by_row],
        ids=graph.ids,
        feature_names=graph.feature_names and graph.feature_names[:width],
        feature_recipe=recipe,
        notes=notes_on_drawing(graph.notes),
        earlier=tuple(partial(unbuild_graph, each, origin) for each in graph.earlier),
        links=graph.links and graph.links.renumbered(rows),
    )
    if graph.multigraph:
        raw = with_given_edges(raw, graph.multigraph, rows)
    return shifted(raw, {column: -shift for column, shift in recipe_shifts(recipe).items()})


def without_multigraph(graph: Graph) -> Graph:
    """The graph with its merged edges alone, as if they had had no relations or features."""
    recipe = {key: value for key, value in graph.feature_recipe.items() if key not in EDGE_KEYS}
    recipe["version"] = recipe_version(recipe)
    graph = replace(graph, multigraph=None, feature_recipe=recipe, location=None)
    return replace(graph, fingerprint=fingerprint(graph))


def check_both_ways(undirected: bool, weights: BothWays) -> None:
    if weights not in get_args(BothWays):
        raise InputError(f"--undirected-weights is max or sum, not {weights!r}.")
    if weights == "sum" and not undirected:
        raise InputError("--undirected-weights sum needs --undirected.")


def _check_size(raw: RawGraph) -> None:
    if raw.nodes == 0:
        raise InputError(f"{raw.origin} has no nodes.")
    check_limit("nodes", raw.nodes, raw.origin)
    check_limit("edges", raw.edges, raw.origin)
    held = 0 if current_spill() else raw.edges
    advice = "With prepare --memory-budget, the edges are sorted on disk." * (held > raw.nodes)
    if raw.ids is None and raw.features is None and raw.nodes > 2 * raw.edges:
        advice = "Every number up to the largest in the edges is a node: number the nodes from 0."
    check_memory(
        BYTES_PER_NODE * raw.nodes + BYTES_PER_EDGE * held,
        f"Preparing {raw.origin} ({raw.nodes:,} nodes, {raw.edges:,} edges)",
        advice,
    )


def resolve_features(
    raw: RawGraph, undirected: bool, wanted: Recipe | None
) -> tuple[RawGraph, Recipe]:
    """The graph with the `wanted` types and a column for each, and the recipe that it has then."""
    if wanted is not None:
        check_recipe(wanted)
        raw, undirected = fit_types(raw, wanted), undirected or wanted["undirected"]
    read = raw.feature_recipe or {}
    own: Recipe = {"version": 1, "kind": "given"}
    kept = ("kind", "columns", "roles", "node_roles", "edge_roles", "unlabelled", "time", "links")
    own |= {key: read[key] for key in kept if key in read}
    if raw.features is None or (wanted is not None and wanted["kind"] == "degrees"):
        own.pop("columns", None)
        own |= {"kind": "degrees", "width": len(DEGREE_FEATURE_NAMES)}
        every = tuple(range(own["width"]))
        raw = replace(raw, node_types=tuple(NodeType(kind.name, every) for kind in raw.node_types))
    else:
        own["width"] = int(raw.features.shape[1])
        if not all(kind.columns for kind in raw.node_types):
            raw, own["constant"], own["width"] = with_constant(raw), True, own["width"] + 1
    if raw.node_types:
        own["types"] = [{"name": t.name, "columns": list(t.columns)} for t in raw.node_types]
    if wanted is not None:
        check_same_features(own, wanted, raw.origin)
    if own["kind"] != "degrees":
        fitted = wanted or (read if "time" in read else None)  # to the training period
        shifts = find_feature_shifts(raw) if fitted is None else recipe_shifts(fitted)
        if shifts:
            notes = [] if wanted else [note_on_shifts(raw, shifts)]
            raw = replace(shifted(raw, shifts), notes=(*raw.notes, *notes))
            own["shifts"] = [list(pair) for pair in shifts.items()]
    return raw, own | {"undirected": undirected}
