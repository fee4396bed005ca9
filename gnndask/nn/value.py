"""A model is a graph of values, each the result of an op. Nothing here computes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, dataclass_transform

from gnndask.errors import InputError
from gnndask.nn.operands import Cost, Launch, Operands, Sizes


@dataclass(frozen=True)
class Nodes:
    """The nodes with a path of at most `hops` edges to a training node, or else all of them.

    A negative number stands for `~hops` edges to a scored node. With a `type`, they are only those
    of them that have it.
    """

    hops: int | None = None
    type: int | None = None

    def __str__(self) -> str:
        hops = self.hops or 0
        further = f"train+{hops}" if hops > 0 else f"scored+{~hops}"
        reach = {None: "nodes", 0: "train", ~0: "scored"}.get(self.hops, further)
        return reach if self.type is None else f"{reach} of type {self.type}"


ALL_NODES = Nodes()

# Rows that are nodes are shared out among the workers. A matrix with a plain number of rows, such
# as a weight, is whole on each. The gradient of one is a share: the workers' shares add up to it.
Rows = Nodes | int


class Shape(NamedTuple):
    """A value's rows and width."""

    rows: Rows
    width: int


Kind = TypeVar("Kind", bound="Op")

SAVED: dict[str, type[Op]] = {}  # the ops that a model as written can hold, by their saved names


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Op:
    """An operation on matrices. Calling it on values gives a value.

    An op describes itself: its result's shape, its gradient, its cost and its kernel launches. One
    that a model can hold is declared `class Name(Op, saved_as="name")`, and saved as its fields.
    Every subclass becomes a frozen dataclass, so ops with equal fields are the same op.
    """

    through_edges: ClassVar[int] = 0  # how many of the first inputs are read at a row's neighbours
    saved_as: ClassVar[str | None] = None

    def __init_subclass__(cls, saved_as: str | None = None, kw_only: bool = False) -> None:
        dataclass(frozen=True, kw_only=kw_only)(cls)
        cls.saved_as = saved_as
        if saved_as:
            SAVED[saved_as] = cls

    def __call__(self, *inputs: Value) -> Value:
        return Value(self, inputs, *self.shape(*inputs))

    @property
    def title(self) -> str:
        """Its name in the listing of a plan."""
        name = type(self).__name__.replace("MatMul", "Matmul")
        words = re.split("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", name)
        return "_".join(words).lower() + "_transposed" * getattr(self, "transposed", False)

    def as_op(self, kind: type[Kind], **changes: Any) -> Kind:
        """An op of another class with this one's fields, such as one of its gradients."""
        return kind(**vars(self) | changes)

    def shape(self, *inputs: Value) -> Shape:
        """The result's rows and width; by default, the first input's."""
        return Shape(inputs[0].rows, inputs[0].width)

    def accepts(self, *inputs: Value) -> bool:
        """Whether a function of `gd.nn` could have built this op on these inputs.

        A saved model is held to it, since kernels check no bounds.
        """
        return False

    def gradient(self, result: Value, gradient: Value) -> Sequence[Value | None]:
        """Builds each input's gradient from the result's, or None for an input that has none."""
        raise NotImplementedError(f"{self.title} has no gradient")

    def cost(self, sizes: Sizes) -> Cost:
        """The work on all of a worker's rows."""
        return Cost(passes=3)

    def launches(self, step: Operands) -> list[Launch]:
        """The kernel calls that compute a batch of rows. An op with none is rewritten away."""
        raise NotImplementedError(f"{self.title} has no kernel")


@dataclass(frozen=True, eq=False)
class Value:
    """A matrix in a model: the result of an op. It supports +, −, · and / with a number."""

    op: Op
    inputs: tuple[Value, ...] = field(repr=False)
    rows: Rows
    width: int

    @property
    def per_node(self) -> bool:
        return isinstance(self.rows, Nodes)

    @property
    def nodes(self) -> Nodes:
        """Its rows, which have to be nodes."""
        assert isinstance(self.rows, Nodes)
        return self.rows

    # The ops are built on this class, so they are found by name.

    def __add__(self, other: Value | float) -> Value:
        return cast(Any, SAVED["add"]).of(self, other)

    def __mul__(self, other: Value | float) -> Value:
        return cast(Any, SAVED["multiply"]).of(self, other)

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


def finite(what: str, number: float) -> float:
    """The number as a plain float. `what` names it if it is refused."""
    if not (isinstance(number, Real) and math.isfinite(number)):
        raise InputError(f"{what} is a finite number, not {number!r}.")
    return float(number)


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
