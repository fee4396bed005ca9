"""Rows without their zeros, against dense matrices."""

import numpy as np
import pytest

from gnndask.backends.cpu import aggregate
from gnndask.backends.cpu.backend import CpuBackend
from gnndask.backends.protocol import Compressed
from gnndask.graph.graph import Adjacency
from tests.backends.graphs import SOURCES, random_adjacency, to_dense
from tests.backends.matrices import STORED, as_slabs, from_stored, to_stored

GUARD = 12345.0


@pytest.mark.parametrize("density", [0.0, 0.25, 1.0])
@pytest.mark.parametrize("width", [1, 47, 64, 200])
@pytest.mark.parametrize("stored", STORED)
def test_the_non_zeros_are_packed_and_summed(rng, stored, width, density, monkeypatch):
    monkeypatch.setattr(aggregate, "SMALLEST_PIECE", 10)  # so that threads write side by side
    backend, dense = CpuBackend(2), rng.normal(size=(SOURCES, width))
    matrix = to_stored(np.where(rng.random(dense.shape) < density, dense, 0), stored)
    slabs, dense = as_slabs("cpu", matrix), from_stored(matrix)
    masks, starts = np.empty((2, SOURCES, len(slabs)), np.int64)
    backend.find_masks(slabs, masks)
    count = backend.locate(masks, starts, 0)
    assert count == np.count_nonzero(dense)

    values = np.full(count + 16, GUARD, np.float32)
    rows = Compressed(values[:count], masks, starts, slabs.shape[2])
    each = Adjacency(np.arange(SOURCES + 1), np.arange(SOURCES, dtype=np.int32), None)
    backend.compress(backend.edges(each, SOURCES), slabs, rows, 0, SOURCES)
    np.testing.assert_array_equal(values, [*dense[dense != 0], *[GUARD] * 16])

    adjacency = random_adjacency(rng, weighted=True)
    edges, expected = backend.edges(adjacency, SOURCES), to_dense(adjacency) @ dense
    out = np.full((len(expected) - 3, width), np.nan, np.float32)
    backend.aggregate_compressed(edges, rows, out, backend.epilogue([]), 3)
    np.testing.assert_allclose(out, expected[3:], atol=1e-4)
