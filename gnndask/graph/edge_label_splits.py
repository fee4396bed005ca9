"""Splits a graph's labelled edges. Those that are held out pass no message."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, TRAIN
from gnndask.graph.labelled_edges import LabelledEdges
from gnndask.graph.link_splits import draw_splits, link_edges, unordered_keys, with_link_relation
from gnndask.graph.links import HeldOut, Links
from gnndask.graph.raw import Labels, RawGraph, counted, note_on_case
from gnndask.graph.recipe import Recipe, have_same_columns, link_feature_columns, recipe_shifts
from gnndask.graph.relations import resolve_edges
from gnndask.graph.shifts import settle_targets
from gnndask.link_options import LinkSplit


def hold_out_labelled(raw: RawGraph, options: LinkSplit) -> tuple[RawGraph, RawGraph]:
    """The graph with its `links` and without held-out edges; and that of the labelled edges."""
    given = raw.edge_labels
    assert given
    edges, known = np.column_stack([raw.sources, raw.targets]), given.codes != NO_LABEL
    if not known.any():
        raise InputError(f"No edge of {raw.origin} has a label in the column of --edge-label.")
    if options.relation is None and raw.edge_types is not None:
        kinds = np.unique(raw.edge_types[known])
        options = replace(
            options, relation=raw.relations[kinds[0]].name if len(kinds) < 2 else None
        )
    predicted, sources, candidates = link_edges(raw, edges, options)
    rows = np.flatnonzero(predicted & known)

    # A pair's edges are drawn together, since a reverse or a repeat would give the label away.
    splits = np.full(raw.edges, TRAIN, np.uint8) if raw.edge_splits is None else raw.edge_splits
    joined, pair_of = np.unique(unordered_keys(edges[rows]), return_inverse=True)
    by_pair, splits = np.full(len(joined), TRAIN, np.uint8), splits.copy()
    np.maximum.at(by_pair, pair_of, splits[rows])
    free = by_pair[pair_of] == TRAIN
    notes = draw_splits(raw, joined, by_pair, options)
    splits[rows[free]] = by_pair[pair_of[free]]
    if not np.any(splits[rows] == TRAIN):
        raise InputError(f"The split of {raw.origin} leaves no labelled edge for training.")
    if count := int(np.count_nonzero(predicted & ~known)):
        notes.append(f"Found {counted(count, 'edge')} with no label.")
    notes += note_on_case(given.names, "classes")

    values = None if given.targets is None else given.targets[rows]
    targets, shifts = settle_targets(replace(given, codes=given.codes[rows], targets=values))
    pairs, no_pairs = edges[rows].astype(np.int32), np.empty((0, 2), np.int32)
    no_features = np.empty((len(rows), 0), np.float32)
    labelled = LabelledEdges(pairs, no_features, given.codes[rows], splits[rows, None], targets)
    none = HeldOut(no_pairs, no_pairs, no_pairs[:, :0])
    links = Links(pairs[splits[rows] == TRAIN], (none, none), sources, candidates, False, labelled)
    unlabelled = np.full(raw.nodes, NO_LABEL, np.int32)
    raw = replace(
        with_link_relation(raw, options),
        labels=Labels(unlabelled, given.names, given.task, None, given.notes, shifts),
        splits=None,
        links=links,
        link_split=None,
        edge_labels=None,
        notes=(*raw.notes, *notes),
    )
    return raw.with_edges(splits == TRAIN), raw.with_edges(rows)


def with_label_features(raw: RawGraph, labelled: RawGraph | None, recipe: Recipe) -> RawGraph:
    """The graph whose labelled edges have their features as the recipe makes them.

    Without the `labelled` edges as they were read, those with other features are given up.
    """
    if not (raw.links and raw.links.labelled):
        return raw
    own = raw.links.labelled
    if labelled is not None and (columns := link_feature_columns(recipe)):
        features = np.asarray(resolve_edges(labelled, recipe, False)[0].edge_features)[:, columns]
        return replace(raw, links=replace(raw.links, labelled=replace(own, features=features)))
    made, wanted = (each.get("edge_features") for each in (raw.feature_recipe or {}, recipe))
    if labelled is not None or not (made and wanted):
        return raw
    if have_same_columns(made, wanted):
        then, now = recipe_shifts(made), recipe_shifts(wanted)
        moves = [then.get(at, 0) - now.get(at, 0) for at in link_feature_columns(recipe)]
        own = replace(own, features=(own.features + moves).astype(np.float32))
        return replace(raw, links=replace(raw.links, labelled=own))
    note = "Left out the edges' labels, whose features were made otherwise than the model's."
    links = replace(raw.links, labelled=None)
    return replace(raw, links=links, labels=None, notes=(*raw.notes, note))
