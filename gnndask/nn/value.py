"""A model is a graph of values, each the result of an op. Nothing here computes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar, NamedTuple

from gnndask.errors import InputError


@dataclass(frozen=True)
class Nodes:
    """The nodes with a path of at most `hops` edges to a training node, or else all of them.

    With a `type`, only those of them that have it.
    """

    hops: int | None = None
    type: int | None = None

    def __str__(self) -> str:
        reach = {None: "nodes", 0: "train"}.get(self.hops, f"train+{self.hops}")
        return reach if self.type is None else f"{reach} of type {self.type}"


ALL_NODES = Nodes()

# Rows that are nodes are shared out among the workers. A matrix with a plain number of rows, such
# as a weight, is whole on each. The gradient of one is a share: the workers' shares add up to it.
Rows = Nodes | int


class Shape(NamedTuple):
    rows: Rows
    width: int


@dataclass(frozen=True)
class Op:
    """Calling an op on values gives a value. Ops with equal fields are the same op."""

    through_edges: ClassVar[int] = 0  # how many of the first inputs are read at a row's neighbours

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, inputs[0].width)

    def __call__(self, *inputs: Value) -> Value:
        return Value(self, inputs, *self.shape(*inputs))


@dataclass(frozen=True, eq=False)
class Value:
    op: Op
    inputs: tuple[Value, ...] = field(repr=False)
    rows: Rows
    width: int

    @property
    def per_node(self) -> bool:
        return isinstance(self.rows, Nodes)

    def __add__(self, other: Value | float) -> Value:
        from gnndask.nn.functional import add

        return add(self, other)

    def __mul__(self, other: Value | float) -> Value:
        from gnndask.nn.functional import multiply

        return multiply(self, other)

    def __truediv__(self, divisor: float) -> Value:
        if not isinstance(divisor, Real) or not divisor:
            raise InputError("A value can be divided only by a number other than zero.")
        return self * (1 / float(divisor))

    def __neg__(self) -> Value:
        return self * -1.0

    def __sub__(self, other: Value | float) -> Value:
        return self + -other

    def __rsub__(self, other: float) -> Value:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


def in_order(roots: Iterable[Value], known: Iterable[Value] = ()) -> list[Value]:
    """All that the roots depend on, each after its inputs, stopping at `known` values."""
    seen = set(known)
    order: list[Value] = []
    # No recursion: a deep model's backward pass is longer than Python's stack.
    path: list[Value] = []
    unvisited = [iter(roots)]  # then the inputs of each value on the path
    while unvisited:
        for value in unvisited[-1]:
            if value not in seen:
                seen.add(value)
                path.append(value)
                unvisited.append(iter(value.inputs))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order
