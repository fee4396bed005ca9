"""The losses that have a target in every column: multi-label and regression."""

import numpy as np
import pytest
from scipy.special import expit

from gnndask.backends.protocol import METRIC_HEAD
from gnndask.graph.graph import NO_SPLIT, TEST, TRAIN, VAL
from tests.backends.matrices import LAYOUTS, Placed, assert_close, poisoned

SCALE = 0.25


def binary_cross_entropy(x, y, weights):
    """Each element's loss and slope, which rows are correct, and the metric sums' blocks."""
    losses = weights * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x)
    slopes = (1 - y) * expit(x) - weights * y * expit(-x)
    return losses, slopes, ((x > 0) == y).all(axis=1), [(x > 0) * y, x > 0, y]


def squared_error(x, y, weights):
    error = x - y
    blocks = [abs(error), error**2, y, y**2]
    return weights * error**2, 2 * weights * error, np.zeros(len(x)), blocks


each_loss = pytest.mark.parametrize("loss", [binary_cross_entropy, squared_error])


def random_rows(rng, loss, rows, width):
    if loss is binary_cross_entropy:
        targets = (rng.random((rows, width)) < 0.3).astype(np.float64)
        outputs = rng.normal(size=(rows, width)).round(1)  # some are exactly zero
        outputs[::2] += 12 * targets[::2] - 6
    else:
        outputs, targets = rng.normal(2, 3, size=(2, rows, width))
    splits = rng.integers(0, 4, rows)
    targets[splits == NO_SPLIT] = np.nan
    exact = (
        a.astype(np.float32).astype(np.float64) for a in (outputs, targets, 3 * rng.random(width))
    )
    return *exact, splits


def reference(loss, outputs, targets, weights, splits):
    metric_sums, gradient = [], np.zeros(outputs.shape)
    for split in (TRAIN, VAL, TEST):
        rows = splits == split
        losses, slopes, correct, blocks = loss(outputs[rows], targets[rows], weights)
        head = [losses.mean(axis=1).sum(), correct.sum(), rows.sum()]
        metric_sums.append(np.concatenate([head, *(block.sum(axis=0) for block in blocks)]))
        if split == TRAIN:
            gradient[rows] = SCALE * slopes / outputs.shape[1]
    return np.array(metric_sums), gradient


def run(backend, loss, rows, layout="contiguous", with_gradient=True, before=0.0):
    outputs, targets, weights, splits = rows
    slots = METRIC_HEAD + (4 if loss is squared_error else 3) * outputs.shape[1]
    metric_sums = Placed(backend, np.full((3, slots), before), dtype=np.float64)
    gradient = poisoned(backend, *outputs.shape, layout)
    getattr(backend, loss.__name__)(
        Placed(backend, outputs, layout).array,
        Placed(backend, targets, layout).array,
        backend.upload(splits.astype(np.uint8)),
        SCALE,
        gradient.array if with_gradient else None,
        metric_sums.array,
        backend.upload(weights.astype(np.float32)),
    )
    return metric_sums.read(), gradient.read()


def assert_agrees(actual, expected):
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-6, atol=1e-6)
    assert_close(actual[1], expected[1], scale=SCALE / expected[1].shape[1])


@each_loss
@pytest.mark.parametrize("width", [1, 7, 41, 400])
def test_loss_metric_sums_and_gradient(backend, rng, loss, width):
    for layout in LAYOUTS:
        rows = random_rows(rng, loss, 75, width)
        assert_agrees(run(backend, loss, rows, layout), reference(loss, *rows))


@each_loss
def test_adds_to_the_metric_sums_and_needs_no_gradient(backend, rng, loss):
    rows = random_rows(rng, loss, 75, 7)
    metric_sums, _ = run(backend, loss, rows, with_gradient=False, before=5.0)
    np.testing.assert_allclose(metric_sums, 5 + reference(loss, *rows)[0], rtol=1e-6)


@each_loss
def test_many_rows_repeat_bit_for_bit(backend, rng, loss):
    rows = random_rows(rng, loss, 5001, 3)
    first, second = run(backend, loss, rows), run(backend, loss, rows)
    assert_agrees(first, reference(loss, *rows))
    assert [part.tobytes() for part in first] == [part.tobytes() for part in second]


@each_loss
def test_outputs_of_ten_thousand(backend, rng, loss):
    outputs, *rest = random_rows(rng, loss, 20, 3)
    rows = rng.choice([-1e4, 1e4], outputs.shape), *rest
    assert_agrees(run(backend, loss, rows), reference(loss, *rows))


@each_loss
def test_nan_spoils_the_loss_of_its_own_split(backend, rng, loss):
    outputs = rng.normal(size=(4, 41))
    outputs[[1, 3], 17] = np.nan
    rows = outputs, np.ones((4, 41)), np.ones(41), np.array([TRAIN, VAL, TEST, NO_SPLIT])
    metric_sums, gradient = run(backend, loss, rows)
    assert np.isnan(metric_sums[:, 0]).tolist() == [False, True, False]
    assert not gradient[1:].any()


@each_loss
def test_no_rows(backend, rng, loss):
    metric_sums, _ = run(backend, loss, random_rows(rng, loss, 0, 7))
    assert not metric_sums.any()
