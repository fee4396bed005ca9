"""A graph's size, degrees, classes and splits, as `gnndask info` reports them."""

from __future__ import annotations

from typing import Any

import numpy as np

from gnndask.graph.graph import NO_LABEL, NO_SPLIT, SPLITS, Graph


def summarize(graph: Graph) -> dict[str, Any]:
    """Plain JSON values. Reads the node arrays, and no edge or feature."""
    in_degrees = np.diff(np.asarray(graph.incoming.offsets))
    out_degrees = np.diff(np.asarray(graph.outgoing.offsets))
    labels = np.asarray(graph.labels)
    class_sizes = np.bincount(labels[labels != NO_LABEL], minlength=len(graph.class_names))
    split_sizes = [np.bincount(split, minlength=NO_SPLIT) for split in np.asarray(graph.splits).T]
    return {
        "nodes": graph.nodes,
        "edges": graph.edges,
        "features": int(graph.features.shape[1]),
        "classes": len(graph.class_names),
        "symmetric": graph.symmetric,
        "weighted": graph.weighted,
        "self_loops": int(np.count_nonzero(~np.isnan(np.asarray(graph.loops)))),
        "isolated_nodes": int(np.count_nonzero(in_degrees + out_degrees == 0)),
        "in_degree": _spread(in_degrees),
        "out_degree": _spread(out_degrees),
        "sparse_features": hasattr(graph.features, "indptr"),
        "feature_names": None if graph.feature_names is None else list(graph.feature_names),
        "class_sizes": dict(zip(graph.class_names, class_sizes.tolist(), strict=True)),
        "unlabelled_nodes": int(np.count_nonzero(labels == NO_LABEL)),
        "splits": [dict(zip(SPLITS, sizes.tolist(), strict=False)) for sizes in split_sizes],
        "fingerprint": graph.fingerprint,
        "notes": list(graph.notes),
    }


def _spread(degrees: np.ndarray) -> dict[str, float]:
    return {
        "min": int(degrees.min()),
        "median": float(np.median(degrees)),
        "mean": float(degrees.mean()),
        "max": int(degrees.max()),
    }
