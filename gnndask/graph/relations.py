"""A raw graph's relations and edge features: checked, put in a model's order, and reversed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import NodeType, Relation
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.multigraph import Multigraph, owners_of
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import (
    Recipe,
    check_same_features,
    recipe_part,
    recipe_relations,
    recipe_shifts,
    relation_entries,
)
from gnndask.graph.shifts import find_feature_shifts, note_on_shifts, shifted
from gnndask.graph.spill import BYTES_PER_NODE, PROCESS_BYTES, blocks_of, current_spill

ONLY_RELATION = Relation("edges")  # of edges that have none, once their reverses get one
BYTES_PER_EDGE, BYTES_PER_VALUE = 80, 12  # what building a multigraph holds at once


def resolve_edges(raw: RawGraph, wanted: Recipe | None, both_ways: bool) -> tuple[RawGraph, Recipe]:
    """The graph with the `wanted` relations and edge features, and the recipe's keys for them.

    Its relations then include the reverse ones, which `with_reverses` fills.
    """
    try:
        raw = raw if wanted is None else _fit(raw, wanted)
    except InputError:
        if "unread" not in (wanted := wanted or {}):
            raise
        raw, wanted = replace(raw, reverse_relations="reverse_relations" in wanted), None
    if wanted is not None and both_ways and not wanted["undirected"] and not raw.undirected:
        _refuse_unknown_reverses(raw, wanted)
    if wanted is None and (raw.reverse_relations or both_ways):
        raw = _with_reverse_relations(raw)
    if wanted is None and not both_ways:
        raw = replace(raw, notes=(*raw.notes, *_note_on_unreached(raw.relations)))
    own: Recipe = {"relations": relation_entries(raw.relations)} if raw.relations else {}
    own |= {"reverse_relations": True} if raw.reverse_relations else {}
    check_limit("relations", len(raw.relations), raw.origin)
    if raw.has_multigraph:
        own |= {"unasked": True} if "unasked" in (wanted or raw.feature_recipe or {}) else {}
        check_limit("edge features", width := len(raw.edge_feature_names), raw.origin)
        doubled = both_ways or raw.reverse_relations
        check_multigraph_memory(raw.nodes, raw.edges * (1 + doubled), width, raw.origin)
    if raw.edge_features is not None:
        raw, own["edge_features"] = _settle_features(raw, wanted)
    return raw, own


def check_multigraph_memory(nodes: int, edges: int, width: int, origin: str) -> None:
    """Refuse more edges than can be sorted in memory, which is done even while spilling."""
    size, advice = (BYTES_PER_EDGE + BYTES_PER_VALUE * width) * edges, ""
    if current_spill():
        size += PROCESS_BYTES + BYTES_PER_NODE * nodes
        advice = "Edges with relations or features are not kept on disk: allow more memory."
    check_memory(size, f"Sorting the {edges:,} edges of {origin} by relation", advice)


def given_relations(recipe: Recipe) -> tuple[Relation, ...]:
    """The relations as a reader finds them: without the reverse ones that building adds."""
    return tuple(each for each in recipe_relations(recipe) if each.reverses is None)


def model_relation_indices(names: Sequence[str], recipe: Recipe, origin: str) -> np.ndarray:
    """Each of these relations' number among the model's."""
    known = {each.name: index for index, each in enumerate(given_relations(recipe))}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{origin} has relations that the model was not trained on: {listed(unknown)}. It "
            f"knows {listed([*known])}. Leave those edges out, or train again with them."
        )
    return np.array([known[name] for name in names], np.uint16)


def check_edge_features(raw: RawGraph) -> None:
    if raw.edge_features is None:
        return
    for block, values in blocks_of(raw.edge_features):
        if len(bad := np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max))):
            row, column = block.start + bad[0, 0], bad[0, 1]
            raise InputError(
                f"{raw.origin}: edge feature {raw.edge_feature_names[column]!r} holds "
                f"{raw.edge_features[row, column]} in row {row}, the edge from "
                f"{raw.node_name(int(raw.sources[row]))} to {raw.node_name(int(raw.targets[row]))}"
                ". Features must be finite float32 numbers."
            )


def with_reverses(raw: RawGraph, both_ways: bool) -> tuple[RawGraph, int]:
    """The graph with reverse edges after its own, and how many those are.

    Each edge is reversed into the relation that reverses its own, if there is one. Otherwise,
    with `both_ways`, it is reversed within its relation, unless just such an edge is there.
    """
    relations = raw.relations or (ONLY_RELATION,)
    reversing = {each.reverses: index for index, each in enumerate(relations)}
    places = np.array([reversing.get(each.name, -1) for each in relations])
    within = np.array([both_ways and each.source == each.target for each in relations])
    within &= (places < 0) & (not raw.reverse_relations)
    if not (within.any() or np.any(places >= 0)):
        return raw, 0
    kinds = np.zeros(raw.edges, np.uint16) if raw.edge_types is None else raw.edge_types
    rows = np.concatenate([np.flatnonzero(places[kinds] >= 0), _one_way(raw, within[kinds])])
    places[within] = np.flatnonzero(within)
    return replace(
        raw.with_edges(np.concatenate([np.arange(raw.edges), rows])),
        sources=np.concatenate([raw.sources, raw.targets[rows]]),
        targets=np.concatenate([raw.targets, raw.sources[rows]]),
        edge_types=np.append(kinds, places[kinds[rows]].astype(np.uint16)),
    ), len(rows)


def build_multigraph(raw: RawGraph, added: int, order: np.ndarray) -> Multigraph:
    """The multigraph whose node i is row order[i]. The last `added` edges are reverses."""
    numbers = np.empty(raw.nodes, np.int32)
    numbers[order] = np.arange(raw.nodes)
    weighted = raw.weights is not None and bool(np.any(raw.weights != 1))
    return Multigraph.from_edges(
        raw.nodes,
        numbers[raw.sources.astype(np.int32, copy=False)],
        numbers[raw.targets.astype(np.int32, copy=False)],
        weights=raw.weights if weighted else None,
        relations=raw.edge_types,
        features=raw.edge_features,
        relation_names=[each.name for each in raw.relations],
        feature_names=raw.edge_feature_names,
        added=np.arange(raw.edges) >= raw.edges - added if added else None,
    )


def with_given_edges(raw: RawGraph, multigraph: Multigraph, rows: np.ndarray) -> RawGraph:
    """`raw`, with the edges that a multigraph was built from. `rows` are the nodes' input rows."""
    recipe = raw.feature_recipe or {}
    edges = multigraph.incoming.rows(0, raw.nodes)
    raw = replace(
        raw,
        sources=rows[edges.neighbours],
        targets=rows[owners_of(edges)],
        weights=edges.weights,
        edge_types=edges.relations if multigraph.relations else None,
        relations=given_relations(recipe),
        edge_features=edges.features if multigraph.feature_names else None,
        edge_feature_names=multigraph.feature_names,
        reverse_relations="reverse_relations" in recipe,
    )
    if multigraph.added is not None:
        raw = raw.with_edges(~np.asarray(multigraph.added))
        raw = replace(raw, undirected=not raw.reverse_relations)
    if shifts := recipe_shifts(recipe.get("edge_features", {})):
        restored = shifted(_as_nodes(raw), {column: -by for column, by in shifts.items()})
        raw = replace(raw, edge_features=restored.features)
    return raw


def _with_reverse_relations(raw: RawGraph) -> RawGraph:
    """Append a reverse for each relation or, unless that was asked, for those between two types."""
    if raw.reverse_relations and not raw.relations:
        raw = _in_one_relation(raw)
    names = {each.name for each in raw.relations}
    lacking = [each for each in raw.relations if each.reverse.name not in names]
    present = {each.reverse.name for each in raw.relations}
    added = [
        each.reverse
        for each in lacking
        if each.name not in present and (raw.reverse_relations or each.source != each.target)
    ]
    if not added:
        return raw
    note = f"Added the reverse relations {listed([each.name for each in added])}."
    return replace(raw, relations=(*raw.relations, *added), notes=(*raw.notes, note))


def _note_on_unreached(relations: Sequence[Relation]) -> list[str]:
    unreached = sorted({str(r.source) for r in relations} - {str(r.target) for r in relations})
    note = (
        f"No relation leads to the type {listed(unreached)}, whose nodes so get no messages. "
        "prepare --reverse-relations adds the way back."
    )
    return [note] if unreached else []


def _refuse_unknown_reverses(raw: RawGraph, wanted: Recipe) -> None:
    """Refuse to reverse edges into a relation that the model has no weights for."""
    names = {each.name for each in raw.relations}
    for each in () if "unread" in wanted else given_relations(wanted):
        if each.source != each.target and each.reverse.name not in names:
            raise InputError(
                f"--undirected would add the relation {each.reverse.name!r}, which the model was "
                "not trained on."
            )


def _in_one_relation(raw: RawGraph) -> RawGraph:
    return replace(raw, edge_types=np.zeros(raw.edges, np.uint16), relations=(ONLY_RELATION,))


def _one_way(raw: RawGraph, among: np.ndarray) -> np.ndarray:
    """The rows, of those that `among` marks, that no equal edge the other way pairs with."""
    rows = np.flatnonzero(among & (raw.sources != raw.targets))
    edges = raw.with_edges(rows)
    keys = [np.minimum(edges.sources, edges.targets), np.maximum(edges.sources, edges.targets)]
    keys += [values for values in (edges.edge_types, edges.weights) if values is not None]
    keys += [] if edges.edge_features is None else list(edges.edge_features.T)
    backward = edges.sources > edges.targets
    order = np.lexsort([backward, *keys])
    first = np.arange(len(rows)) == 0
    for key in keys:
        first[1:] |= key[order[1:]] != key[order[:-1]]
    # Equal edges lie together, the forward ones first. They pair off from the two ends inwards.
    group, starts = np.cumsum(first) - 1, np.flatnonzero(first)
    sizes = np.bincount(group)
    back = np.bincount(group[backward[order]], minlength=len(sizes))
    pairs, rank = np.minimum(back, sizes - back)[group], np.arange(len(rows)) - starts[group]
    return np.sort(rows[order[(rank >= pairs) & (rank < sizes[group] - pairs)]])


def _fit(raw: RawGraph, wanted: Recipe) -> RawGraph:
    """The graph with the model's relations and edge features, in its order. Some may be absent."""
    relations = recipe_relations(wanted)
    raw = replace(raw, reverse_relations="reverse_relations" in wanted)
    if raw.relations and not relations:
        note = "Ignored the relations, as the model was trained without them."
        raw = replace(raw, edge_types=None, relations=(), notes=(*raw.notes, note))
    elif relations and not raw.relations:
        if raw.edges and relations[0].name != ONLY_RELATION.name:
            raise InputError(
                f"{raw.origin} has no relations, and the model needs them: "
                f"{listed([each.name for each in given_relations(wanted)])}. Give a table for "
                "each or --edge-type-column, or edge_type for arrays."
            )
        raw = _in_one_relation(raw)
    if raw.edge_types is None:
        return _fit_features(raw, wanted, {None: (ONLY_RELATION, ONLY_RELATION)})
    present = np.flatnonzero(np.bincount(raw.edge_types)).tolist()
    places = np.zeros(len(raw.relations), np.uint16)
    names = [raw.relations[index].name for index in present]
    places[present] = model_relation_indices(names, wanted, raw.origin)
    pairs = {index: (raw.relations[index], relations[places[index]]) for index in present}
    fitted = _fit_features(raw, wanted, pairs)
    return replace(fitted, edge_types=places[raw.edge_types], relations=relations)


def _fit_features(
    raw: RawGraph, wanted: Recipe, pairs: dict[Any, tuple[Relation, Relation]]
) -> RawGraph:
    """Move the columns of each relation that has edges to where the model has that relation's."""
    if (theirs := wanted.get("edge_features")) is None:
        note = "Ignored the edge features, as the model was trained without them."
        notes = (*raw.notes, *[note] * (raw.edge_features is not None))
        return replace(raw, edge_features=None, edge_feature_names=(), notes=notes)
    ours = _features_recipe(raw)
    moves: dict[tuple[Any, Any], list[int]] = {}
    for index, (own, known) in pairs.items() if raw.edges else ():
        old, new = own.columns_among(ours["width"]), known.columns_among(theirs["width"])
        if (old, new) not in moves and (old or new):
            edge = "an edge" if index is None else f"an edge of the relation {own.name!r}"
            origin = f"{raw.origin}: {edge}"
            check_same_features(recipe_part(ours, old), recipe_part(theirs, new), origin)
        moves[old, new] = [*moves.get((old, new), ()), index]
    given = np.empty((raw.edges, 0), np.float32) if raw.edge_features is None else raw.edge_features
    if ours["width"] != theirs["width"] or any(old != new for old, new in moves):
        moved = np.zeros((raw.edges, theirs["width"]), given.dtype)
        for (old, new), indices in moves.items():
            rows = np.flatnonzero(np.isin(np.asarray(raw.edge_types), indices))
            moved[np.ix_(rows, new)] = given[np.ix_(rows, old)]
        given = moved
    return replace(raw, edge_features=given, edge_feature_names=tuple(theirs["names"]))


def _features_recipe(raw: RawGraph) -> Recipe:
    read = (raw.feature_recipe or {}).get("edge_features", {})
    own = {"kind": "given", "width": len(raw.edge_feature_names)}
    own |= {key: read[key] for key in ("kind", "columns") if key in read}
    return own | {"names": list(raw.edge_feature_names)}


def _settle_features(raw: RawGraph, wanted: Recipe | None) -> tuple[RawGraph, Recipe]:
    """The graph with finite float32 edge features, less any shifts, and the recipe for them."""
    check_edge_features(raw)
    edges, notes = _as_nodes(raw), []
    if wanted is None:
        own = _features_recipe(raw)
        read = raw.feature_recipe or {}
        if "time" in read:  # they were fitted to the training period
            shifts = recipe_shifts(read.get("edge_features", {}))
        else:
            shifts = find_feature_shifts(edges) if raw.edges else {}
        if shifts:
            own["shifts"] = [list(pair) for pair in shifts.items()]
    else:
        own = wanted["edge_features"]
    if (shifts := recipe_shifts(own)) and wanted is None:
        notes.append(note_on_shifts(edges, shifts))
    edges = shifted(edges, shifts)
    features = np.asarray(edges.features, np.float32)
    return replace(raw, edge_features=features, notes=(*raw.notes, *notes)), own


def _as_nodes(raw: RawGraph) -> RawGraph:
    """The edges as the nodes of another graph, typed by relation, for what handles features."""
    width = len(raw.edge_feature_names)
    typed = any(each.columns is not None for each in raw.relations)
    return RawGraph(
        raw.origin,
        raw.edges,
        raw.sources[:0],
        raw.targets[:0],
        features=raw.edge_features,
        feature_names=raw.edge_feature_names,
        types=raw.edge_types if typed else None,
        node_types=tuple(NodeType(r.name, r.columns_among(width)) for r in raw.relations if typed),
    )
