"""Random adjacencies with chosen row lengths."""

import numpy as np

from gnndask.graph.graph import Adjacency

# Empty rows, and lengths on both sides of every step that a kernel might take.
LENGTHS = (0, 1, 2, 3, 4, 5, 0, 0, 7, 8, 9, 15, 16, 17, 31, 32, 33, 700, 64, 65, 256, 257, 1, 0)
SOURCES = 800


def random_adjacency(rng, lengths=LENGTHS, sources=SOURCES, weighted=False):
    rows = [np.sort(rng.choice(sources, length, replace=False)) for length in lengths]
    neighbours = np.concatenate([np.empty(0, np.int32), *rows]).astype(np.int32)
    weights = rng.normal(size=len(neighbours)).astype(np.float32) if weighted else None
    return Adjacency(np.cumsum([0, *lengths], dtype=np.int64), neighbours, weights)


def to_dense(adjacency, sources=SOURCES):
    lengths = np.diff(adjacency.offsets)
    dense = np.zeros((len(lengths), sources))
    rows = np.repeat(np.arange(len(lengths)), lengths)
    dense[rows, adjacency.neighbours] = 1 if adjacency.weights is None else adjacency.weights
    return dense
