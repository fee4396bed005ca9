import numpy as np
import pytest

from tests.backends.graphs import LENGTHS
from tests.backends.matrices import LAYOUTS, assert_close
from tests.backends.neighbourhoods import CUTS, Neighbourhoods, as_float32, random_mask, star

ROWS = len(LENGTHS)


def reference(mask, x, g):
    """Maxima, shares and the gradient of x, for a [targets, sources] mask."""
    candidates = np.where(mask[..., None], x[None], -np.inf)
    maxima = np.where(mask.any(axis=1)[:, None], candidates.max(axis=1), 0)
    ties = mask[..., None] & (x[None] == maxima[:, None])
    counts = ties.sum(axis=1)
    shares = np.where(counts > 0, g / np.maximum(counts, 1), 0)
    return maxima, shares, np.where(ties, shares[:, None], 0).sum(axis=0)


def random_values(rng, mask, width):
    """Few values, for many ties. Some columns are all negative, and some peak at zero."""
    targets, sources = mask.shape
    x = rng.integers(-5, 1, (sources, width)) + rng.integers(-1, 2, width)
    return x.astype(np.float64), as_float32(rng.random((targets, width)) + 0.5)


def check_targets(backend, mask, x, g, cut=None, layout="contiguous", rows=None):
    edges, taken = Neighbourhoods(backend, mask, cut, layout), slice(*rows or [None])
    maxima, shares, _ = reference(mask, x, g)
    width = x.shape[1]
    np.testing.assert_array_equal(edges.run("maximum", [x], [], width, rows=rows), maxima[taken])
    actual = edges.run("share_among_ties", [x], [maxima, g], width, rows=rows)
    assert_close(actual, shares[taken], scale=0)


def check_sources(backend, mask, x, g, cut=None, layout="contiguous", rows=None):
    edges = Neighbourhoods(backend, mask.T, cut, layout)
    maxima, shares, gradient = reference(mask, x, g)
    actual = edges.run("maximum_gradient", [maxima, shares], [x], x.shape[1], rows=rows)
    assert_close(actual, gradient[slice(*rows or [None])])


def check(backend, rng, mask, width, *where):
    """All three kernels, each with the rows of `mask` as its own."""
    check_targets(backend, mask, *random_values(rng, mask, width), *where)
    check_sources(backend, mask.T, *random_values(rng, mask.T, width), *where)


@pytest.mark.parametrize("width", [1, 7, 20, 41, 64, 100, 300])
def test_every_width(backend, rng, width):
    check(backend, rng, random_mask(rng), width, 300)


@pytest.mark.parametrize("cut", CUTS)
def test_one_side_or_two(backend, rng, cut):
    check(backend, rng, random_mask(rng), 7, cut)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_range_of_rows(backend, rng, layout):
    for rows in [(3, 18), (18, ROWS), (5, 5)]:
        check(backend, rng, random_mask(rng), 8, 300, layout, rows)


def test_no_edges_give_zeros(backend, rng):
    check(backend, rng, np.zeros((3, 2), bool), 7, 1)


def test_nan_and_infinities(backend, rng):
    mask = random_mask(rng)
    for edges, check_rows in [(mask, check_targets), (mask.T, check_sources)]:
        x, g = random_values(rng, edges, 7)
        x[:, 0] = -np.inf
        for column, value in enumerate([np.nan, np.inf, -np.inf], 1):
            x[rng.random(len(x)) < 0.1, column] = value
        check_rows(backend, edges, x, g, 300)


def test_a_hub_with_a_million_edges(backend, rng):
    mask = star(1_000_000)
    x, g = random_values(rng, mask, 3)
    x[654_321, 1], x[800_000, 2] = 9, np.nan
    check_targets(backend, mask, x, g, 700_001)
    check_sources(backend, mask.T, *random_values(rng, mask.T, 2), 700_001)


def test_a_hub_with_all_its_edges_on_one_side(backend, rng):
    mask = star(40_000)
    x, g = random_values(rng, mask, 3)
    check_targets(backend, mask, x - 2, g, 40_000, rows=(1, 3))


def test_the_gradient_of_the_reference_matches_finite_differences(rng):
    mask = random_mask(rng, [0, 1, 3, 6, 4], 6)
    x, g = rng.normal(size=(6, 3)), rng.normal(size=(5, 3))
    x[1] = x[0]  # central differences halve a tie of two, as the shares do
    gradient = reference(mask, x, g)[2]
    for place in np.ndindex(x.shape):
        step = np.zeros(x.shape)
        step[place] = 1e-6
        above, below = ((reference(mask, x + sign * step, g)[0] * g).sum() for sign in (1, -1))
        assert gradient[place] == pytest.approx((above - below) / 2e-6, abs=1e-7)
