"""Runs the kernels over neighbourhoods on a dense mask, cut into sides as a shard's edges are."""

import numpy as np

from gnndask.backends.protocol import Side
from gnndask.graph.graph import Adjacency
from tests.backends.graphs import LENGTHS, SOURCES, random_adjacency, to_dense
from tests.backends.matrices import Placed, poisoned

# Where the first side ends. A side of no rows is a worker that has no halo, or nothing else.
CUTS = (None, 300, 0, SOURCES)


def random_mask(rng, lengths=LENGTHS, sources=SOURCES):
    return to_dense(random_adjacency(rng, lengths, sources), sources) != 0


def star(leaves):
    """A hub between rows of one edge and of none."""
    mask = np.zeros((4, leaves), bool)
    mask[0, 4] = mask[1] = mask[3, 9] = True
    return mask


def as_float32(values):
    return np.asarray(values, np.float32).astype(np.float64)


class Neighbourhoods:
    """Own row r reads the rows where `mask[r]` is set. Those from `cut` on are the second side."""

    def __init__(self, backend, mask, cut=None, layout="contiguous", input_rows=None):
        self._backend, self._layout, self._rows = backend, layout, len(mask)
        self._sides = []
        for part in [slice(None)] if cut is None else [slice(cut), slice(cut, None)]:
            offsets = np.cumsum([0, *mask[:, part].sum(axis=1)], dtype=np.int64)
            neighbours = np.nonzero(mask[:, part])[1].astype(np.int32)
            edges = backend.edges(Adjacency(offsets, neighbours, None), mask[:, part].shape[1])
            numbers = None if input_rows is None else backend.upload(input_rows[part])
            self._sides.append((part, edges, numbers))

    def run(self, kernel, others, own, width, *how, rows=None):
        """The kernel's result for a range of the own rows, or for all."""
        start, stop = rows or (0, self._rows)
        sides = [
            Side(edges, [self._place(values[part]) for values in others], numbers)
            for part, edges, numbers in self._sides
        ]
        own = [self._place(values[start:stop]) for values in own]
        out = poisoned(self._backend, stop - start, width, self._layout, self._backend.dtype)
        getattr(self._backend, kernel)(sides, own, out.array, start, *how)
        return out.read()

    def _place(self, values):
        return Placed(self._backend, values, self._layout, self._backend.dtype).array
