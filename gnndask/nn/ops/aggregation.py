"""Sums and maxima over a node's neighbours."""

from dataclasses import replace
from typing import ClassVar, Literal

from gnndask.graph.kinds import EdgeView
from gnndask.nn.ops.selection import split
from gnndask.nn.value import ALL_NODES, Nodes, Op, Shape, Value

MOST_RELATIONS = 1 << 16


class ReadsEdges(Op, kw_only=True):
    """An op that follows edges: those of the merged graph, or each edge of some `relations`."""

    relations: tuple[int, ...] | None = None
    weighted: bool | None = None  # by default, only where both ends are scaled, as in GCN

    @property
    def view(self) -> EdgeView:
        return EdgeView(weighted=bool(self.weighted), relations=self.relations)

    def accepts(self, *inputs: Value) -> bool:
        numbers = [0] if self.relations is None else list(self.relations)
        ascending = bool(numbers) and numbers == sorted(set(numbers))
        return ascending and numbers[0] >= 0 and numbers[-1] < MOST_RELATIONS


class Aggregate(ReadsEdges, saved_as="aggregate"):
    """A · x or Aᵀ · x, on the nodes `rows`. Row v of A covers the edges u → v.

    sum        A[v, u] = weight, and the user's self loops are edges
    mean       the same, divided by v's number of in-edges
    symmetric  the same as sum, divided by √(d(u)·d(v)), with d the sum of a node's in-weights
    gcn        the same as symmetric, with exactly one self loop on each node
    """

    through_edges: ClassVar[int] = 1
    kind: Literal["sum", "mean", "symmetric", "gcn"]
    rows: Nodes = ALL_NODES
    transposed: bool = False

    @property
    def title(self) -> str:
        return f"aggregate_{self.kind}" + "_transposed" * self.transposed

    @property
    def view(self) -> EdgeView:
        weighted = self.scales_both_ends if self.weighted is None else self.weighted
        return EdgeView(self.kind == "gcn", weighted, self.relations)

    @property
    def scales_both_ends(self) -> bool:
        return self.kind in ("symmetric", "gcn")

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, inputs[0].width)

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return super().accepts() and x.rows == self.rows == ALL_NODES and not self.transposed

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [
            replace(self, rows=result.inputs[0].nodes, transposed=not self.transposed)(gradient)
        ]


class OverEdges(ReadsEdges, kw_only=True):
    """An op over a node's neighbours that is not linear, so that no aggregation can express it.

    Its kernel is the backend's method of its `title`, whose docstring has the equation. It keeps no
    value per edge: the backward pass makes them again from what is kept per node. The inputs that
    are read through edges are all on one set of nodes, and the others are on `rows`. The last may
    be a *projection*: a matrix of weights, of which an edge's features and relation pick rows.
    """

    out_edges: ClassVar[bool] = False  # it follows those, and not the in-edges
    one_loop: ClassVar[bool] = False  # each node has exactly one self loop, not just the user's
    sums_all_edges: ClassVar[bool] = False  # into a projection's gradient, and not into rows
    rows: Nodes = ALL_NODES

    @property
    def has_projection(self) -> bool:
        return False

    @property
    def view(self) -> EdgeView:
        return replace(super().view, one_loop=self.one_loop)

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        """The widths of the results, which lie side by side."""
        return (inputs[0].width,)

    def results(self, *inputs: Value) -> list[Value]:
        """Calls the op, and gives each of its sections."""
        return split(self(*inputs), self.sections(*inputs))

    def shape(self, *inputs: Value) -> Shape:
        if self.sums_all_edges:
            return Shape(inputs[-1].rows, inputs[-1].width)
        return Shape(self.rows, sum(self.sections(*inputs)))

    def accepts(self, *inputs: Value) -> bool:
        per_node = inputs[: len(inputs) - self.has_projection]
        return super().accepts() and {self.rows, *(each.rows for each in per_node)} == {ALL_NODES}


class ReadsEdgeValues(OverEdges, kw_only=True):
    """An op that may read a value for each edge: [features, one-hot relation] · the projection.

    After the graph's relations comes one more, for the self loops that an op adds.
    """

    features: int = 0
    one_hot: int = 0  # the graph's relations, or none

    @property
    def has_projection(self) -> bool:
        return bool(self.features or self.one_hot)

    @property
    def view(self) -> EdgeView:
        return replace(super().view, features=self.features, one_hot=self.one_hot)

    def accepts(self, *inputs: Value) -> bool:
        if not super().accepts(*inputs) or min(self.features, self.one_hot) < 0:
            return False
        if not self.has_projection:
            return True
        if not self.relations or 0 < self.one_hot <= self.relations[-1]:
            return False
        return inputs[-1].rows == self.features + self.one_hot + bool(self.one_hot)


class Maximum(OverEdges, saved_as="maximum"):
    """Each column's largest value among a node's in-neighbours."""

    through_edges = 1

    def accepts(self, *inputs: Value) -> bool:
        return super().accepts(*inputs) and len(inputs) == 1 and not self.weighted

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        (x,) = result.inputs
        shares = self.as_op(ShareAmongTies)(x, result, gradient)
        return [self.as_op(MaximumGradient, rows=x.nodes)(result, shares, x)]


class ShareAmongTies(OverEdges):
    """From x, its maxima and their gradient: that gradient over the number of tied neighbours.

    An even share does not depend on the edges' order.
    """

    through_edges = 1


class MaximumGradient(OverEdges):
    """From the maxima, the shares and x: the sum of the shares of the maxima that x attains."""

    through_edges, out_edges = 2, True
