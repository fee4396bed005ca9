"""A graph's size, degrees, classes and splits, as `gnndask info` reports them."""

from __future__ import annotations

from typing import Any

import numpy as np

from gnndask.graph.graph import NO_LABEL, NO_SPLIT, SPLITS, Graph
from gnndask.graph.spill import blocks_of


def summarize(graph: Graph) -> dict[str, Any]:
    """A graph's statistics as JSON values. It reads no feature, and of edges only relations."""
    in_degrees = np.diff(np.asarray(graph.incoming.offsets))
    out_degrees = np.diff(np.asarray(graph.outgoing.offsets))
    labels, splits = np.asarray(graph.labelled.labels), np.asarray(graph.labelled.splits)
    split_sizes = [np.bincount(split, minlength=NO_SPLIT) for split in splits.T]
    return {
        "nodes": graph.nodes,
        "edges": graph.edges,
        "features": int(graph.features.shape[1]),
        "classes": 0 if graph.task == "regression" else len(graph.class_names),
        "task": graph.task,
        "symmetric": graph.symmetric,
        "weighted": graph.weighted,
        "self_loops": int(np.count_nonzero(~np.isnan(np.asarray(graph.loops)))),
        "isolated_nodes": int(np.count_nonzero(in_degrees + out_degrees == 0)),
        "in_degree": _spread(in_degrees),
        "out_degree": _spread(out_degrees),
        "sparse_features": hasattr(graph.features, "indptr"),
        "feature_names": None if graph.feature_names is None else list(graph.feature_names),
        "class_sizes": _class_sizes(graph, labels),
        "targets": _target_spreads(graph, labels),
        "node_types": _node_types(graph),
        "relations": _relations(graph),
        "edge_features": len(graph.edge_feature_names),
        "edge_feature_names": list(graph.edge_feature_names),
        "unlabelled_nodes": int(np.count_nonzero(graph.labels[:] == NO_LABEL)),
        "splits": [dict(zip(SPLITS, sizes.tolist(), strict=False)) for sizes in split_sizes],
        "time": _periods(graph),
        **({"links": graph.links.counts()} if graph.links and graph.task == "links" else {}),
        **({"labelled_edges": len(labels)} if graph.unit == "edge" else {}),
        "fingerprint": graph.fingerprint,
        "notes": list(graph.notes),
    }


def _periods(graph: Graph) -> dict[str, dict[str, Any]] | None:
    """For a split by time, what training and validation see."""
    times = graph.feature_recipe.get("time", ())
    return {
        name: {"before": time, "nodes": each.nodes, "edges": each.edges}
        for name, time, each in zip(SPLITS, times, graph.earlier, strict=False)
    } or None


def _class_sizes(graph: Graph, labels: np.ndarray) -> dict[str, int]:
    """How many nodes have each class or label."""
    if graph.task == "regression":
        return {}
    if graph.targets is None:
        sizes = np.bincount(labels[labels != NO_LABEL], minlength=len(graph.class_names))
    else:
        sizes = np.asarray(graph.targets).sum(axis=0, dtype=np.int64)
    return dict(zip(graph.class_names, sizes.tolist(), strict=True))


def _target_spreads(graph: Graph, labels: np.ndarray) -> dict[str, dict[str, float] | None]:
    if graph.task != "regression":
        return {}
    labelled, spreads = labels != NO_LABEL, {}
    for name, column in zip(graph.class_names, np.asarray(graph.labelled.targets).T, strict=True):
        values = column[labelled].astype(np.float64)
        spreads[name] = _spread(values) | {"std": float(values.std())} if len(values) else None
    return spreads


def _node_types(graph: Graph) -> dict[str, dict[str, int]]:
    if graph.types is None:
        return {}
    sizes = np.bincount(np.asarray(graph.types), minlength=len(graph.node_types)).tolist()
    return {
        kind.name: {"nodes": size, "features": len(kind.columns)}
        for kind, size in zip(graph.node_types, sizes, strict=True)
    }


def _relations(graph: Graph) -> list[dict[str, Any]]:
    sizes = np.zeros(len(graph.relations), np.int64)
    if graph.multigraph and graph.relations:
        for _, block in blocks_of(graph.multigraph.incoming.relations):
            sizes += np.bincount(block, minlength=len(sizes))
    return [{"name": n, "edges": e} for n, e in zip(graph.relations, sizes.tolist(), strict=True)]


def _spread(values: np.ndarray) -> dict[str, float]:
    return {
        "min": values.min().item(),
        "median": float(np.median(values)),
        "mean": float(values.mean()),
        "max": values.max().item(),
    }
