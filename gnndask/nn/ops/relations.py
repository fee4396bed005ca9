"""Ops over edges whose messages depend on each edge's relation or features."""

from dataclasses import replace
from typing import Literal

from gnndask.graph.kinds import EdgeView
from gnndask.nn.ops.aggregation import OverEdges, ReadsEdgeValues
from gnndask.nn.value import Value


class Messages(ReadsEdgeValues, kw_only=True):
    """The settings that `SumMessages` shares with its gradients."""

    through_edges = 1
    kind: Literal["sum", "mean"] = "sum"
    rectified: bool = True


class SumMessages(Messages, saved_as="sum_messages"):
    """out[v] = Σ weight · relu(x[u] + the edge's value), from x and the projection."""

    def accepts(self, *inputs: Value) -> bool:
        x, projection = inputs
        return super().accepts(*inputs) and self.has_projection and projection.width == x.width

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        kinds, sources = (MessageGradient, MessageProjectionGradient), result.inputs[0].nodes
        return [self.as_op(kind, rows=sources)(gradient, *result.inputs) for kind in kinds]


class MessageGradient(Messages):
    """∂x, summed over a node's out-edges, from the gradient, x and the projection."""

    out_edges = True


class MessageProjectionGradient(Messages):
    """The projection's gradient, from the same."""

    out_edges = sums_all_edges = True


class ByRelation(OverEdges, kw_only=True):
    """The settings that `RelationalProduct` shares with its gradients.

    Its projection has a weight matrix W_r for each of its relations, one below the other.
    """

    through_edges = 1
    kind: Literal["sum", "mean"] = "mean"

    @property
    def has_projection(self) -> bool:
        return True

    @property
    def view(self) -> EdgeView:
        return replace(super().view, relation_means=self.kind == "mean")


class RelationalProduct(ByRelation, saved_as="relational_product"):
    """out[v] = Σ_r (the sum or mean of x[u] over v's in-edges of relation r) · W_r."""

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        return (inputs[-1].width,)

    def accepts(self, *inputs: Value) -> bool:
        x, projection = inputs
        return super().accepts(*inputs) and projection.rows == len(self.relations or ()) * x.width

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        x, projection = result.inputs
        return [
            self.as_op(RelationalGradient, rows=x.nodes)(gradient, projection),
            self.as_op(RelationalWeightGradient, rows=x.nodes)(gradient, x, projection),
        ]


class RelationalGradient(ByRelation):
    """∂x[u] = Σ_r (Σ share · g[v] over u's out-edges of relation r) · W_rᵀ."""

    out_edges = True

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        rows = inputs[-1].rows
        assert isinstance(rows, int) and self.relations
        return (rows // len(self.relations),)


class RelationalWeightGradient(ByRelation):
    """∂W_r = Σ_u x[u]ᵀ · (the same sum), from the gradient, x and the projection."""

    out_edges = sums_all_edges = True
