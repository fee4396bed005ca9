"""Ops on each number alone. The planner fuses them into the epilogues of other kernels.

A backend's interpreter knows each by its class's name; see `backends/epilogue.py`.
"""

from gnndask.errors import InputError
from gnndask.nn.ops.leaves import Filled
from gnndask.nn.ops.products import MatMul
from gnndask.nn.ops.sums import ColumnSums
from gnndask.nn.value import Op, Value, finite

SEED_STEP = 0x85EBCA6B  # see `backends/dropout.py`


class Pointwise(Op):
    """An op on each element alone."""

    def accepts(self, *inputs: Value) -> bool:
        return len(inputs) == 1

    def density(self, before: float) -> float:
        """The share of non-zeros to expect in the result, given that in the first input."""
        return before


class Binary(Pointwise):
    """A pointwise op whose second input has the first's shape, or is one row or column."""

    def accepts(self, *inputs: Value) -> bool:
        left, right = inputs
        return left.width == right.width and right.rows in (left.rows, 1)


class Add(Binary, saved_as="add"):
    """x + y."""

    @classmethod
    def of(cls, left: Value, right: Value | float) -> Value:
        if isinstance(right, Value):
            return cls()(*_broadcast(left, right))
        return Shift(finite("A constant", right))(left)

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [gradient, _summed_over_repeats(gradient, result.inputs[1])]

    def density(self, before: float) -> float:
        return 1.0


class Multiply(Binary, saved_as="multiply"):
    """x · y, element by element."""

    @classmethod
    def of(cls, left: Value, right: Value | float) -> Value:
        if isinstance(right, Value):
            return cls()(*_broadcast(left, right))
        return Scale(finite("A constant", right))(left)

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        left, right = result.inputs
        return [self(gradient, right), _summed_over_repeats(self(gradient, left), right)]


class ReluGradient(Binary):
    """ReLU's gradient: the first input where the second is positive, and zero elsewhere."""

    def density(self, before: float) -> float:
        return before / 4  # as after ReLU and dropout at the usual rate


class Scale(Pointwise, saved_as="scale"):
    """x · constant."""

    constant: float

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [self(gradient)]


class Shift(Pointwise, saved_as="shift"):
    """x + constant."""

    constant: float

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [gradient]

    def density(self, before: float) -> float:
        return 1.0


class Relu(Pointwise, saved_as="relu"):
    """max(x, 0)."""

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [ReluGradient()(gradient, result)]

    def density(self, before: float) -> float:
        return before / 2


class Sigmoid(Pointwise, saved_as="sigmoid"):
    """1 / (1 + exp(−x))."""

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [(1.0 - result) * result * gradient]

    def density(self, before: float) -> float:
        return 1.0


class Rsqrt(Pointwise):
    """1 / √x."""


class Dropout(Pointwise, saved_as="dropout"):
    """Zeroes each element with probability `rate`, and divides the rest by 1 − rate."""

    rate: float
    number: int  # its place among the dropouts of the model as written, which seeds its mask

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return x.per_node and 0 <= self.rate < 1 and 0 <= self.number < 2**32

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [self(gradient)]

    def density(self, before: float) -> float:
        return before * (1 - self.rate)


def _broadcast(left: Value, right: Value) -> tuple[Value, Value]:
    """Both at the same width, with a repeated row second."""
    width = max(left.width, right.width)
    if {left.width, right.width} - {1, width} or len({left.rows, right.rows} - {1}) > 1:
        shapes = " and ".join(f"{side.rows} × {side.width}" for side in (left, right))
        raise InputError(f"Values of the shapes {shapes} cannot be combined.")
    left, right = (
        side if side.width == width else MatMul()(side, Filled(1, width, 1.0)())
        for side in (left, right)
    )
    return (right, left) if left.rows == 1 != right.rows else (left, right)


def _summed_over_repeats(gradient: Value, source: Value) -> Value:
    return gradient if gradient.rows == source.rows else ColumnSums()(gradient)
