from dataclasses import fields, replace

import numpy as np
import pytest
from scipy.special import log_softmax

from benchmarks.gpu_kernels import CHOICES
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.tuning import Tuning
from tests.backends.chains import Chain
from tests.backends.graphs import LENGTHS, SOURCES, random_adjacency, to_dense
from tests.backends.matrices import Placed, assert_close, poisoned
from tests.backends.neighbourhoods import random_mask
from tests.backends.test_attention import assert_right, results
from tests.backends.test_maxima import check as check_maxima

ROWS, WIDTH, SLAB_WIDTH = len(LENGTHS), 300, 304


def test_every_field_has_choices_that_hold_its_default():
    assert {field.name: field.default in CHOICES[field.name] for field in fields(Tuning)} == (
        dict.fromkeys(CHOICES, True)
    )


@pytest.mark.parametrize(
    ("field", "value"), [(field, value) for field, values in CHOICES.items() for value in values]
)
def test_no_shape_changes_a_result(cuda_device, rng, field, value):
    backend = CudaBackend(tuning=replace(Tuning(), **{field: value}))
    with backend.active():
        adjacency = random_adjacency(rng, weighted=True)
        x = Placed(backend, rng.normal(size=(SOURCES, WIDTH)))
        slabs = poisoned(backend, SOURCES, SLAB_WIDTH).array[None]
        backend.map(x.array, slabs, backend.epilogue([]), 0)
        chain, hidden = (
            Chain(backend, rng, ROWS, WIDTH).hidden_layer(),
            poisoned(backend, ROWS, WIDTH),
        )
        backend.aggregate(backend.edges(adjacency, SOURCES), slabs, hidden.array, chain.build(), 0)
        assert_close(hidden.read(), chain.expected(to_dense(adjacency) @ x.values), scale=200)

        sums = Placed(backend, np.zeros((2, WIDTH)), dtype=np.float64)
        backend.add_column_sums(x.array, x.array, sums.array)
        assert_close(sums.read(), np.stack([x.values.sum(axis=0), (x.values**2).sum(axis=0)]))

        metric_sums = Placed(backend, np.zeros((3, 3 + 3 * 41)), dtype=np.float64)
        labels, splits = (backend.upload(np.zeros(SOURCES, t)) for t in (np.int32, np.uint8))
        backend.softmax_cross_entropy(
            x.array[:, :41],
            labels,
            splits,
            1.0,
            None,
            metric_sums.array,
            backend.upload(np.ones(41, np.float32)),
        )
        logs = log_softmax(x.values[:, :41], axis=1)
        head = [-logs[:, 0].sum(), (logs.argmax(axis=1) == 0).sum(), SOURCES]
        assert_close(metric_sums.read()[0, :3], head)


@pytest.mark.parametrize(
    "tuning",
    [
        Tuning(aggregate_threads=32, lanes_per_row=8, split_edges=64, sort_window=1),
        Tuning(aggregate_threads=256, lanes_per_row=16, split_edges=4096, sort_window=64),
    ],
)
def test_no_shape_changes_a_result_over_neighbourhoods(cuda_device, rng, tuning):
    backend, rows = CudaBackend(tuning=tuning), (3, 22)
    with backend.active():
        assert_right(results(backend, rng, random_mask(rng), 3, 72, 300, rows=rows, rate=0.25))
        check_maxima(backend, rng, random_mask(rng), 72, 300, "strided", rows)
