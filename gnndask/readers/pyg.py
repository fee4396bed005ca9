"""Graphs from PyTorch Geometric's `Data` and `HeteroData`, read by attribute and never imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import BothWays, TaskName
from gnndask.graph.raw import listed
from gnndask.graph.recipe import Recipe
from gnndask.readers.arrays import check_ends, edge_ends, from_arrays
from gnndask.readers.coercion import as_array, as_numbers

_MASKS = ("train_mask", "val_mask", "test_mask")


def from_pyg(
    data: Any,
    *,
    task: TaskName | None = None,
    target_names: Sequence[str] | None = None,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
) -> Graph:
    """Reads `edge_index`, `x`, `y`, the three masks, `edge_weight`, `node_type` and `num_nodes`.

    Of `HeteroData`, the nodes come type after type, with ids such as `paper:0`, and the edges of
    all types become one set. The other arguments are those of `from_arrays`.
    """
    notes = []
    if hasattr(data, "to_homogeneous") and data.node_types:
        arrays = _typed_nodes(data) | _typed_edges(data)
        if len(data.edge_types) > 1:
            notes.append(f"Merged {len(data.edge_types)} edge types: all pass messages alike.")
        if len(labelled := [kind for kind in data.node_types if "y" in data[kind]]) > 1:
            notes.append(f"Took y to mean the same in the types {listed(labelled)}.")
    elif getattr(data, "edge_index", None) is not None:
        arrays = _arrays(data)
    else:
        raise InputError(
            f"from_pyg needs one Data object with an edge_index, and got {type(data).__name__}. "
            "Pass dataset[0] for a data set."
        )
    graph = from_arrays(
        **arrays,
        task=task,
        target_names=target_names,
        undirected=undirected,
        undirected_weights=undirected_weights,
        recipe=recipe,
    )
    return replace(graph, notes=(*notes, *graph.notes))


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
