"""Aggregating one block of sources after another gives the sums of a dense product."""

import numpy as np
import pytest

from gnndask.backends.cpu import source_blocks
from gnndask.backends.cpu.backend import CpuBackend
from gnndask.backends.epilogue import Code, EpilogueOp
from gnndask.graph.graph import Adjacency
from tests.backends.matrices import as_slabs, assert_close, writable

NODES, BLOCK = 700, 64


def adjacency_of(present, rng, shuffled=False):
    lists = [
        rng.permutation(found) if shuffled else found for found in map(np.flatnonzero, present)
    ]
    offsets, sources = np.cumsum([0, *map(len, lists)]), np.concatenate(lists).astype(np.int32)
    weights = rng.normal(size=present.shape).astype(np.float32) * present
    targets = np.repeat(np.arange(len(present)), np.diff(offsets))
    return Adjacency(offsets, sources, weights[targets, sources]), weights.astype(np.float64)


@pytest.fixture(autouse=True)
def _small_cache(monkeypatch):
    monkeypatch.setattr(source_blocks, "BLOCK_BYTES", BLOCK * source_blocks.ROW_BYTES)
    monkeypatch.setattr(source_blocks, "FEWEST_FAR_EDGES", 8)  # whatever this processor's is


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("width", [7, 41, 130])
def test_blocks_add_up(rng, width, in_place, shuffled):
    backend, present = CpuBackend(3), rng.random((NODES, NODES)) < rng.random((NODES, 1))
    present[5], present[-1], present[6] = False, False, True
    adjacency, dense = adjacency_of(present, rng, shuffled)
    edges = backend.edges(adjacency, NODES)
    assert shuffled or len(edges.block_bounds()) > NODES // BLOCK
    x, added = rng.normal(size=(2, NODES, width)).astype(np.float32)
    slabs = writable(backend, as_slabs("cpu", x))
    for start, stop in [(0, NODES), (3, 180), (9, 9)]:
        operand = added.copy()
        out = (operand if in_place else np.full_like(operand, np.nan))[start:stop]
        epilogue = backend.epilogue([EpilogueOp(Code.ADD, operand), EpilogueOp(Code.RELU)])
        backend.aggregate(edges, slabs, out, epilogue, start)
        assert_close(out, np.maximum(dense @ x + added, 0)[start:stop], scale=60)


def test_sums_in_16_bits_are_rounded_once(rng):
    backend = CpuBackend(2)
    adjacency, dense = adjacency_of(rng.random((NODES, NODES)) < 0.5, rng)
    edges, x = backend.edges(adjacency, NODES), rng.normal(size=(NODES, 70)).astype(np.float32)
    assert len(edges.block_bounds()) > NODES // BLOCK
    out = np.zeros(x.shape, np.uint16)
    backend.aggregate(edges, writable(backend, as_slabs("cpu", x)), out, backend.epilogue([]), 0)
    found = (out.astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_allclose(found, dense @ x, rtol=2**-8, atol=1e-4)


def test_edges_that_stay_near_or_are_few_are_not_blocked(rng):
    blocks = np.arange(NODES) // BLOCK
    for present in (blocks[:, None] == blocks, rng.random((NODES, NODES)) < 0.05):
        assert source_blocks.block_bounds(adjacency_of(present, rng)[0], NODES) is None
