import numpy as np
import pytest

from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.graph.graph import Adjacency
from tests.backends.chains import Chain
from tests.backends.graphs import LENGTHS, SOURCES, random_adjacency, to_dense
from tests.backends.matrices import (
    LAYOUTS,
    STORED,
    WIDTHS,
    Placed,
    as_slabs,
    assert_close,
    from_stored,
    poisoned,
    to_stored,
    writable,
)

ROWS = len(LENGTHS)
SUM_SIZE = 60  # about the largest that a row's sum gets


def random_slabs(backend, device, rng, width, dtype=np.float32, sources=SOURCES):
    stored = to_stored(rng.normal(size=(sources, width)), dtype)
    return writable(backend, as_slabs(device, stored)), from_stored(stored)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", (*WIDTHS, 16, 32))
def test_every_width_and_type(backend, device, rng, width, weighted):
    adjacency = random_adjacency(rng, weighted=weighted)
    edges = backend.edges(adjacency, SOURCES)
    for slab_type in STORED:
        slabs, values = random_slabs(backend, device, rng, width, slab_type)
        for out_type in STORED:
            out = poisoned(backend, ROWS, width, dtype=out_type)
            backend.aggregate(edges, slabs, out.array, backend.epilogue([]), 0)
            assert_close(out.read(), to_dense(adjacency) @ values, out_type, SUM_SIZE)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [7, 100, 300])
def test_an_epilogue_on_a_range_of_rows(backend, device, rng, width, layout):
    adjacency = random_adjacency(rng, weighted=True)
    edges = backend.edges(adjacency, SOURCES)
    for dtype in STORED:
        slabs, values = random_slabs(backend, device, rng, width, dtype)
        sums = to_dense(adjacency) @ values
        for start, stop in [(0, ROWS), (3, 18), (18, ROWS), (5, 5)]:
            chain = Chain(backend, rng, stop - start, width, start, layout).hidden_layer()
            chain.combine(Code.RELU_GRADIENT, Spread.BATCH, dtype).combine(Code.ADD, indexed=True)
            out = poisoned(backend, stop - start, width, layout, dtype)
            backend.aggregate(edges, slabs, out.array, chain.build(), start)
            assert_close(out.read(), chain.expected(sums[start:stop]), dtype, 4 * SUM_SIZE)


def test_ranges_of_a_large_partition(backend, device, rng):
    lengths = np.minimum(rng.zipf(1.8, 1500) - 1, SOURCES)
    adjacency = random_adjacency(rng, lengths)
    edges = backend.edges(adjacency, SOURCES)
    slabs, values = random_slabs(backend, device, rng, 16)
    sums = to_dense(adjacency) @ values
    for start, stop in [(0, 1500), (511, 513), (512, 1024), (700, 1499)]:
        out = poisoned(backend, stop - start, 16)
        backend.aggregate(edges, slabs, out.array, backend.epilogue([]), start)
        assert_close(out.read(), sums[start:stop], scale=SUM_SIZE)


def test_out_may_be_an_operand(backend, device, rng):
    adjacency = random_adjacency(rng)
    slabs, values = random_slabs(backend, device, rng, 300)
    out = Placed(backend, rng.normal(size=(ROWS, 300)), "strided")
    epilogue = backend.epilogue([EpilogueOp(Code.ADD, out.array)])
    backend.aggregate(backend.edges(adjacency, SOURCES), slabs, out.array, epilogue, 0)
    assert_close(out.read(), out.values + to_dense(adjacency) @ values, scale=SUM_SIZE)


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("sources", [0, 2])
def test_no_edges(backend, device, rng, rows, sources):
    edges = backend.edges(random_adjacency(rng, [0] * rows, 1), sources)
    slabs, _ = random_slabs(backend, device, rng, 7, sources=sources)
    out = poisoned(backend, rows, 7)
    backend.aggregate(
        edges, slabs, out.array, backend.epilogue([EpilogueOp(Code.SHIFT, constant=2)]), 0
    )
    np.testing.assert_array_equal(out.read(), np.full((rows, 7), 2.0))


@pytest.mark.parametrize("weighted", [False, True])
def test_nan_reaches_only_its_neighbours(backend, device, rng, weighted):
    adjacency = random_adjacency(rng, weighted=weighted)
    values = rng.normal(size=(SOURCES, 41)).astype(np.float32)
    values[0, 3] = np.nan
    slabs, out = writable(backend, as_slabs(device, values)), poisoned(backend, ROWS, 41)
    backend.aggregate(backend.edges(adjacency, SOURCES), slabs, out.array, backend.epilogue([]), 0)
    expected = np.zeros((ROWS, 41), bool)
    expected[:, 3] = to_dense(adjacency)[:, 0] != 0
    assert expected.any()
    np.testing.assert_array_equal(np.isnan(out.read()), expected)


@pytest.mark.parametrize("stored", STORED)
def test_a_hub_with_a_million_edges(backend, device, rng, stored):
    leaves = 1_000_000
    neighbours = np.concatenate([[4], np.arange(leaves), [9]]).astype(np.int32)
    star = Adjacency(np.array([0, 1, leaves + 1, leaves + 2]), neighbours, None)
    # Small whole numbers add up exactly, so one lost or doubled edge shows.
    values = rng.integers(1, 9, (leaves, 7)).astype(np.float32)
    slabs = writable(backend, as_slabs(device, to_stored(values, stored)))
    out = poisoned(backend, 3, 7)
    epilogue = backend.epilogue([EpilogueOp(Code.SHIFT, constant=1)])
    backend.aggregate(backend.edges(star, leaves), slabs, out.array, epilogue, 0)
    expected = np.stack([values[4], values.sum(axis=0, dtype=np.float64), values[9]]) + 1
    np.testing.assert_array_equal(out.read(), expected)


def test_repeats_bit_for_bit(backend, device, rng):
    edges = backend.edges(random_adjacency(rng, LENGTHS * 4, weighted=True), SOURCES)
    slabs, _ = random_slabs(backend, device, rng, 100)
    outs = [poisoned(backend, 4 * ROWS, 100) for _ in range(3)]
    for out in outs:
        backend.aggregate(edges, slabs, out.array, backend.epilogue([]), 0)
    assert np.isfinite(outs[0].read()).all()
    assert len({out.read().tobytes() for out in outs}) == 1
