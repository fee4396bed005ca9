import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax, logit, logsumexp, softmax

from tests.backends.matrices import LAYOUTS, Placed, assert_close, poisoned

each_kind = pytest.mark.parametrize("exclusive", [True, False])


def pool(backend, logits, exclusive, layout="contiguous"):
    rows, members, classes = logits.shape
    placed = Placed(backend, logits.reshape(rows, members * classes), layout)
    out = poisoned(backend, rows, classes, layout)
    backend.pool_members(placed.array, out.array, exclusive)
    return out.read()


@each_kind
@pytest.mark.parametrize(("members", "classes"), [(1, 7), (3, 1), (8, 41), (2, 300), (100, 2)])
def test_gives_the_logits_of_the_mean_probabilities(backend, rng, members, classes, exclusive):
    for layout in LAYOUTS:
        logits = 3 * rng.normal(size=(19, members, classes))
        if exclusive:
            expected = np.log(softmax(logits, axis=2).mean(axis=1))
        else:
            expected = logit(expit(logits).mean(axis=1))
        assert_close(pool(backend, logits, exclusive, layout), expected, scale=3)


@each_kind
def test_logits_of_ten_thousand(backend, rng, exclusive):
    logits = rng.choice([-1e4, 0, 1e4], (40, 2, 3))
    if exclusive:
        expected = logsumexp(log_softmax(logits, axis=2), axis=1) - np.log(2)
    else:
        expected = logsumexp(log_expit(logits), axis=1) - logsumexp(log_expit(-logits), axis=1)
    assert_close(pool(backend, logits, exclusive), expected)


@each_kind
def test_is_finite_for_the_largest_floats(backend, rng, exclusive):
    assert np.isfinite(pool(backend, rng.choice([-3e38, 3e38], (40, 2, 3)), exclusive)).all()


@each_kind
def test_nan_stays_nan_and_in_its_row(backend, rng, exclusive):
    logits = rng.normal(size=(3, 2, 5))
    logits[0, 0, 1] = logits[1, 1, 1] = np.nan
    assert np.isnan(pool(backend, logits, exclusive)[:, 1]).tolist() == [True, True, False]


@each_kind
def test_no_rows(backend, exclusive):
    assert pool(backend, np.zeros((0, 2, 7)), exclusive).shape == (0, 7)
