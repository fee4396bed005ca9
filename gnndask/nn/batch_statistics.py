"""Batch norm over the whole graph, in terms of simpler ops.

    y  = (x − mean) · weight / σ + bias,      σ = √(variance + ε)
    ∂x = (g − mean(g) − (x − mean) · cov(g, x) / σ²) · weight / σ

Each function builds afresh the statistics that it needs, and the planner merges the repeats.
"""

from collections.abc import Iterable

from gnndask.nn import ops
from gnndask.nn.value import Value


def _halves(pair: Value) -> tuple[Value, Value]:
    half = pair.width // 2
    return ops.Columns(0, half)(pair), ops.Columns(half, pair.width)(pair)


def _moments(sums: Value, x: Value) -> tuple[Value, Value]:
    return _halves(ops.Covariance()(sums, ops.AllSum()(ops.ColumnSums()(x, x))))


def statistics(x: Value) -> tuple[Value, Value]:
    """Each column's mean and biased variance."""
    mean, variance = _moments(ops.AllSum()(ops.ColumnSums()(x, x)), x)
    return mean, ops.Relu()(variance)  # rounding can take a constant column's below zero


def normalise(norm: Value, mean: Value, variance: Value) -> Value:
    assert isinstance(norm.op, ops.BatchNorm)
    x, weight, bias, *_ = norm.inputs
    scale = ops.Rsqrt()(variance + norm.op.epsilon) * weight
    return x * scale + (bias - mean * scale)


def input_gradient(gradient: Value, x: Value, weight: Value, epsilon: float) -> Value:
    mean, variance = statistics(x)
    inverse = ops.Rsqrt()(variance + epsilon)
    gradient_mean, covariance = _moments(ops.AllSum()(ops.ColumnSums()(gradient, x)), x)
    slope = covariance * inverse * inverse * -1.0
    return (x * slope - (mean * slope + gradient_mean) + gradient) * (inverse * weight)


def parameter_gradients(gradient: Value, x: Value, epsilon: float) -> tuple[Value, Value]:
    """This worker's shares of the weight's and the bias's gradients."""
    sums = ops.ColumnSums()(gradient, x)
    mean, covariance = (ops.TimesNodes()(half) for half in _moments(sums, x))
    return covariance * ops.Rsqrt()(statistics(x)[1] + epsilon), mean


def running_updates(norms: Iterable[Value], nodes: int) -> dict[Value, Value]:
    """Each running statistic's next value. As in PyTorch, the variance is unbiased, and a norm
    that is used twice is updated twice."""
    updates: dict[Value, Value] = {}
    for norm in norms:
        assert isinstance(norm.op, ops.BatchNorm)
        x, _, _, *running = norm.inputs
        mean, variance = statistics(x)
        momentum, unbiased = norm.op.momentum, variance * (nodes / max(1, nodes - 1))
        for old, batch in zip(running, (mean, unbiased), strict=True):
            updates[old] = updates.get(old, old) * (1 - momentum) + batch * momentum
    return updates
