"""Graphs from arrays in memory, under PyG's names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.graph import NO_SPLIT, SPLITS, Graph
from gnndask.graph.kinds import BothWays, TaskName
from gnndask.graph.limits import check_limit
from gnndask.graph.link_splits import for_task, node_task
from gnndask.graph.raw import Labels, RawGraph, counted
from gnndask.graph.recipe import Recipe
from gnndask.graph.rows import row_blocks
from gnndask.graph.spill import blocks_of, let_go
from gnndask.graph.texts import Texts
from gnndask.readers.array_features import read_x
from gnndask.readers.array_labels import read_y
from gnndask.readers.coercion import as_array, as_numbers, as_strings, most_common
from gnndask.readers.edge_arrays import with_edge_attr, with_edge_type
from gnndask.readers.targets import check_task


def from_arrays(
    edge_index: Any,
    x: Any = None,
    y: Any = None,
    *,
    task: TaskName | None = None,
    node_type: Any = None,
    train_mask: Any = None,
    val_mask: Any = None,
    test_mask: Any = None,
    edge_weight: Any = None,
    edge_type: Any = None,
    edge_attr: Any = None,
    num_nodes: int | None = None,
    ids: Any = None,
    class_names: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
    feature_names: Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    relation_names: Sequence[str] | None = None,
    edge_feature_names: Sequence[str] | None = None,
    reverse_relations: bool = False,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
    reorder: bool = True,
    **links: Any,
) -> Graph:
    """A graph from NumPy arrays, lists or tensors of any real dtype.

    Args:
        edge_index: [2, edges], sources first. Messages go from source to target.
        x: [nodes, width], dense or SciPy sparse. Without it, degrees are the features. With
            `node_type`, also a dict from a type to the rows of its nodes, of any width.
        y: for each node, a class (a number, text or a one-hot row), a row of 0s and 1s, or
            numbers. NaN or None is no label, and so is -1 except in regression.
        task: "classes", "multi-label" or "regression". By default `y` shows it; see `graph.notes`.
            With "links", the edges are what is predicted, and some are held out.
        node_type: [nodes], names or integers. Each type gets input weights of its own.
        train_mask, val_mask, test_mask: [nodes], or [nodes, splits]. Without any, one is drawn.
        edge_weight: [edges], not negative. The weights of repeated edges add up.
        edge_type: [edges], each one's relation: a number from 0, or a name.
        edge_attr: [edges] or [edges, width], the edges' features.
        num_nodes: needed only when no node array gives the count.
        ids: a distinct name for each node, used in predictions in place of its row number.
        class_names: names for the class numbers in `y`.
        target_names: names for the columns of `y`.
        feature_names: names for the columns of `x`; a dict by type if `x` is one.
        relation_names: names for the numbers in `edge_type`. A relation may have no edges.
        edge_feature_names: names for the columns of `edge_attr`.
        reverse_relations: give each relation a second one, of its edges reversed.
        undirected: add the reverse of every edge.
        undirected_weights: whether an edge then weighs the "max" or "sum" of its directions.
        recipe: a trained model's `feature_recipe`, to make the features as they were for it.
        reorder: False keeps the input order, which is slower to train on.
        links: `relation`, `val_share`, `test_share` and `split_seed`, as in `gnndask prepare`.
    """
    check_task(task)
    if class_names is not None and target_names is not None:
        raise InputError("Give class_names or target_names, not both.")
    raw = read_arrays(
        "The graph",
        edge_index,
        x,
        y,
        task=node_task(task),
        node_type=node_type,
        masks=(train_mask, val_mask, test_mask),
        edge_weight=edge_weight,
        num_nodes=num_nodes,
        ids=ids,
        class_names=target_names if class_names is None else class_names,
        feature_names=feature_names,
    )
    raw = with_edge_type(raw, edge_type, relation_names)
    raw = with_edge_attr(raw, edge_attr, edge_feature_names)
    return build_graph(
        for_task(replace(raw, reverse_relations=reverse_relations), task, links),
        undirected=undirected,
        undirected_weights=undirected_weights,
        recipe=recipe,
        reorder=reorder,
    )


def read_arrays(
    origin: str,
    edge_index: Any,
    x: Any = None,
    y: Any = None,
    *,
    task: TaskName | None = None,
    node_type: Any = None,
    masks: Sequence[Any] = (None, None, None),
    edge_weight: Any = None,
    num_nodes: int | None = None,
    ids: Any = None,
    class_names: Any = None,
    feature_names: Any = None,
) -> RawGraph:
    """Check the arrays against each other. The readers of every array format end here."""
    sources, targets = edge_ends(edge_index, f"{origin}: edge_index")
    features = read_x(x, feature_names, node_type, origin)
    y = None if y is None else as_array(y, f"{origin}: y")
    ids = None if ids is None else _ids(ids, f"{origin}: ids")
    masks = [
        None if mask is None else as_numbers(mask, f"{origin}: {split}_mask")
        for split, mask in zip(SPLITS, masks, strict=True)
    ]

    node_arrays = {"x": features.values, "y": y, "node_type": features.types, "ids": ids}
    counts = {name: array.shape[0] for name, array in node_arrays.items() if array is not None}
    if num_nodes is not None:
        counts["num_nodes"] = int(num_nodes)
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
        raise InputError(f"{origin}: the arrays disagree on the number of nodes: {found}.")
    known = [*counts.values(), *(max(mask.shape) for mask in masks if mask is not None)]
    nodes = known[0] if known else _highest_node(sources, targets) + 1
    check_limit("nodes", nodes, origin)
    check_ends(sources, targets, (nodes, nodes), origin)

    labels: Labels | InputError | None
    try:
        labels = None if y is None else read_y(y, task, class_names, f"{origin}: y")
    except InputError as error:
        labels = error
    raw = RawGraph(
        origin=origin,
        nodes=nodes,
        sources=sources,
        targets=targets,
        weights=None if edge_weight is None else _weights(edge_weight, sources, targets, origin),
        features=features.values,
        labels=labels,
        types=features.types,
        node_types=features.node_types,
        ids=ids,
        feature_names=features.names,
    )
    return replace(raw, splits=splits_from_masks(masks, raw))


def edge_ends(edge_index: Any, origin: str) -> tuple[np.ndarray, np.ndarray]:
    ends = as_numbers(edge_index, origin)
    if ends.size == 0:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    if ends.ndim != 2 or 2 not in ends.shape:
        raise InputError(f"{origin} has shape {ends.shape}; it should be (2, edges).")
    sources, targets = ends if len(ends) == 2 else ends.T
    return sources, targets


def _highest_node(sources: np.ndarray, targets: np.ndarray) -> int:
    blocks = (block for ends in (sources, targets) for _, block in blocks_of(ends))
    return max((int(ends.max(initial=0, where=np.isfinite(ends))) for ends in blocks), default=0)


def check_ends(
    sources: np.ndarray, targets: np.ndarray, sizes: tuple[int, int], origin: str
) -> None:
    """Refuse edges whose ends are not nodes. `sizes` count the source and target nodes."""

    def strays(ends: np.ndarray, nodes: int) -> np.ndarray:
        outside = (ends < 0) | (ends >= nodes)
        return outside | (ends != np.floor(ends)) if ends.dtype.kind == "f" else outside

    first, count = 0, 0
    for block in row_blocks(sources.shape):
        bad = strays(sources[block], sizes[0]) | strays(targets[block], sizes[1])
        if not count:
            first = block.start + int(bad.argmax())
        count += int(np.count_nonzero(bad))
        let_go(sources, targets)
    if count:
        last = " and ".join(str(nodes - 1) for nodes in dict.fromkeys(sizes))
        raise InputError(
            f"{origin}: edge {first} goes from {sources[first]} to {targets[first]}, but the "
            f"nodes are numbered from 0 to {last} ({counted(count, 'such edge')})."
        )


def _weights(values: Any, sources: np.ndarray, targets: np.ndarray, origin: str) -> np.ndarray:
    weights = as_numbers(values, f"{origin}: edge_weight")
    if weights.shape not in ((len(sources),), (len(sources), 1)):
        raise InputError(
            f"{origin}: edge_weight has shape {weights.shape} for {counted(len(sources), 'edge')}."
        )
    weights = weights.reshape(-1)
    if not all(np.all(np.isfinite(block) & (block >= 0)) for _, block in blocks_of(weights)):
        bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        row = bad[0]
        raise InputError(
            f"{origin}: edge_weight is {weights[row]} in row {row}, the edge from {sources[row]} "
            f"to {targets[row]} ({counted(len(bad), 'such row')}). Weights must be finite and "
            "not negative. Signed numbers can be edge features: give them as edge_attr."
        )
    return weights


def _ids(values: Any, origin: str) -> np.ndarray | Texts:
    ids = as_array(values, origin)
    if ids.ndim != 1:
        raise InputError(f"{origin} has shape {ids.shape}; it should hold one id per node.")
    names = as_strings(ids)
    if repeats := len(names) - len(set(names)):
        raise InputError(
            f"{origin} holds {most_common(names)!r} more than once "
            f"({counted(repeats, 'repeated id')})."
        )
    whole = ids.dtype.kind in "iu" and np.can_cast(ids.dtype, np.int64)
    return ids.astype(np.int64) if whole else Texts.of(names)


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
