"""The edges' relations and features, in arrays `edge_type` and `edge_attr`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import Relation
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import RawGraph, counted, listed
from gnndask.graph.relations import check_edge_features, check_multigraph_memory
from gnndask.readers.coercion import as_array, as_numbers, as_strings, distinct_texts, most_common
from gnndask.readers.type_names import name_relations, type_name


def with_edge_type(raw: RawGraph, edge_type: Any, relation_names: Any = None) -> RawGraph:
    """The graph with relations. Numbers count from 0, so a number that no edge has is one too."""
    origin = f"{raw.origin}: edge_type"
    if edge_type is None:
        if relation_names is not None:
            raise InputError(f"{raw.origin}: relation_names needs edge_type.")
        return raw
    values = as_array(edge_type, origin)
    if values.shape not in ((raw.edges,), (raw.edges, 1)):
        raise InputError(f"{origin} has shape {values.shape} for {counted(raw.edges, 'edge')}.")
    values = values.reshape(-1)
    names = None if relation_names is None else _distinct(relation_names, raw.origin)
    if values.dtype.kind in "biuf":
        codes, names = _numbered(values, names, origin)
    else:
        codes, found = name_relations(*distinct_texts(values), origin, "row {}".format)
        names = names or found
        if unknown := sorted(set(found) - set(names)):
            raise InputError(f"{origin} holds {listed(unknown)}, which relation_names lacks.")
        codes = np.array([names.index(name) for name in found], np.uint16)[codes]
    return replace(raw, edge_types=codes if names else None, relations=tuple(map(Relation, names)))


def with_edge_attr(raw: RawGraph, edge_attr: Any, feature_names: Any = None) -> RawGraph:
    """The graph with edge features."""
    if edge_attr is None:
        if feature_names is not None:
            raise InputError(f"{raw.origin}: edge_feature_names needs edge_attr.")
        return raw
    values = edge_matrix(edge_attr, raw.edges, f"{raw.origin}: edge_attr")
    width = values.shape[1]
    names = as_strings(range(width) if feature_names is None else _as_list(feature_names))
    if len(names) != width:
        raise InputError(
            f"{raw.origin} has {counted(len(names), 'edge feature name')} for "
            f"{counted(width, 'edge feature')}."
        )
    return replace(raw, edge_features=values if width else None, edge_feature_names=tuple(names))


def with_unasked(raw: RawGraph, *steps: Callable[[RawGraph], RawGraph]) -> RawGraph:
    """The graph with the relations and edge features that came with it, as each step adds them.

    Nobody asked for them and most models do without, so one that cannot be used is left out.
    """
    for step in steps:
        try:
            check_edge_features(more := step(raw))
            if more.has_multigraph:  # twice, since the graph may yet be made undirected
                width = len(more.edge_feature_names)
                check_multigraph_memory(more.nodes, 2 * more.edges, width, more.origin)
            raw = more
        except InputError as error:
            raw = replace(raw, notes=(*raw.notes, f"{error} Left that array out."))
    return replace(raw, feature_recipe={"unasked": True})


def edge_matrix(edge_attr: Any, edges: int, origin: str) -> np.ndarray:
    values = as_numbers(edge_attr, origin)
    if values.ndim > 2 or len(values) != edges:
        raise InputError(f"{origin} has shape {values.shape}; it should be ({edges:,}, width).")
    values = values[:, None] if values.ndim == 1 else values
    check_limit("edge features", values.shape[1], origin)
    return values


def _numbered(
    values: np.ndarray, names: tuple[str, ...] | None, origin: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    whole = np.isfinite(values) & (values >= 0)
    if values.dtype.kind == "f":
        whole &= values == np.floor(values)
    if len(bad := np.flatnonzero(~whole)):
        raise InputError(
            f"{origin} holds {values[bad[0]]} in row {bad[0]} ({counted(len(bad), 'such row')}). "
            "A relation is a whole number from 0, or a name."
        )
    count = int(values.max()) + 1 if len(values) else 0
    check_limit("relations", count, origin, "Number them from 0, or give them as text.")
    if names is not None and count > len(names):
        raise InputError(
            f"{origin} holds {count - 1}, but there are {counted(len(names), 'relation name')}, "
            "numbered from 0."
        )
    return values.astype(np.uint16), names or tuple(map(str, range(count)))


def _distinct(relation_names: Any, origin: str) -> tuple[str, ...]:
    names = tuple(map(type_name, _as_list(relation_names)))
    check_limit("relations", len(names), origin)
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: the relation name {most_common(names)!r} is given twice.")
    return names


def _as_list(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)
