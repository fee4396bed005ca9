"""Adam and SGD, each one pass over the flat parameters."""

import math

import numpy as np

from gnndask.backends.cpu.jit import kernel
from gnndask.backends.cpu.vector import cast


@kernel
def adam(
    parameters: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    scalars: np.ndarray,
) -> None:
    scale, weight_decay, step_size, correction, fresh1, fresh2, epsilon, shrink = scalars
    zero, tiny = cast(0, scale), cast(1e-30, scale)
    for at in range(len(parameters)):
        slope = scale * gradient[at] + weight_decay * parameters[at]
        mean = means[at] + fresh1 * (slope - means[at])
        square = squares[at] + fresh2 * (slope * slope - squares[at])
        step = step_size * mean / (math.sqrt(square) / correction + epsilon)
        parameters[at] = shrink * parameters[at] - step
        # The mean of a weight that gets no gradient would decay into subnormals, which are slow.
        means[at], squares[at] = zero if abs(mean) < tiny else mean, square


@kernel
def sgd(
    parameters: np.ndarray, gradient: np.ndarray, velocity: np.ndarray, scalars: np.ndarray
) -> None:
    scale, weight_decay, lr, momentum = scalars
    for at in range(len(parameters)):
        slope = scale * gradient[at] + weight_decay * parameters[at]
        velocity[at] = momentum * velocity[at] + slope
        parameters[at] -= lr * velocity[at]
