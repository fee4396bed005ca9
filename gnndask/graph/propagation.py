"""Label propagation with a penalty on large clusters. Serial, so that its result is fixed."""

from __future__ import annotations

import numpy as np
from numba import njit
from scipy.sparse import csr_array

SETTLED = 0.01  # stop when a smaller share of the nodes moves in a round


def propagate(graph: csr_array, labels: np.ndarray, scale: float, rounds: int) -> np.ndarray:
    """Move each node v to the neighbouring cluster C with the largest

        weight(v, C) − volume(v) · volume(C) / scale,

    which is modularity when `scale` is the graph's volume. Returns labels from 0 without gaps.
    """
    labels = labels.astype(np.int32)
    volumes = graph.sum(axis=1, dtype=np.float64)
    cluster_volumes = np.bincount(labels, volumes)
    # One set of types, so that there is one compilation.
    offsets = graph.indptr.astype(np.int64, copy=False)
    neighbours = graph.indices.astype(np.int32, copy=False)
    weights = graph.data.astype(np.float32, copy=False)
    pull = np.zeros(len(cluster_volumes), np.float32)
    candidates = np.empty(np.diff(offsets).max(), np.int32)
    scratch = pull, candidates, np.empty(len(candidates))
    for _ in range(rounds):
        moved = _sweep(
            offsets, neighbours, weights, volumes, labels, cluster_volumes, scale, *scratch
        )
        if moved <= SETTLED * len(labels):
            break
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


@njit(nogil=True, cache=True, error_model="numpy")
def _sweep(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    volumes: np.ndarray,
    labels: np.ndarray,
    cluster_volumes: np.ndarray,
    scale: float,
    pull: np.ndarray,
    candidates: np.ndarray,
    costs: np.ndarray,
) -> int:
    moved = 0
    for node in range(len(labels)):
        start, degree = offsets[node], offsets[node + 1] - offsets[node]
        own = best = labels[node]
        cluster_volumes[own] -= volumes[node]
        penalty = volumes[node] / scale
        # A loop for each scattered read lets its cache misses overlap.
        for index in range(degree):
            candidates[index] = labels[neighbours[start + index]]
        for index in range(degree):
            costs[index] = penalty * cluster_volumes[candidates[index]]
        for index in range(degree):
            if neighbours[start + index] != node:
                pull[candidates[index]] += weights[start + index]
        best_gain = pull[own] - penalty * cluster_volumes[own]
        for index in range(degree):
            gain = pull[candidates[index]] - costs[index]
            if gain > best_gain:
                best, best_gain = candidates[index], gain
        for index in range(degree):
            pull[candidates[index]] = 0
        cluster_volumes[best] += volumes[node]
        labels[node] = best
        moved += best != own
    return moved
