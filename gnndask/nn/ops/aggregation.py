"""Sums and maxima over a node's neighbours."""

from typing import ClassVar, Literal

from gnndask.nn.ops.selection import split
from gnndask.nn.value import ALL_NODES, Nodes, Op, Shape, Value


class Aggregate(Op, saved_as="aggregate"):
    """A · x or Aᵀ · x, on the nodes `rows`. Row v of A covers the edges u → v.

    sum   A[v, u] = 1, and the user's self loops are edges
    mean  the same, divided by v's number of in-edges
    gcn   A[v, u] = weight / √(d(u)·d(v)), with exactly one self loop on each node, and d the
          sum of a node's in-weights
    """

    through_edges: ClassVar[int] = 1
    kind: Literal["sum", "mean", "gcn"]
    rows: Nodes = ALL_NODES
    transposed: bool = False

    @property
    def title(self) -> str:
        return f"aggregate_{self.kind}" + "_transposed" * self.transposed

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, inputs[0].width)

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return x.rows == self.rows == ALL_NODES and not self.transposed

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [Aggregate(self.kind, result.inputs[0].nodes, not self.transposed)(gradient)]


class OverEdges(Op, kw_only=True):
    """An op over a node's neighbours that is not linear, so that no aggregation can express it.

    Its kernel is the backend's method of its `title`, whose docstring has the equation. It keeps no
    value per edge: the backward pass makes them again from what is kept per node. The inputs that
    are read through edges are all on one set of nodes, and the others are on `rows`.
    """

    out_edges: ClassVar[bool] = False  # it follows those, and not the in-edges
    one_loop: ClassVar[bool] = False  # each node has exactly one self loop, not just the user's
    rows: Nodes = ALL_NODES

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        """The widths of the results, which lie side by side."""
        return (inputs[0].width,)

    def results(self, *inputs: Value) -> list[Value]:
        """Calls the op, and gives each of its sections."""
        return split(self(*inputs), self.sections(*inputs))

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, sum(self.sections(*inputs)))

    def accepts(self, *inputs: Value) -> bool:
        return {self.rows, *(each.rows for each in inputs)} == {ALL_NODES}


class Maximum(OverEdges, saved_as="maximum"):
    """Each column's largest value among a node's in-neighbours."""

    through_edges = 1

    def accepts(self, *inputs: Value) -> bool:
        return super().accepts(*inputs) and len(inputs) == 1

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        (x,) = result.inputs
        shares = ShareAmongTies(rows=self.rows)(x, result, gradient)
        return [MaximumGradient(rows=x.nodes)(result, shares, x)]


class ShareAmongTies(OverEdges):
    """From x, its maxima and their gradient: that gradient over the number of tied neighbours.

    An even share does not depend on the edges' order.
    """

    through_edges = 1


class MaximumGradient(OverEdges):
    """From the maxima, the shares and x: the sum of the shares of the maxima that x attains."""

    through_edges, out_edges = 2, True
