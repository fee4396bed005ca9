"""Batch norm over the whole graph, in terms of simpler ops.

    y  = (x − mean) · weight / σ + bias,      σ = √(variance + ε)
    ∂x = (g − mean(g) − (x − mean) · cov(g, x) / σ²) · weight / σ

Each method builds afresh the statistics that it needs, and the planner merges the repeats.
"""

from collections.abc import Iterable

from gnndask.nn.ops.leaves import Parameter
from gnndask.nn.ops.pointwise import Relu, Rsqrt
from gnndask.nn.ops.selection import split
from gnndask.nn.ops.sums import AllReduce, ColumnSums, Covariance, TimesNodes
from gnndask.nn.value import ALL_NODES, Op, Value


class BatchNorm(Op, saved_as="batch_norm"):
    """Standardises x's columns. The other inputs are weight, bias, running mean and variance."""

    epsilon: float
    momentum: float

    def accepts(self, *inputs: Value) -> bool:
        x, *others = inputs
        shapes = [(type(other.op), other.rows, other.width) for other in others]
        return x.rows == ALL_NODES and self.epsilon >= 0 and shapes == [(Parameter, 1, x.width)] * 4

    def gradient(self, result: Value, gradient: Value) -> list[Value | None]:
        """The gradients of x and, as this worker's shares, of the weight and the bias."""
        x, weight, *_ = result.inputs
        mean, covariance = (TimesNodes()(half) for half in _moments(ColumnSums()(gradient, x), x))
        of_weight = covariance * Rsqrt()(_statistics(x)[1] + self.epsilon)
        return [BatchNormGradient(self.epsilon)(gradient, x, weight), of_weight, mean, None, None]

    def expanded(self, *inputs: Value, running: bool = False) -> Value:
        """Batch norm in simpler ops, by the graph's statistics or by the running ones."""
        x, weight, bias, *kept = inputs
        mean, variance = kept if running else _statistics(x)
        scale = Rsqrt()(variance + self.epsilon) * weight
        return x * scale + (bias - mean * scale)


class BatchNormGradient(Op):
    """Batch norm's ∂x, from the result's gradient g, x and the weight."""

    epsilon: float

    def expanded(self, gradient: Value, x: Value, weight: Value) -> Value:
        """∂x in simpler ops."""
        slope, scale = self.factors(gradient, x, weight)
        gradient_mean, _ = _moments(AllReduce()(ColumnSums()(gradient, x)), x)
        return (x * slope - (column_mean(x) * slope + gradient_mean) + gradient) * scale

    def factors(self, gradient: Value, x: Value, weight: Value) -> tuple[Value, Value]:
        """The slope and the scale in ∂x = (g − mean(g) + (x − mean) · slope) · scale."""
        inverse = Rsqrt()(_statistics(x)[1] + self.epsilon)
        _, covariance = _moments(AllReduce()(ColumnSums()(gradient, x)), x)
        return covariance * inverse * inverse * -1.0, inverse * weight


def column_mean(x: Value) -> Value:
    return _statistics(x)[0]


def summed_gradient(gradient: Value, x: Value) -> Value:
    """This worker's Σg, from the sums that batch norm's gradient takes anyway."""
    return TimesNodes()(_moments(ColumnSums()(gradient, x), x)[0])


def _moments(sums: Value, x: Value) -> list[Value]:
    """From [Σg, Σg·x]: the mean of g, and its covariance with x."""
    return split(Covariance()(sums, AllReduce()(ColumnSums()(x, x))), [x.width] * 2)


def _statistics(x: Value) -> tuple[Value, Value]:
    """Each column's mean and biased variance."""
    mean, variance = _moments(AllReduce()(ColumnSums()(x, x)), x)
    return mean, Relu()(variance)  # rounding can take a constant column's below zero


def running_updates(norms: Iterable[Value], nodes: int) -> dict[Value, Value]:
    """Each running statistic's next value. As in PyTorch, the variance is unbiased, and a norm
    that is used twice is updated twice."""
    updates: dict[Value, Value] = {}
    for norm in norms:
        assert isinstance(norm.op, BatchNorm)
        x, _, _, *running = norm.inputs
        mean, variance = _statistics(x)
        momentum, unbiased = norm.op.momentum, variance * (nodes / max(1, nodes - 1))
        for old, batch in zip(running, (mean, unbiased), strict=True):
            updates[old] = updates.get(old, old) * (1 - momentum) + batch * momentum
    return updates
