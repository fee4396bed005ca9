"""Bisection without METIS: greedy growth from a few seeds, then Fiduccia–Mattheyses refinement.

It is serial and in whole numbers, so every processor finds the same halves.
"""

from __future__ import annotations

import heapq
from operator import itemgetter

import numpy as np
from numba import njit
from scipy.sparse import csr_array

SEEDS = 8
MOST_PASSES = 12


def bisect(graph: csr_array, sizes: np.ndarray, largest_share: float) -> np.ndarray:
    """Which nodes are in the second half, for a symmetric graph without loops.

    The cut is small, and neither half has over `largest_share` of `sizes` if that can be met.
    """
    offsets, neighbours, weights, sizes = (
        each.astype(np.int64) for each in (graph.indptr, graph.indices, graph.data, sizes)
    )
    nodes, most = len(sizes), int(largest_share * sizes.sum())

    def grown_from(seed: int) -> tuple[tuple[int, int] | None, np.ndarray]:
        sides, cost = np.zeros(nodes, np.int8), None
        sides[seed] = 1
        for _ in range(MOST_PASSES):
            before, cost = cost, _refine(offsets, neighbours, weights, sizes, most, sides)
            if cost == before:
                break
        return cost, sides

    seeds = sorted({number * nodes // SEEDS for number in range(SEEDS)})
    return min(map(grown_from, seeds), key=itemgetter(0))[1] == 1


@njit(nogil=True, cache=True)
def _refine(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    most: int,
    sides: np.ndarray,
) -> tuple[int, int]:
    """Move each node across once, the most gainful first, and go back to the best state seen.

    Returns that state's cost: by how much its larger half exceeds `most`, and its cut.
    """
    nodes = len(sizes)
    losses, halves, cut = np.zeros(nodes, np.int64), np.zeros(2, np.int64), 0
    interior = np.ones(nodes, np.int64)  # nodes with no edge across go last, so a half grows whole
    for node in range(nodes):
        halves[sides[node]] += sizes[node]
        for edge in range(offsets[node], offsets[node + 1]):
            if sides[neighbours[edge]] == sides[node]:
                losses[node] += weights[edge]
            else:
                losses[node] -= weights[edge]
                cut += weights[edge] * sides[node]
                interior[node] = 0
    queues = [
        [(interior[node], losses[node], node) for node in range(nodes) if sides[node] == side]
        for side in range(2)
    ]
    for queue in queues:
        heapq.heapify(queue)

    moved, moves, count = np.zeros(nodes, np.bool_), np.empty(nodes, np.int64), 0
    best, best_count = (max(0, halves.max() - most), cut), 0
    while queues[0] and queues[1]:
        # A half may grow too large by one node, and must then give one up.
        from_second = halves[1] > halves[0] if halves.max() > most else queues[1][0] < queues[0][0]
        side = 1 if from_second else 0
        _, loss, node = heapq.heappop(queues[side])
        if moved[node] or loss != losses[node]:
            continue
        moved[node], moves[count] = True, node
        sides[node] = 1 - side
        halves[side] -= sizes[node]
        halves[1 - side] += sizes[node]
        cut += loss
        count += 1
        cost = (max(0, halves.max() - most), cut)
        if cost < best:
            best, best_count = cost, count
        for edge in range(offsets[node], offsets[node + 1]):
            other = neighbours[edge]
            if not moved[other]:
                losses[other] += 2 * weights[edge] * (1 if sides[other] == sides[node] else -1)
                heapq.heappush(queues[sides[other]], (0, losses[other], other))
    for undone in moves[best_count:count]:
        sides[undone] = 1 - sides[undone]
    return best
