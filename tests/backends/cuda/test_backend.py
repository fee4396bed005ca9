"""What the CUDA backend promises beyond the protocol's results."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.protocol import BFLOAT16, Attention, Side
from gnndask.graph.graph import Adjacency
from tests.backends.chains import Chain
from tests.backends.graphs import LENGTHS, SOURCES, random_adjacency
from tests.backends.matrices import from_stored, to_stored, writable

ROWS, WIDTH = len(LENGTHS), 16


def every_kernel(backend):
    """A function that calls them all as an epoch would, and the weights that it updates."""
    rng = np.random.default_rng(0)

    def new(*shape, dtype=np.float32):
        return writable(backend, rng.random(shape).astype(dtype))

    features = csr_array((rng.random((SOURCES, WIDTH)) < 0.2).astype(np.float32))
    sparse = backend.sparse(features, np.arange(SOURCES, dtype=np.int32), False)
    edges = backend.edges(random_adjacency(rng), SOURCES)
    epilogue, plain = Chain(backend, rng, ROWS, WIDTH).hidden_layer().build(), backend.epilogue([])
    weight, gradient, moments = new(WIDTH, WIDTH), new(WIDTH, WIDTH), new(2, WIDTH * WIDTH)
    x, slabs = new(SOURCES, WIDTH), new(1, SOURCES, WIDTH)
    hidden, normed, logits, slope = (new(ROWS, WIDTH) for _ in range(4))
    sums, metric_sums = new(2, WIDTH, dtype=np.float64), new(3, 3 + 3 * WIDTH, dtype=np.float64)
    labels, splits, moment = new(ROWS, dtype=np.int32), new(ROWS, dtype=np.uint8), new(2, WIDTH)
    input_rows = backend.upload(np.arange(SOURCES, dtype=np.int32))
    how = Attention(2, 0.2, 0.5, (1, 2**31), input_rows)
    scores, t, statistics = x[:, :2], hidden[:, :2], new(ROWS, 2)
    staging, scalars = backend.staging(slabs), new(8)

    def epoch():
        backend.mark()
        backend.begin_pass(2**64 - 1)
        backend.zero(sums)
        backend.sparse_matmul(sparse, weight, x, 0, 0.5, 0)
        backend.map(x, slabs, plain, 0)
        sent = backend.stage_out([(slabs, staging)])
        backend.aggregate(edges, slabs, hidden, epilogue, 0)
        backend.attention_statistics([Side(edges, [scores])] * 2, [t], statistics, 0, how)
        backend.attend([Side(edges, [x, scores], input_rows)] * 2, [t, statistics], normed, 0, how)
        backend.maximum([Side(edges, [x])], [], logits, 0)
        backend.squared_error(
            normed[:, :3], logits[:, :3], splits, 1.0, None, metric_sums, moment[0]
        )
        backend.row_wise("standardize", [1e-5], hidden, normed)
        backend.add_column_sums(normed, normed, sums)
        backend.covariance(sums, sums, ROWS, moment)
        backend.matmul(normed, weight, logits, False)
        backend.softmax_cross_entropy(
            logits, labels, splits, 1 / ROWS, slope, metric_sums, moment[1]
        )
        backend.row_wise("standardize_gradient", [1e-5], slope, hidden, logits)
        backend.add_weight_gradient(normed, logits, gradient)
        backend.sum_partials(moment, sums[0], True)
        flat = weight.reshape(-1), gradient.reshape(-1)
        backend.write_scalars(scalars, np.array([1, 0, 0.01, 1, 0.1, 0.001, 1e-8, 1]))
        backend.adam(*flat, moments, scalars)
        backend.sgd(*flat, moments[:1], scalars[:4])
        sent.result()

    return epoch, weight


def trained_weights(_=None):
    backend = CudaBackend()
    with backend.active():
        epoch, weight = every_kernel(backend)
        for _ in range(3):
            epoch()
        return backend.read(weight)


def test_an_epoch_neither_waits_nor_allocates(emulation):
    backend = CudaBackend()
    with backend.active():
        epoch, weight = every_kernel(backend)
        epoch()
        before = replace(emulation)
        epoch()
        assert emulation.launches > before.launches
        assert emulation.allocated_bytes == before.allocated_bytes
        assert emulation.pinned_bytes == before.pinned_bytes
        assert emulation.synchronisations == before.synchronisations
        backend.read(weight)
        assert emulation.synchronisations == before.synchronisations + 1


def test_a_finished_backend_gives_its_memory_back(emulation):
    trained_weights()
    gc.collect()
    assert emulation.allocated_bytes > 0
    assert emulation.live_bytes == 0


def test_backends_on_several_threads_give_the_same_bits(cuda_device):
    alone = trained_weights()
    assert np.isfinite(alone).all()
    with ThreadPoolExecutor(3) as threads:
        for weights in threads.map(trained_weights, range(6)):
            np.testing.assert_array_equal(weights, alone)


def test_offsets_past_two_to_the_thirty_one(cuda_device, rng):
    backend, rows, stride = CudaBackend(), 5, 2**29 + 8
    with backend.active():
        if backend.free_bytes() < 3 * rows * stride:
            pytest.skip("needs 8 GB on the GPU")
        whole = backend.allocate(2 * rows * stride).view(BFLOAT16).reshape(rows, stride)
        values = from_stored(to_stored(rng.integers(0, 50, (rows, 8)), BFLOAT16))
        source, plain = backend.upload(values.astype(np.float32)), backend.epilogue([])
        backend.map(source, whole[None, :, :8], plain, 0)

        neighbours = np.array([4, 0, 1, 2, 3, 4], np.int32)
        edges = backend.edges(Adjacency(np.array([0, 1, 2, 3, 4, 6]), neighbours, None), rows)
        backend.aggregate(edges, whole[None, :, :8], whole[:, 8:16], plain, 0)
        out = writable(backend, np.zeros((rows, 8), np.float32))
        backend.map(whole[:, 8:16], out, plain, 0)
        np.testing.assert_array_equal(backend.read(out), [*values[[4, 0, 1, 2]], values[3:].sum(0)])


def test_neighbourhoods_past_two_to_the_thirty_one(cuda_device, rng):
    backend, rows, stride = CudaBackend(), 5, 2**29 + 8
    with backend.active():
        if backend.free_bytes() < 5 * rows * stride:
            pytest.skip("needs 14 GB on the GPU")
        whole = backend.allocate(4 * rows * stride).view(np.float32).reshape(rows, stride)
        z, zeros, far_out = whole[:, :8], whole[:, 8:9], whole[:, 12:20]
        values, plain = rng.integers(0, 50, (rows, 8)), backend.epilogue([])
        backend.map(
            backend.upload(np.float32(np.pad(values, [(0, 0), (0, 1)]))), whole[:, :9], plain, 0
        )

        neighbours = np.array([4, 0, 1, 2, 3, 4], np.int32)
        edges = backend.edges(Adjacency(np.array([0, 1, 2, 3, 4, 6]), neighbours, None), rows)
        backend.attend([Side(edges, [z, zeros])], [zeros, zeros], far_out, 0, Attention(1, 0.2))
        out = writable(backend, np.zeros((rows, 8), np.float32))
        backend.map(far_out, out, plain, 0)
        np.testing.assert_array_equal(backend.read(out), [*values[[4, 0, 1, 2]], values[3:].sum(0)])


def test_arrays_that_a_kernel_would_misread_are_refused(cuda_device):
    backend = CudaBackend()
    with backend.active():
        x, plain = writable(backend, np.ones((4, 8), np.float32)), backend.epilogue([])
        with pytest.raises(ValueError, match="unit column stride"):
            backend.map(x[:, ::2], x[:, :4], plain, 0)
        with pytest.raises(TypeError, match="int32"):
            backend.map(x, x, plain, 0, backend.upload(np.zeros(4, np.int64)))
        with pytest.raises(ValueError, match="contiguous"):
            backend.zero(x[:, :4])
        with pytest.raises(ValueError, match="cannot multiply"):
            backend.matmul(x, x, x, False)

        edges = backend.edges(Adjacency(np.arange(5), np.arange(4), None), 4)
        with pytest.raises(ValueError, match="cannot read"):
            backend.maximum([Side(edges, [x[:3]])], [], x, 0)
        with pytest.raises(ValueError, match="cannot read"):
            backend.maximum([Side(edges, [x])], [], x, 1)
        with pytest.raises(ValueError, match="needs 4 rows"):
            backend.share_among_ties([Side(edges, [x])], [x, x[:3]], x, 0)
        with pytest.raises(ValueError, match="3 heads cannot share"):
            backend.attend([Side(edges, [x, x])], [x, x], x, 0, Attention(3, 0.2))
        with pytest.raises(ValueError, match="dropout needs"):
            backend.attend([Side(edges, [x, x])], [x, x], x, 0, Attention(8, 0.2, 0.5))


def test_importing_loads_neither_cupy_nor_dask():
    code = (
        "import sys, gnndask.backends.cuda.backend, tests.devices;"
        "print([name for name in ('cupy', 'dask', 'distributed') if name in sys.modules])"
    )
    root = Path(__file__).parents[3]
    result = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, check=True)
    assert result.stdout.strip() == b"[]"
