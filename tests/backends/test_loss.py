import numpy as np
import pytest
from scipy.special import log_softmax

from gnndask.backends.protocol import METRIC_HEAD
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, TEST, TRAIN, VAL
from tests.backends.matrices import LAYOUTS, WIDTHS, Placed, assert_close, poisoned

SCALE = 0.25


def reference(logits, labels, splits, class_weights=None):
    classes = logits.shape[1]
    metric_sums, gradient = np.zeros((3, METRIC_HEAD + 3 * classes)), np.zeros(logits.shape)
    for split in (TRAIN, VAL, TEST):
        rows = splits == split
        logs = log_softmax(logits[rows], axis=1)
        labelled = np.eye(classes)[labels[rows]]
        predicted = np.eye(classes)[logits[rows].argmax(axis=1)]
        correct = labelled * predicted
        weights = 1 if class_weights is None else class_weights[labels[rows], None]
        head = [-(weights * logs * labelled).sum(), correct.sum(), rows.sum()]
        metric_sums[split] = np.concatenate(
            [head, correct.sum(0), predicted.sum(0), labelled.sum(0)]
        )
        if split == TRAIN:
            gradient[rows] = SCALE * weights * (np.exp(logs) - labelled)
    return metric_sums, gradient


def run(
    backend,
    logits,
    labels,
    splits,
    layout="contiguous",
    with_gradient=True,
    metric_sums=None,
    **options,
):
    rows, classes = np.shape(logits)
    metric_sums = np.zeros((3, METRIC_HEAD + 3 * classes)) if metric_sums is None else metric_sums
    metric_sums, gradient = (
        Placed(backend, metric_sums, dtype=np.float64),
        poisoned(backend, rows, classes, layout),
    )
    backend.softmax_cross_entropy(
        Placed(backend, logits, layout).array,
        backend.upload(np.asarray(labels, np.int32)),
        backend.upload(np.asarray(splits, np.uint8)),
        SCALE,
        gradient.array if with_gradient else None,
        metric_sums.array,
        **{"weights": backend.upload(np.ones(classes, np.float32))} | options,
    )
    return metric_sums.read(), gradient.read()


def random_rows(rng, rows, classes):
    logits = 3 * rng.normal(size=(rows, classes))
    labels, splits = rng.integers(0, classes, rows), rng.integers(0, 4, rows)
    logits[np.arange(0, rows, 2), labels[::2]] += 12
    labels[(splits == NO_SPLIT) & (rng.random(rows) < 0.5)] = NO_LABEL
    return logits.astype(np.float32).astype(np.float64), labels, splits


def assert_same_metric_sums(actual, expected):
    np.testing.assert_allclose(actual[:, 0], expected[:, 0], rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(actual[:, 1:], expected[:, 1:])


@pytest.mark.parametrize("classes", (2, *WIDTHS))
def test_loss_counts_and_gradient(backend, rng, classes):
    for layout in LAYOUTS:
        rows = random_rows(rng, 75, classes)
        metric_sums, gradient = run(backend, *rows, layout)
        expected_metric_sums, expected_gradient = reference(*rows)
        assert_same_metric_sums(metric_sums, expected_metric_sums)
        assert_close(gradient, expected_gradient, scale=SCALE)


def test_adds_to_the_metric_sums_and_needs_no_gradient(backend, rng):
    rows = random_rows(rng, 75, 41)
    before = rng.integers(0, 9, (3, METRIC_HEAD + 3 * 41)).astype(np.float64)
    metric_sums, _ = run(backend, *rows, with_gradient=False, metric_sums=before)
    assert_same_metric_sums(metric_sums, before + reference(*rows)[0])


@pytest.mark.parametrize("classes", [2, 41, 300])
def test_class_weights_and_predictions(backend, rng, classes):
    logits, _, splits = rows = random_rows(rng, 75, classes)
    weights = rng.uniform(0, 3, classes).astype(np.float32)
    predicted = poisoned(backend, 75, 1, "misaligned")
    metric_sums, gradient = run(
        backend, *rows, weights=backend.upload(weights), predicted=predicted.array
    )
    expected_metric_sums, expected_gradient = reference(*rows, weights)
    assert_same_metric_sums(metric_sums, expected_metric_sums)
    assert_close(gradient, expected_gradient)
    scored = splits != NO_SPLIT
    np.testing.assert_array_equal(predicted.read()[scored, 0], logits.argmax(axis=1)[scored])


def test_many_rows_repeat_bit_for_bit(backend, rng):
    rows = random_rows(rng, 17_001, 130)
    first, second = run(backend, *rows), run(backend, *rows)
    assert_same_metric_sums(first[0], reference(*rows)[0])
    assert [part.tobytes() for part in first] == [part.tobytes() for part in second]


def test_logits_of_ten_thousand(backend):
    logits = np.array([[1e4, -1e4, 0], [1e4, -1e4, 0], [-1e4, -1e4, -1e4], [1e4, 1e4, 1e4]])
    rows = logits, np.array([0, 1, 2, 1]), np.array([TRAIN, TRAIN, TRAIN, VAL])
    metric_sums, gradient = run(backend, *rows)
    assert_same_metric_sums(metric_sums, reference(*rows)[0])
    assert_close(gradient, reference(*rows)[1])


@pytest.mark.parametrize("classes", [7, 41, 300])
def test_a_tie_goes_to_the_first_largest_logit(backend, rng, classes):
    _, labels, splits = random_rows(rng, 75, classes)
    rows = (rng.random((75, classes)) < 3 / classes).astype(np.float64), labels, splits
    assert_same_metric_sums(run(backend, *rows)[0], reference(*rows)[0])


@pytest.mark.parametrize("columns", [0, 17, 40, slice(None)])
def test_nan_spoils_the_loss_of_its_own_split(backend, rng, columns):
    logits = rng.normal(size=(4, 41))
    logits[1, columns] = logits[3, columns] = np.nan
    metric_sums, gradient = run(backend, logits, [3, 3, 3, 3], [TRAIN, VAL, TEST, NO_SPLIT])
    assert np.isnan(metric_sums[:, 0]).tolist() == [False, True, False]
    assert metric_sums[:, 2].tolist() == [1, 1, 1]
    assert not gradient[1:].any()


def test_no_rows(backend):
    metric_sums, gradient = run(backend, np.zeros((0, 7)), [], [])
    assert not metric_sums.any()
    assert gradient.shape == (0, 7)
