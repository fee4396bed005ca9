"""How far each node is from the loss: the fewest edges on a path from it to a training node.

Subsets of nodes have numbers: k for those within k hops of a training node, and ~k, which is
negative, for those within k hops of a **scored** node, which is in any part of the split.
"""

from itertools import pairwise

import numpy as np

from gnndask.graph.edges import check_neighbours, distances
from gnndask.graph.graph import NO_SPLIT, TRAIN, Graph
from gnndask.graph.shard import release_pages

FAR = 255
# Computing a subset needs lists of its own edges, which pay only where it leaves out enough.
LARGEST_SUBSET = 0.8
LARGEST_SCORED_SUBSET = 0.5  # evaluation has a third of the work to save
MAX_HOPS = 8
BLOCK_EDGES = 1 << 22


def hops_to_training(graph: Graph, split: int) -> np.ndarray:
    """uint8 per node. Counting stops, leaving FAR, where too few nodes would be left out."""
    return _hops_to(graph, graph.splits[:][:, split] == TRAIN, LARGEST_SUBSET)


def with_hops_to_scored(hops: np.ndarray, graph: Graph, split: int) -> np.ndarray:
    """The hops to training, with a high byte of FAR less the hops to a scored node, if counted."""
    scored = _hops_to(graph, graph.splits[:][:, split] != NO_SPLIT, LARGEST_SCORED_SUBSET)
    return hops if (scored == FAR).all() else (FAR - scored).astype(np.uint16) << 8 | hops


def _hops_to(graph: Graph, ends: np.ndarray, largest_share: float) -> np.ndarray:
    hops = np.where(ends, 0, FAR).astype(np.uint8)
    offsets = np.asarray(graph.incoming.offsets)
    blocks = np.unique(
        [0, *np.searchsorted(offsets, range(0, graph.edges, BLOCK_EDGES)), len(hops)]
    )
    limit = largest_share * graph.nodes
    if np.count_nonzero(hops == 0) > limit:
        return np.full_like(hops, FAR)
    for hop in range(1, MAX_HOPS + 1):
        reached = hops < hop
        for start, stop in pairwise(blocks):
            rows = graph.incoming.rows(start, stop)
            sources = rows.neighbours[np.repeat(hops[start:stop] == hop - 1, np.diff(rows.offsets))]
            check_neighbours(sources, graph.nodes)
            reached[sources] = True
            release_pages(rows.neighbours)
            if np.count_nonzero(reached) > limit:
                return hops
        hops[reached & (hops == FAR)] = hop
    return hops


def subset_sizes(hops: np.ndarray, scored: bool = False) -> tuple[int, ...]:
    """How many nodes lie within 0, 1, 2, … hops, as far as hops were counted."""
    hops = distances(hops, scored)
    return tuple(np.cumsum(np.bincount(hops[hops != FAR])).tolist())
