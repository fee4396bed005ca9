import numpy as np
import pytest

from gnndask.backends.dropout import pass_salt
from gnndask.backends.protocol import Attention
from tests.backends.graphs import LENGTHS
from tests.backends.matrices import LAYOUTS
from tests.backends.neighbourhoods import CUTS, Neighbourhoods, as_float32, random_mask, star
from tests.reference.attention import DenseAttention
from tests.reference.dropout import keep_edges

SEED, PASSES = 11, 5
ROWS = len(LENGTHS)


class Problem:
    """Random values on a [targets, sources] mask, and what each kernel should make of them.

    Scores are sixteenths, so that they add exactly even when large, and some sums are zero.
    """

    def __init__(self, rng, mask, heads, width, rate=0.0, numbers=(0,), slope=0.25, far=0):
        targets, sources = mask.shape
        self.mask, self.heads, self.width = mask, heads, heads * width
        self.how = Attention(heads, slope, rate, numbers)
        self.z, self.g = (as_float32(rng.normal(size=(n, self.width))) for n in (sources, targets))
        self.s, self.t = (
            rng.integers(-32, 33, (n, heads)) / 16 + far * rng.integers(-1, 2, (n, heads))
            for n in (sources, targets)
        )
        self.source_rows, self.target_rows = (
            rng.integers(0, 2**31, n).astype(np.int32) for n in (sources, targets)
        )
        self.kept = self._kept() if rate else 1.0

    def _kept(self):
        v, u = np.nonzero(self.mask)
        ends = self.source_rows[u], self.target_rows[v]
        rate, numbers = self.how.rate, self.how.numbers
        kept = np.zeros((*self.mask.shape, self.heads))
        kept[v, u] = np.hstack(
            [keep_edges(SEED, PASSES, n, *ends, self.heads // len(numbers), rate) for n in numbers]
        )
        return kept / (1 - rate)

    def dense(self, statistics=None):
        slope = self.how.slope
        return DenseAttention(self.mask, self.z, self.s, self.t, slope, self.kept, statistics)

    def at_targets(self, backend, cut=None, layout="contiguous", rows=None):
        """The results of the three kernels over in-edges, each beside what it should be."""
        edges, how = self._edges(
            backend, self.mask, self.target_rows, self.source_rows, cut, layout
        )
        exact = self.dense().statistics
        dense = self.dense(exact.astype(backend.dtype))
        _, _, of_t, d = dense.gradients(self.g)
        others, own = [self.z, self.s], [self.t, dense.statistics]
        for kernel, inputs, expected in [
            ("attention_statistics", ([self.s], [self.t]), exact),
            ("attend", (others, own), dense.result()),
            ("attend_target_gradient", (others, [*own, self.g]), np.hstack([of_t, d])),
        ]:
            actual = edges.run(kernel, *inputs, expected.shape[1], how, rows=rows)
            yield kernel, actual, expected[slice(*rows or [None])]

    def at_sources(self, backend, cut=None, layout="contiguous", rows=None):
        mask = self.mask.T
        edges, how = self._edges(backend, mask, self.source_rows, self.target_rows, cut, layout)
        dense = self.dense(self.dense().statistics.astype(backend.dtype))
        of_z, of_s, _, d = dense.gradients(self.g)
        kernel, expected = "attend_source_gradient", np.hstack([of_z, of_s])
        inputs = [self.g, np.hstack([self.t, dense.statistics, d])], [self.z, self.s]
        actual = edges.run(kernel, *inputs, expected.shape[1], how, rows=rows)
        yield kernel, actual, expected[slice(*rows or [None])]

    def _edges(self, backend, mask, own_rows, other_rows, cut, layout):
        backend.begin_pass(pass_salt(SEED, PASSES))
        if not self.how.rate:
            return Neighbourhoods(backend, mask, cut, layout), self.how
        how = self.how._replace(input_rows=backend.upload(own_rows))
        return Neighbourhoods(backend, mask, cut, layout, other_rows), how


def results(backend, rng, mask, heads, width, cut=None, layout="contiguous", rows=None, **more):
    """Of all four kernels, each with the rows of `mask` as its own."""
    return [
        *Problem(rng, mask, heads, width, **more).at_targets(backend, cut, layout, rows),
        *Problem(rng, mask.T, heads, width, **more).at_sources(backend, cut, layout, rows),
    ]


def assert_right(results, tolerance=1e-5):
    for kernel, actual, expected in results:
        assert actual.shape == expected.shape
        # Sums cancel, so errors go with the row's largest value. Statistics do not cancel.
        largest = np.abs(expected).max(axis=1, keepdims=True, initial=0)
        size = np.abs(expected) / 50 if kernel == "attention_statistics" else largest
        errors = np.abs(actual - expected) / (size + 1)
        assert (errors <= tolerance).all(), (kernel, errors.max(), np.argmax(errors.max(axis=1)))


@pytest.mark.parametrize(
    ("heads", "width"),
    [
        (1, 1),
        (1, 7),
        (1, 300),
        (2, 16),
        (3, 17),
        (2, 48),
        (4, 40),
        (4, 64),
        (8, 8),
        (17, 7),
        (130, 1),
    ],
)
def test_every_number_of_heads_and_width(backend, rng, heads, width):
    assert_right(results(backend, rng, random_mask(rng), heads, width, cut=300))


@pytest.mark.parametrize("cut", CUTS)
def test_one_side_or_two(backend, rng, cut):
    assert_right(results(backend, rng, random_mask(rng), 2, 7, cut, rate=0.5))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_range_of_rows(backend, rng, layout):
    for rows in [(3, 18), (18, ROWS), (5, 5)]:
        assert_right(results(backend, rng, random_mask(rng), 3, 8, 300, layout, rows, rate=0.25))


@pytest.mark.parametrize("slope", [0.0, 0.2, 1.0])
def test_every_slope(backend, rng, slope):
    assert_right(results(backend, rng, random_mask(rng), 2, 7, slope=slope))


@pytest.mark.parametrize(
    ("heads", "numbers"),
    [
        (1, (3,)),
        (20, (2**32 - 1,)),
        (6, (1, 2**31, 7)),
        (21, tuple(range(5, 2**32, 2**32 // 7 + 1))),
    ],
)
def test_each_member_has_its_own_dropout(backend, rng, heads, numbers):
    assert_right(results(backend, rng, random_mask(rng), heads, 3, 300, rate=0.6, numbers=numbers))


def test_scores_of_ten_thousand(backend, rng):
    assert_right(results(backend, rng, random_mask(rng), 4, 7, cut=300, far=10_000))


def test_no_edges_give_zeros(backend, rng):
    for _, actual, _ in results(backend, rng, np.zeros((3, 2), bool), 2, 7, cut=1):
        assert not actual.any()


def test_nan_reaches_only_its_neighbours_and_its_head(backend, rng):
    mask = random_mask(rng)
    problem, source = Problem(rng, mask, 3, 7), mask[8].argmax()
    problem.s[source, 0] = problem.z[source, 8] = np.nan
    edges, how = Neighbourhoods(backend, mask), problem.how
    statistics = edges.run("attention_statistics", [problem.s], [problem.t], 3, how)
    np.testing.assert_array_equal(np.isnan(statistics), np.outer(mask[:, source], [1, 0, 0]))
    out = edges.run("attend", [problem.z, problem.s], [problem.t, statistics], 21, how)
    spoilt = np.isin(np.arange(21), [*range(7), 8])
    np.testing.assert_array_equal(np.isnan(out), np.outer(mask[:, source], spoilt))


def test_a_hub_with_a_million_edges(backend, rng):
    mask = star(1_000_000)
    problem = Problem(rng, mask, 1, 2)
    problem.z += 1  # or the mean would be near zero, however many edges were lost
    assert_right(problem.at_targets(backend, cut=700_001))
    problem = Problem(rng, mask.T, 1, 2)
    problem.g += 1
    assert_right(problem.at_sources(backend, cut=700_001))


def test_a_hub_with_dropout_in_a_range_of_rows(backend, rng):
    assert_right(results(backend, rng, star(40_000), 2, 3, 39_990, rows=(1, 3), rate=0.5))


def test_repeats_bit_for_bit(backend, rng):
    mask = random_mask(rng)
    first, second = (results(backend, np.random.default_rng(1), mask, 4, 8) for _ in range(2))
    assert [out.tobytes() for _, out, _ in first] == [out.tobytes() for _, out, _ in second]


def test_the_gradients_of_the_reference_match_finite_differences(rng):
    problem = Problem(rng, random_mask(rng, [0, 1, 3, 6, 4], 6), 2, 3, rate=0.3)
    problem.s += 1 / 32  # off the kink
    gradients = problem.dense().gradients(problem.g)[:3]
    for values, gradient in zip([problem.z, problem.s, problem.t], gradients, strict=True):
        for place in np.ndindex(values.shape):
            ends = []
            for step in (1e-6, -2e-6):
                values[place] += step
                ends.append((problem.dense().result() * problem.g).sum())
            values[place] += 1e-6
            assert gradient[place] == pytest.approx((ends[0] - ends[1]) / 2e-6, abs=1e-7)
