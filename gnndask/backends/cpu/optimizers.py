"""Adam and SGD, each one pass over `count` of the flat parameters."""

import math

from gnndask.backends.cpu.jit import kernel
from gnndask.backends.cpu.vector import cast, peek, poke


@kernel
def adam(
    zero: float, parameters: int, gradient: int, means: int, squares: int, scalars: int, count: int
) -> None:
    scale, weight_decay = peek(zero, scalars, 0), peek(zero, scalars, 1)
    step_size, correction = peek(zero, scalars, 2), peek(zero, scalars, 3)
    fresh1, fresh2 = peek(zero, scalars, 4), peek(zero, scalars, 5)
    epsilon, shrink, tiny = peek(zero, scalars, 6), peek(zero, scalars, 7), cast(1e-30, zero)
    for at in range(count):
        weight, mean, square = (
            peek(zero, parameters, at),
            peek(zero, means, at),
            peek(zero, squares, at),
        )
        slope = scale * peek(zero, gradient, at) + weight_decay * weight
        mean += fresh1 * (slope - mean)
        square += fresh2 * (slope * slope - square)
        step = step_size * mean / (math.sqrt(square) / correction + epsilon)
        poke(shrink * weight - step, parameters, at)
        # The mean of a weight that gets no gradient would decay into subnormals, which are slow.
        poke(zero if abs(mean) < tiny else mean, means, at)
        poke(square, squares, at)


@kernel
def sgd(
    zero: float, parameters: int, gradient: int, velocities: int, scalars: int, count: int
) -> None:
    scale, weight_decay = peek(zero, scalars, 0), peek(zero, scalars, 1)
    lr, momentum = peek(zero, scalars, 2), peek(zero, scalars, 3)
    for at in range(count):
        weight = peek(zero, parameters, at)
        slope = scale * peek(zero, gradient, at) + weight_decay * weight
        velocity = momentum * peek(zero, velocities, at) + slope
        poke(velocity, velocities, at)
        poke(weight - lr * velocity, parameters, at)
