import numpy as np
import pytest

from tests.backends.matrices import Placed, assert_close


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
        backend.adam(
            parameters.array[0],
            gradient.array[0],
            moments.array,
            step_size=0.01 / first_bias,
            correction=second_bias**0.5,
            beta1=0.9,
            beta2=0.999,
            epsilon=1e-8,
            weight_decay=weight_decay,
            **options,
        )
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
        backend.sgd(
            parameters.array[0],
            gradient.array[0],
            velocity.array[0],
            0.1,
            momentum,
            weight_decay,
            **options,
        )
        v = momentum * v + options.get("gradient_scale", 1) * gradient.values + weight_decay * p
        p = p - 0.1 * v
    assert_close(parameters.read(), p)
    assert_close(velocity.read(), v)
