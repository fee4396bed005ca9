"""Ops whose kernel sees one row of each input at a time, such as layer norm."""

from dataclasses import astuple

from gnndask.nn.operands import Launch, Operands
from gnndask.nn.value import Op, Value


class RowWise(Op):
    """An op on one row at a time. Its inputs and result have one shape, and its fields are floats.

    Its kernels have its `title` as their name, in `cpu/row_wise.py` and `kernels/row_wise.cu`. They
    are given the inputs, the result and the fields.
    """

    def launches(self, step: Operands) -> list[Launch]:
        return [Launch("row_wise", (self.title, astuple(self), *step.inputs, step.output))]


class Standardize(RowWise, saved_as="standardize"):
    """(x − mean) / √(variance + ε) along each row, with the biased variance."""

    epsilon: float

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return x.per_node and self.epsilon >= 0

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [StandardizeGradient(self.epsilon)(gradient, *result.inputs)]


class StandardizeGradient(RowWise):
    """From g and x, with y the standardized x: (g − mean(g) − y · mean(g·y)) / √(variance + ε)."""

    epsilon: float


class Normalize(RowWise, saved_as="normalize"):
    """x / √(Σx² + ε) along each row."""

    epsilon: float

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return x.per_node and self.epsilon > 0

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [NormalizeGradient(self.epsilon)(gradient, *result.inputs)]


class NormalizeGradient(RowWise):
    """From g and x, with y the normalized x: (g − y · Σ g·y) / √(Σx² + ε)."""

    epsilon: float


class Elu(RowWise, saved_as="elu"):
    """x where it is positive, and exp(x) − 1 elsewhere."""

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return x.per_node

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [EluGradient()(gradient, result)]


class EluGradient(RowWise):
    """From g and ELU's result y: g · (1 + min(y, 0))."""
