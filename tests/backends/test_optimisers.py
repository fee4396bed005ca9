import numpy as np
import pytest

from gnndask.nn.optimizers import AdamScalars, SgdScalars
from tests.backends.matrices import Placed, assert_close, writable


def on_device(backend, scalars, dtype=np.float32):
    array = writable(backend, np.zeros(np.shape(scalars), dtype))
    backend.write_scalars(array, np.array(scalars))
    return array


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint64])
@pytest.mark.parametrize("shape", [(0, 8), (1,), (64,), (25, 8)])
def test_scalars_reach_the_device(backend, rng, shape, dtype):
    values = rng.integers(2**24, size=shape)
    np.testing.assert_array_equal(backend.read(on_device(backend, values, dtype)), values)


@pytest.mark.parametrize(
    ("squares", "expected"), [([9, 16], 0.2), ([1, 0], 0.5), ([0, 0], 0.5), ([np.nan, 1], np.nan)]
)
def test_clipping_scales_a_norm_down_to_its_limit(backend, squares, expected):
    scales = on_device(backend, [0.5, 7])
    backend.clip_scale(on_device(backend, squares, np.float64), 1.0, scales[:1])
    np.testing.assert_allclose(backend.read(scales), [expected, 7], 1e-6)


@pytest.mark.parametrize(
    ("weight_decay", "options"), [(0.0, {}), (0.1, {"gradient_scale": 0.3, "shrink": 0.98})]
)
@pytest.mark.parametrize("size", [1, 1433])
def test_adam(backend, rng, size, weight_decay, options):
    parameters = Placed(backend, rng.normal(size=(1, size)), "misaligned")
    moments = Placed(backend, np.zeros((2, size)), "misaligned" if options else "contiguous")
    p, m, v = parameters.values, 0, 0
    for step in range(1, 5):
        gradient = Placed(backend, rng.normal(size=(1, size)) * (np.arange(size) != 5))
        first_bias, second_bias = 1 - 0.9**step, 1 - 0.999**step
        given = {"gradient_scale": 1, "shrink": 1, "weight_decay": weight_decay} | options
        given |= {"step_size": 0.01 / first_bias, "correction": second_bias**0.5, "epsilon": 1e-8}
        scalars = AdamScalars(**given, beta1_complement=0.1, beta2_complement=0.001)
        arrays = parameters.array[0], gradient.array[0], moments.array
        backend.adam(*arrays, on_device(backend, scalars))
        g = options.get("gradient_scale", 1) * gradient.values + weight_decay * p
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        p = options.get("shrink", 1) * p - 0.01 * (m / first_bias) / (
            np.sqrt(v / second_bias) + 1e-8
        )
    assert_close(parameters.read(), p, scale=0.1)
    assert_close(moments.read()[:1], m, scale=0.1)
    np.testing.assert_allclose(moments.read()[1:], v, rtol=5e-6)


@pytest.mark.parametrize(
    ("momentum", "weight_decay", "options"), [(0.0, 0.0, {}), (0.9, 0.1, {"gradient_scale": 0.3})]
)
@pytest.mark.parametrize("size", [1, 1433])
def test_sgd(backend, rng, size, momentum, weight_decay, options):
    parameters = Placed(backend, rng.normal(size=(1, size)), "misaligned")
    velocity = Placed(backend, np.zeros((1, size)))
    p, v = parameters.values, 0
    for _ in range(4):
        gradient = Placed(backend, rng.normal(size=(1, size)))
        scalars = SgdScalars(options.get("gradient_scale", 1), weight_decay, 0.1, momentum)
        arrays = parameters.array[0], gradient.array[0], velocity.array
        backend.sgd(*arrays, on_device(backend, scalars))
        v = momentum * v + options.get("gradient_scale", 1) * gradient.values + weight_decay * p
        p = p - 0.1 * v
    assert_close(parameters.read(), p)
    assert_close(velocity.read(), v)
