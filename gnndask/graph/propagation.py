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
    candidates = np.empty(np.diff(offsets).max() + 1, np.int32)
    for _ in range(rounds):
        moved = _sweep(
            offsets, neighbours, weights, volumes, labels, cluster_volumes, scale, pull, candidates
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
) -> int:
    moved = 0
    for node in range(len(labels)):
        found = 0
        for edge in range(offsets[node], offsets[node + 1]):
            if neighbours[edge] != node:
                cluster = labels[neighbours[edge]]
                candidates[found] = cluster
                found += pull[cluster] == 0
                pull[cluster] += weights[edge]
        own = best = labels[node]
        cluster_volumes[own] -= volumes[node]
        penalty = volumes[node] / scale
        best_gain = pull[own] - penalty * cluster_volumes[own]
        for index in range(found):
            cluster = candidates[index]
            gain = pull[cluster] - penalty * cluster_volumes[cluster]
            if gain > best_gain and cluster != own:
                best, best_gain = cluster, gain
            pull[cluster] = 0
        cluster_volumes[best] += volumes[node]
        labels[node] = best
        moved += best != own
    return moved
