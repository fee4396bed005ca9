"""Graphs from PyTorch Geometric's `Data` and `HeteroData`, read by attribute and never imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import BothWays, Relation, TaskName
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe
from gnndask.readers.arrays import check_ends, edge_ends, read_arrays
from gnndask.readers.coercion import as_array, as_numbers
from gnndask.readers.edge_arrays import edge_matrix, with_edge_attr, with_edge_type, with_unasked
from gnndask.readers.targets import check_task
from gnndask.readers.type_names import type_name

_MASKS = ("train_mask", "val_mask", "test_mask")


def from_pyg(
    data: Any,
    *,
    task: TaskName | None = None,
    target_names: Sequence[str] | None = None,
    reverse_relations: bool = False,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
) -> Graph:
    """Reads the attributes that `from_arrays` takes by the same names, such as `edge_attr`.

    Of `HeteroData`, the nodes come type after type, with ids such as `paper:0`, and each edge type
    is a relation, named like `author:writes:paper`. The other arguments are those of `from_arrays`.
    """
    check_task(task)
    notes = []
    if hasattr(data, "to_homogeneous") and data.node_types:
        arrays, steps = _typed_nodes(data) | _typed_edges(data), (_typed_relations, _typed_attr)
        if len(labelled := [kind for kind in data.node_types if "y" in data[kind]]) > 1:
            notes.append(f"Took y to mean the same in the types {listed(labelled)}.")
    elif getattr(data, "edge_index", None) is not None:
        arrays, steps = _arrays(data), (_relations, _attr)
    else:
        raise InputError(
            f"from_pyg needs one Data object with an edge_index, and got {type(data).__name__}. "
            "Pass dataset[0] for a data set."
        )
    masks = [arrays.pop(name, None) for name in _MASKS]
    raw = read_arrays("The graph", **arrays, task=task, masks=masks, class_names=target_names)
    raw = with_unasked(raw, *(partial(step, data=data) for step in steps))
    return build_graph(
        replace(raw, notes=(*notes, *raw.notes), reverse_relations=reverse_relations),
        undirected=undirected,
        undirected_weights=undirected_weights,
        recipe=recipe,
    )


def _relations(raw: RawGraph, data: Any) -> RawGraph:
    if "edge_type" not in data:
        return raw
    if not (kinds := getattr(data, "_edge_type_names", None)):  # which `to_homogeneous` leaves
        return with_edge_type(raw, data["edge_type"])
    return _named(raw, data["edge_type"], kinds)


def _typed_relations(raw: RawGraph, data: Any) -> RawGraph:
    counts = _counts(data)
    return _named(raw, np.repeat(np.arange(len(counts)), counts), data.edge_types)


def _counts(data: Any) -> list[int]:
    return [len(edge_ends(data[kind]["edge_index"], str(kind))[0]) for kind in data.edge_types]


def _named(raw: RawGraph, numbers: Any, kinds: Sequence[tuple[str, str, str]]) -> RawGraph:
    relations = tuple(Relation.between(*map(type_name, kind)) for kind in kinds)
    raw = with_edge_type(raw, numbers, [each.name for each in relations])
    return replace(raw, relations=relations)


def _attr(raw: RawGraph, data: Any) -> RawGraph:
    return with_edge_attr(raw, data["edge_attr"]) if "edge_attr" in data else raw


def _typed_attr(raw: RawGraph, data: Any) -> RawGraph:
    """Relations whose `edge_attr` are equally wide share its columns. The others lie beside."""
    if not raw.relations:
        return raw
    counts = _counts(data)
    given = {
        index: edge_matrix(data[kind]["edge_attr"], count, f"The edge type {kind}: edge_attr")
        for index, (kind, count) in enumerate(zip(data.edge_types, counts, strict=True))
        if "edge_attr" in data[kind]
    }
    if not (widths := sorted({values.shape[1] for values in given.values()} - {0})):
        return raw
    check_limit("edge features", sum(widths), "The graph: edge_attr")
    starts = dict(zip([0, *widths], [0, *accumulate(widths, initial=0)], strict=False))
    joined = np.zeros((raw.edges, sum(widths)), np.result_type(*given.values()))
    relations, ends = [replace(each, columns=()) for each in raw.relations], np.cumsum(counts)
    for index, values in given.items():
        columns = range(start := starts[values.shape[1]], start + values.shape[1])
        joined[ends[index] - counts[index] : ends[index], start : columns.stop] = values
        own = None if len(columns) == sum(widths) else tuple(columns)
        relations[index] = replace(relations[index], columns=own)
    return replace(with_edge_attr(raw, joined), relations=tuple(relations))


def _arrays(data: Any) -> dict[str, Any]:
    names = ("edge_index", "x", "y", *_MASKS, "edge_weight", "node_type", "num_nodes")
    # Data guesses `num_nodes`, with a warning, unless it was set.
    found = {name: data[name] for name in names if name in data}
    if "node_type" in found and (types := getattr(data, "_node_type_names", None)):
        # `to_homogeneous` numbers the types in an order that another graph may not share.
        found["node_type"] = np.array(types)[as_array(found["node_type"], "node_type")]
    return found


def _typed_nodes(data: Any) -> dict[str, Any]:
    sizes = _sizes(data)
    found = {
        "node_type": np.repeat(list(sizes), list(sizes.values())),
        "ids": np.array([f"{k}:{row}" for k, size in sizes.items() for row in range(size)], object),
        "x": {kind: data[kind]["x"] for kind in sizes if "x" in data[kind]},
    }
    for name, absent in {"y": np.nan, **dict.fromkeys(_MASKS, False)}.items():
        found[name] = _joined({kind: data[kind] for kind in sizes}, sizes, name, absent)
    return found


def _typed_edges(data: Any) -> dict[str, Any]:
    sizes = _sizes(data)
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    parts = {}
    for kind in data.edge_types:
        origin, source, target = f"The edge type {kind}", kind[0], kind[-1]
        if "edge_index" not in data[kind] or source not in sizes or target not in sizes:
            raise InputError(f"{origin} needs an edge_index between two of {listed([*sizes])}.")
        sources, targets = edge_ends(data[kind]["edge_index"], origin)
        check_ends(sources, targets, (sizes[source], sizes[target]), origin)
        offsets = np.array([[starts[source]], [starts[target]]])
        parts[kind] = np.stack([sources, targets]).astype(np.int64) + offsets
    counts = {kind: part.shape[1] for kind, part in parts.items()}
    return {
        "edge_index": np.hstack([np.empty((2, 0), np.int64), *parts.values()]),
        "edge_weight": _joined({kind: data[kind] for kind in parts}, counts, "edge_weight", 1),
    }


def _sizes(data: Any) -> dict[str, int]:
    sizes = {kind: data[kind].num_nodes for kind in data.node_types}
    if unknown := [kind for kind, size in sizes.items() if size is None]:
        raise InputError(f"The node types {listed(unknown)} need x or num_nodes.")
    return sizes


def _joined(
    stores: Mapping[Any, Any], sizes: Mapping[Any, int], name: str, absent: float
) -> np.ndarray | None:
    """Every type's array of that name, end to end. A type that has none gets `absent`."""
    given = {
        k: as_numbers(store[name], f"{k}: {name}") for k, store in stores.items() if name in store
    }
    if not given:
        return None
    rest = next(iter(given.values())).shape[1:]
    for kind, array in given.items():
        if array.shape != (sizes[kind], *rest):
            raise InputError(f"{kind}: {name} has shape {array.shape}, not {(sizes[kind], *rest)}.")
    return np.concatenate(
        [given[k] if k in given else np.full((size, *rest), absent) for k, size in sizes.items()]
    )
