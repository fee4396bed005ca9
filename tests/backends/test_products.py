import numpy as np
import pytest
from scipy.sparse import csr_array

from gnndask.backends.dropout import pass_salt
from tests.backends.matrices import LAYOUTS, WIDTHS, Placed, assert_close, poisoned
from tests.reference.dropout import keep_mask

# rows, inner, width
SHAPES = [(37, 1433, 16), (37, 41, 300), (300, 64, 7), (1, 100, 256), (5, 1, 7), (5, 7, 1)]
SHAPES += [(1, 1, 1), (0, 7, 41)]
MOSTLY_ZERO_SHAPES = [(70, 256, 256), (64, 130, 47), (131, 47, 100), (33, 602, 65), (32, 96, 32)]


def mostly_zeros(rng, shape):
    """As after ReLU and dropout, but with a row of zeros and a row with none."""
    present = rng.random(shape) < 0.2
    present[1], present[2] = False, True
    return rng.normal(size=shape) * present


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("zeros", [False, True])
def test_matmul(backend, rng, zeros, transposed, layout):
    for rows, inner, width in MOSTLY_ZERO_SHAPES if zeros else SHAPES:
        values = mostly_zeros(rng, (rows, inner)) if zeros else rng.normal(size=(rows, inner))
        x = Placed(backend, values, layout)
        shape = (width, inner) if transposed else (inner, width)
        weight = Placed(backend, rng.normal(size=shape), layout)
        out = poisoned(backend, rows, width, layout)
        backend.matmul(x.array, weight.array, out.array, transposed)
        expected = x.values @ (weight.values.T if transposed else weight.values)
        assert_close(out.read(), expected, scale=3 * inner**0.5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_add_outer(backend, rng, layout):
    for rows, inner, width in SHAPES:
        x = Placed(backend, rng.normal(size=(rows, inner)), layout)
        y = Placed(backend, rng.normal(size=(rows, width)), layout)
        out = Placed(backend, rng.normal(size=(inner, width)))
        backend.add_weight_gradient(x.array, y.array, out.array)
        assert_close(out.read(), out.values + x.values.T @ y.values, scale=3 * (rows + 1) ** 0.5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matmul_gives_the_results_that_are_wanted(backend, rng, layout):
    for rows, inner, width in MOSTLY_ZERO_SHAPES:
        x = Placed(backend, rng.normal(size=(rows, inner)), layout)
        weight = Placed(backend, rng.normal(size=(width, inner)), layout)
        wanted = Placed(backend, mostly_zeros(rng, (rows, width)), layout)
        out = poisoned(backend, rows, width, layout)
        backend.matmul(x.array, weight.array, out.array, True, wanted.array)
        asked = wanted.values != 0
        assert_close(out.read()[asked], (x.values @ weight.values.T)[asked], scale=3 * inner**0.5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("zeros_in", ["x", "y", "xy"])
def test_add_outer_of_mostly_zeros(backend, rng, zeros_in, layout):
    for rows, inner, width in MOSTLY_ZERO_SHAPES:
        x, y = (
            Placed(
                backend, mostly_zeros(rng, at) if name in zeros_in else rng.normal(size=at), layout
            )
            for name, at in (("x", (rows, inner)), ("y", (rows, width)))
        )
        out = Placed(backend, rng.normal(size=(inner, width)))
        backend.add_weight_gradient(x.array, y.array, out.array)
        assert_close(out.read(), out.values + x.values.T @ y.values, scale=3 * (rows + 1) ** 0.5)


def sparse_features(rng, nodes=300, features=280):
    """With an empty and a full row and column."""
    present = rng.random((nodes, features)) < 0.02
    present[4] = present[:, 9] = True
    present[2] = present[:, 1] = False
    return (rng.normal(size=present.shape) * present).astype(np.float32)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("width", (*WIDTHS[:-1], 16, 32))
def test_sparse_matmul(backend, rng, width, transposed):
    features = sparse_features(rng)
    input_rows = rng.integers(0, 2**31, len(features)).astype(np.int32)
    sparse = backend.sparse(csr_array(features), input_rows, transposed)
    backend.begin_pass(pass_salt(3, 8))
    for layout, rate, start, stop in [
        ("contiguous", 0.0, 0, 280),
        ("contiguous", 0.5, 0, 280),
        ("strided", 0.3, 3, 50),
        ("misaligned", 0.5, 5, 100),
        ("contiguous", 0.5, 7, 7),
    ]:
        kept = keep_mask(3, 8, 2**32 - 2, input_rows, features.shape[1], rate)
        dropped = features.astype(np.float64) * kept / (1 - rate)
        dropped = dropped.T if transposed else dropped
        dense = Placed(backend, rng.normal(size=(dropped.shape[1], width)), layout)
        out = poisoned(backend, stop - start, width, layout)
        backend.sparse_matmul(sparse, dense.array, out.array, start, rate, 2**32 - 2)
        assert_close(out.read(), dropped[start:stop] @ dense.values, scale=40)


@pytest.mark.parametrize("transposed", [False, True])
def test_sparse_features_of_an_empty_partition(backend, rng, transposed):
    empty = csr_array((0, 9), dtype=np.float32)
    sparse = backend.sparse(empty, np.empty(0, np.int32), transposed)
    rows, inner = (9, 0) if transposed else (0, 9)
    dense, out = Placed(backend, rng.normal(size=(inner, 7))), poisoned(backend, rows, 7)
    backend.sparse_matmul(sparse, dense.array, out.array, 0, 0.5, 0)
    np.testing.assert_array_equal(out.read(), np.zeros((rows, 7)))
