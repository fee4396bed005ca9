"""Graphs from arrays in memory, under PyG's names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, SPLITS, Graph
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import RawGraph, counted
from gnndask.graph.recipe import Recipe
from gnndask.graph.rows import row_blocks
from gnndask.graph.texts import Texts
from gnndask.readers.coercion import as_array, as_numbers, as_sparse
from gnndask.readers.labels import Classes, encode_labels, from_one_hot


def from_arrays(
    edge_index: Any,
    x: Any = None,
    y: Any = None,
    *,
    train_mask: Any = None,
    val_mask: Any = None,
    test_mask: Any = None,
    edge_weight: Any = None,
    num_nodes: int | None = None,
    ids: Any = None,
    class_names: Sequence[str] | None = None,
    feature_names: Sequence[str] | None = None,
    undirected: bool = False,
    recipe: Recipe | None = None,
    reorder: bool = True,
) -> Graph:
    """A graph from NumPy arrays, lists or tensors of any real dtype.

    Args:
        edge_index: [2, edges], sources first. Messages go from source to target.
        x: [nodes, width], dense or SciPy sparse. Without it, degrees are the features.
        y: a class per node, as a number, text or a one-hot row; -1, NaN or None for no label.
        train_mask, val_mask, test_mask: [nodes], or [nodes, splits]. Without any, one is drawn.
        edge_weight: [edges], not negative. The weights of repeated edges add up.
        num_nodes: needed only when no node array gives the count.
        ids: a distinct name for each node, used in predictions in place of its row number.
        class_names: names for the class numbers in `y`.
        undirected: add the reverse of every edge.
        recipe: a trained model's `feature_recipe`, to make the features as they were for it.
        reorder: False keeps the input order, which is slower to train on.
    """
    raw = read_arrays(
        "The graph",
        edge_index,
        x,
        y,
        masks=(train_mask, val_mask, test_mask),
        edge_weight=edge_weight,
        num_nodes=num_nodes,
        ids=ids,
        class_names=class_names,
        feature_names=feature_names,
    )
    return build_graph(raw, undirected=undirected, recipe=recipe, reorder=reorder)


def read_arrays(
    origin: str,
    edge_index: Any,
    x: Any = None,
    y: Any = None,
    *,
    masks: Sequence[Any] = (None, None, None),
    edge_weight: Any = None,
    num_nodes: int | None = None,
    ids: Any = None,
    class_names: Any = None,
    feature_names: Any = None,
) -> RawGraph:
    """Check the arrays against each other. The readers of every array format end here."""
    sources, targets = _edge_ends(edge_index, f"{origin}: edge_index")
    features = None if x is None else _features(x, f"{origin}: x")
    y = None if y is None else as_array(y, f"{origin}: y")
    ids = None if ids is None else _ids(ids, f"{origin}: ids")
    masks = [
        None if mask is None else as_numbers(mask, f"{origin}: {split}_mask")
        for split, mask in zip(SPLITS, masks, strict=True)
    ]

    node_arrays = {"x": features, "y": y, "ids": ids}
    counts = {name: array.shape[0] for name, array in node_arrays.items() if array is not None}
    if num_nodes is not None:
        counts["num_nodes"] = int(num_nodes)
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
        raise InputError(f"{origin}: the arrays disagree on the number of nodes: {found}.")
    known = [*counts.values(), *(max(mask.shape) for mask in masks if mask is not None)]
    nodes = known[0] if known else _highest_node(sources, targets) + 1
    check_limit("nodes", nodes, origin)
    _check_ends(sources, targets, nodes, origin)

    labels, classes = (None, ()) if y is None else _labels(y, class_names, f"{origin}: y")
    raw = RawGraph(
        origin=origin,
        nodes=nodes,
        sources=sources,
        targets=targets,
        weights=None if edge_weight is None else _weights(edge_weight, sources, targets, origin),
        features=features,
        labels=labels,
        class_names=classes,
        ids=ids,
        feature_names=_feature_names(feature_names, features, origin),
    )
    return replace(raw, splits=splits_from_masks(masks, raw))


def _edge_ends(edge_index: Any, origin: str) -> tuple[np.ndarray, np.ndarray]:
    ends = as_numbers(edge_index, origin)
    if ends.size == 0:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    if ends.ndim != 2 or 2 not in ends.shape:
        raise InputError(f"{origin} has shape {ends.shape}; it should be (2, edges).")
    sources, targets = ends if len(ends) == 2 else ends.T
    return sources, targets


def _highest_node(sources: np.ndarray, targets: np.ndarray) -> int:
    return max(int(end.max(initial=0, where=np.isfinite(end))) for end in (sources, targets))


def _check_ends(sources: np.ndarray, targets: np.ndarray, nodes: int, origin: str) -> None:
    def strays(ends: np.ndarray) -> np.ndarray:
        outside = (ends < 0) | (ends >= nodes)
        return outside | (ends != np.floor(ends)) if ends.dtype.kind == "f" else outside

    first, count = 0, 0
    for block in row_blocks(sources.shape):
        bad = strays(sources[block]) | strays(targets[block])
        if not count:
            first = block.start + int(bad.argmax())
        count += int(np.count_nonzero(bad))
    if count:
        raise InputError(
            f"{origin}: edge {first} goes from {sources[first]} to {targets[first]}, but the "
            f"nodes are numbered from 0 to {nodes - 1} ({counted(count, 'such edge')})."
        )


def _weights(values: Any, sources: np.ndarray, targets: np.ndarray, origin: str) -> np.ndarray:
    weights = as_numbers(values, f"{origin}: edge_weight")
    if weights.shape not in ((len(sources),), (len(sources), 1)):
        raise InputError(
            f"{origin}: edge_weight has shape {weights.shape} for {counted(len(sources), 'edge')}."
        )
    weights = weights.reshape(-1)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        row = bad[0]
        raise InputError(
            f"{origin}: edge_weight is {weights[row]} in row {row}, the edge from {sources[row]} "
            f"to {targets[row]} ({counted(len(bad), 'such row')}). Weights must be finite and "
            "not negative."
        )
    return weights


def _features(x: Any, origin: str) -> Any:
    features: Any = as_sparse(x, origin)
    if features is None:
        features = as_numbers(x, origin)
    if features.ndim > 2:
        raise InputError(f"{origin} has shape {features.shape}; it should be (nodes, width).")
    if features.ndim == 1:
        features = features.reshape(-1, 1)
    return features if features.shape[1] else None


def _labels(y: np.ndarray, class_names: Any, origin: str) -> Classes:
    if y.ndim > 2 or (y.ndim == 2 and y.shape[1] == 0):
        raise InputError(f"{origin} has shape {y.shape}; it should hold one class per node.")
    if y.ndim == 2 and y.shape[1] > 1:
        labels, found = from_one_hot(as_numbers(y, origin), origin)
    else:
        labels, found = encode_labels(y.reshape(-1), origin, "row {}".format)
    if class_names is None:
        return labels, found
    names = tuple(_strings(class_names))
    check_limit("classes", len(names), origin)
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: the class name {_most_common(names)!r} is given twice.")
    if unnamed := [name for name in found if not name.isdecimal() or int(name) >= len(names)]:
        raise InputError(
            f"{origin} holds the label {unnamed[0]}, but there are {len(names)} classes, "
            "numbered from 0."
        )
    return np.array([*map(int, found), NO_LABEL], np.int32)[labels], names


def _ids(values: Any, origin: str) -> np.ndarray | Texts:
    ids = as_array(values, origin)
    if ids.ndim != 1:
        raise InputError(f"{origin} has shape {ids.shape}; it should hold one id per node.")
    names = _strings(ids)
    if repeats := len(names) - len(set(names)):
        raise InputError(
            f"{origin} holds {_most_common(names)!r} more than once "
            f"({counted(repeats, 'repeated id')})."
        )
    whole = ids.dtype.kind in "iu" and np.can_cast(ids.dtype, np.int64)
    return ids.astype(np.int64) if whole else Texts.of(names)


def _feature_names(names: Any, features: Any, origin: str) -> tuple[str, ...] | None:
    if names is None or features is None:
        return None
    names = tuple(_strings(names))
    if len(names) != features.shape[1]:
        raise InputError(
            f"{origin} has {counted(len(names), 'feature name')} for "
            f"{counted(features.shape[1], 'feature')}."
        )
    return names


def splits_from_masks(masks: Sequence[np.ndarray | None], raw: RawGraph) -> np.ndarray | None:
    columns = {
        code: _mask_columns(mask, raw.nodes, f"{raw.origin}: {SPLITS[code]}_mask")
        for code, mask in enumerate(masks)
        if mask is not None
    }
    if not columns:
        return None
    widths = {mask.shape[1] for mask in columns.values()}
    if len(widths - {1}) > 1:
        raise InputError(f"{raw.origin}: the masks hold different numbers of splits: {widths}.")
    check_limit("stored splits", max(widths), raw.origin)
    splits = np.full((raw.nodes, max(widths)), NO_SPLIT, np.uint8)
    for code, mask in columns.items():
        if len(taken := np.argwhere(mask & (splits != NO_SPLIT))):
            row, column = taken[0]
            raise InputError(
                f"{raw.origin}: {raw.node_name(row)} is in both the {SPLITS[splits[row, column]]} "
                f"and the {SPLITS[code]} split ({counted(len(set(taken[:, 0])), 'such node')})."
            )
        np.copyto(splits, code, where=mask)
    return splits


def _mask_columns(mask: np.ndarray, nodes: int, origin: str) -> np.ndarray:
    if (
        mask.ndim > 2
        or nodes not in mask.shape
        or not mask.size
        or np.any((mask != 0) & (mask != 1))
    ):
        raise InputError(
            f"{origin} should hold True or False for each of the {nodes:,} nodes; it has shape "
            f"{mask.shape} and dtype {mask.dtype}."
        )
    return (mask if len(mask) == nodes else mask.T).reshape(nodes, -1).astype(bool)


def _strings(values: Any) -> list[str]:
    listed = values.reshape(-1).tolist() if isinstance(values, np.ndarray) else values
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in listed]


def _most_common(names: Sequence[str]) -> str:
    return Counter(names).most_common(1)[0][0]
