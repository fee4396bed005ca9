"""Products in each precision. The sizes of the errors are those that an H200 gave."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.protocol import BFLOAT16, in_dtype
from tests.backends.matrices import LAYOUTS, STORED, Placed, assert_close, poisoned, to_stored
from tests.backends.test_products import SHAPES
from tests.histories import difference, losses
from tests.samples import random_arrays


@pytest.mark.parametrize(
    ("tf32", "dtype", "least", "most"),
    [
        (False, np.float32, 0, 5e-7),
        (True, np.float32, 2.5e-4, 3.5e-4),
        (True, BFLOAT16, 2.5e-3, 3.5e-3),
    ],
)
def test_the_error_of_a_product(cuda_device, rng, tf32, dtype, least, most):
    backend, (x, weight) = CudaBackend(tf32=tf32), rng.normal(size=(2, 256, 256))
    with backend.active():
        out = poisoned(backend, 256, 256, dtype=dtype)
        factors = [Placed(backend, each, dtype=dtype) for each in (x, weight)]
        backend.matmul(*(each.array for each in factors), out.array, False)
        assert least < np.linalg.norm(out.read() - x @ weight) / np.linalg.norm(x @ weight) < most


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_factors_in_bfloat16_are_summed_in_32_bits(cuda_device, rng, dtype, layout):
    backend = CudaBackend(tf32=True)
    with backend.active():
        for rows, inner, width in SHAPES:
            x, weight, y = (
                Placed(backend, rng.normal(size=shape), layout, BFLOAT16)
                for shape in [(rows, inner), (width, inner), (rows, width)]
            )
            out, outer = (
                poisoned(backend, rows, width, layout, dtype),
                poisoned(backend, inner, width),
            )
            backend.matmul(x.array, weight.array, out.array, True)
            assert_close(out.read(), x.values @ weight.values.T, dtype, scale=30 * inner**0.5)
            backend.add_weight_gradient(x.array, y.array, outer.array, clear=True)
            assert_close(outer.read(), x.values.T @ y.values, scale=30 * (rows + 1) ** 0.5)


def test_factors_of_two_types_are_refused(cuda_device):
    backend = CudaBackend()
    with backend.active():
        wide, narrow = (Placed(backend, np.eye(4), dtype=dtype).array for dtype in STORED)
        for x, weight, out in [(wide, narrow, wide), (narrow, wide, wide), (wide, wide, narrow)]:
            with pytest.raises(TypeError, match="expected"):
                backend.matmul(x, weight, out, False)


def test_the_host_rounds_features_to_nearest_even(rng):
    values = np.r_[rng.normal(size=999), 1 + 2.0**-8, 1 + 3 * 2.0**-8, 0, -0.0].astype(np.float32)
    np.testing.assert_array_equal(in_dtype(values, BFLOAT16), to_stored(values, BFLOAT16))


@pytest.mark.parametrize(
    "model",
    [gd.GCN([32, 32], norm="batch"), gd.GraphSAGE([32], norm="layer"), gd.GAT([32], heads=2)],
    ids=lambda model: type(model).__name__,
)
def test_runs_follow_float32_and_their_predictions_give_their_scores(cuda_device, model):
    arrays = random_arrays(0, nodes=120, features=32)
    graph, options = gd.from_arrays(**arrays), {"epochs": 4, "lr": 0.001}
    exact = losses(gd.train(model, graph, device="cpu", **options).history)
    on_cpu = gd.train(model, graph, device="cpu", precision="tf32", **options)
    np.testing.assert_array_equal(losses(on_cpu.history), exact)
    for precision, tolerance in [("tf32", 2e-3), ("bfloat16", 2e-2)]:
        run = gd.train(model, graph, device=cuda_device, precision=precision, **options)
        assert difference(losses(run.history), exact) < tolerance
        right = run.predict(device=cuda_device).probabilities.argmax(1) == arrays["y"]
        assert right[arrays["test_mask"]].sum() == run.summary["test"]["correct"]
