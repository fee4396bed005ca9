import numpy as np
import pytest

from tests.backends.matrices import LAYOUTS, WIDTHS, Placed, assert_close, poisoned, writable

ROWS, EPSILON = 37, 1e-5


def standardized(x):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)


def jacobian(row):
    """Of `standardized`, by the complex step, which is exact and needs no derivation."""
    stepped = row + 1e-30j * np.eye(len(row))
    centred = stepped - stepped.mean(axis=1, keepdims=True)
    return (centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + EPSILON)).imag / 1e-30


@pytest.mark.parametrize("width", WIDTHS)
def test_standardize(backend, rng, width):
    for layout in LAYOUTS:
        x = Placed(backend, 2 * rng.normal(size=(ROWS, width)) + 1, layout)
        out = poisoned(backend, ROWS, width, layout)
        backend.row_wise("standardize", [EPSILON], x.array, out.array)
        assert_close(out.read(), standardized(x.values))


def test_standardize_survives_a_large_mean_and_a_constant_row(backend, rng):
    x = Placed(backend, np.stack([1000 + rng.normal(size=256), np.full(256, 4.0)]))
    out = poisoned(backend, 2, 256)
    backend.row_wise("standardize", [EPSILON], x.array, out.array)
    np.testing.assert_allclose(out.read(), standardized(x.values), atol=1e-3)


@pytest.mark.parametrize("width", WIDTHS)
def test_standardize_gradient(backend, rng, width):
    rows = 2 if width > 300 else 11
    x, gradient = rng.normal(size=(2, rows, width)).astype(np.float32).astype(np.float64)
    expected = np.stack([jacobian(row) @ g for row, g in zip(x, gradient, strict=True)])
    for layout in LAYOUTS:
        out = poisoned(backend, rows, width, layout)
        inputs = (Placed(backend, values, layout).array for values in (gradient, x))
        backend.row_wise("standardize_gradient", [EPSILON], *inputs, out.array)
        assert_close(out.read(), expected, scale=3)


@pytest.mark.parametrize("width", WIDTHS)
def test_column_sums_are_added_in_float64(backend, rng, width):
    for layout in LAYOUTS:
        x = Placed(backend, 1000 + rng.normal(size=(133, width)), layout)
        y = Placed(backend, 1000 + rng.normal(size=(133, width)), layout)
        out = Placed(backend, rng.normal(size=(2, width)), layout, np.float64)
        backend.add_column_sums(x.array, y.array, out.array)
        backend.add_column_sums(y.array, None, out.array)
        added = [(x.values + y.values).sum(axis=0), (x.values * y.values).sum(axis=0)]
        np.testing.assert_allclose(out.read(), out.values + added, rtol=1e-12)


def test_column_sums_of_many_rows_repeat_bit_for_bit(backend, rng):
    x = Placed(backend, rng.normal(size=(20_011, 70)) * 10.0 ** rng.integers(-6, 6, (20_011, 1)))
    outs = [Placed(backend, np.zeros((2, 70)), dtype=np.float64) for _ in range(2)]
    for out in outs:
        backend.add_column_sums(x.array, x.array, out.array)
    expected = [x.values.sum(axis=0), (x.values**2).sum(axis=0)]
    np.testing.assert_allclose(outs[0].read(), expected, rtol=1e-10)
    assert outs[0].read().tobytes() == outs[1].read().tobytes()


def test_no_rows(backend, rng):
    x, out = poisoned(backend, 0, 7), poisoned(backend, 0, 7)
    backend.row_wise("standardize", [EPSILON], x.array, out.array)
    backend.row_wise("standardize_gradient", [EPSILON], x.array, x.array, out.array)
    assert out.read().shape == (0, 7)

    sums = Placed(backend, rng.normal(size=(2, 7)), dtype=np.float64)
    backend.add_column_sums(x.array, x.array, sums.array)
    np.testing.assert_array_equal(sums.read(), sums.values)


@pytest.mark.parametrize("out_type", [np.float32, np.float64])
@pytest.mark.parametrize("partial_type", [np.float32, np.float64])
def test_sum_partials(backend, rng, partial_type, out_type):
    for count, shape in [(1, (1, 1)), (5, (2, 41)), (33, (3, 300))]:
        partials = rng.normal(size=(count, *shape)).astype(partial_type)
        total = partials.sum(axis=0, dtype=np.float64)
        exact = partial_type == out_type == np.float64
        out = poisoned(backend, *shape, dtype=out_type)
        for times, accumulate in [(1, False), (2, True)]:
            backend.sum_partials(writable(backend, partials), out.array, accumulate)
            np.testing.assert_allclose(out.read(), times * total, atol=1e-13 if exact else 1e-5)


@pytest.mark.parametrize("width", [1, 41, 300])
def test_covariance(backend, rng, width):
    x = 1000 + rng.normal(size=(50, width))
    y = x - 500 + rng.normal(size=(50, width))
    sums = Placed(backend, [x.sum(axis=0), (x * y).sum(axis=0)], dtype=np.float64)
    other_sums = Placed(backend, [y.sum(axis=0), np.full(width, np.nan)], dtype=np.float64)
    out = poisoned(backend, 2, width)
    backend.covariance(sums.array, other_sums.array, 50, out.array)
    covariance = ((x - x.mean(axis=0)) * (y - y.mean(axis=0))).mean(axis=0)
    assert_close(out.read(), np.stack([x.mean(axis=0), covariance]))
