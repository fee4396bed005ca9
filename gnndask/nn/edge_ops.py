"""Ops over a node's neighbours that are not linear, so that no aggregation can express them.

Each has a kernel of its own, whose docstring in `backends/protocol.py` gives the equation. None
keeps a value per edge: the backward pass makes them again from what is kept per node.
"""

from dataclasses import dataclass
from typing import ClassVar

from gnndask.nn.value import ALL_NODES, Nodes, Op, Shape, Value


@dataclass(frozen=True, kw_only=True)
class OverEdges(Op):
    """The inputs that are read through edges are all on one set of nodes, the others on `rows`."""

    kernel: ClassVar[str]
    transposed: ClassVar[bool] = False  # it goes over out-edges
    one_loop: ClassVar[bool] = False  # each node has exactly one self loop, not just the user's
    rows: Nodes = ALL_NODES

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        """The widths of the results, which lie side by side."""
        return (inputs[0].width,)

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, sum(self.sections(*inputs)))


@dataclass(frozen=True, kw_only=True)
class Maximum(OverEdges):
    kernel, through_edges = "maximum", 1


@dataclass(frozen=True, kw_only=True)
class ShareAmongTies(OverEdges):
    """Of x, its maxima and their gradient. An even share does not depend on the edges' order."""

    kernel, through_edges = "share_among_ties", 1


@dataclass(frozen=True, kw_only=True)
class MaximumGradient(OverEdges):
    """Of the maxima, the shares and x."""

    kernel, through_edges, transposed = "maximum_gradient", 2, True


@dataclass(frozen=True, kw_only=True)
class Attention(OverEdges):
    """z holds the messages. s and t are each node's scores, as a source and as a target."""

    one_loop = True
    heads: int
    slope: float
    rate: float = 0.0
    numbers: tuple[int, ...] = (0,)  # its dropout's, for each member that it serves


@dataclass(frozen=True, kw_only=True)
class AttentionStatistics(Attention):
    """Of s and t. It has no gradient of its own, since `Attend`'s rule covers the softmax."""

    kernel, through_edges = "attention_statistics", 1


@dataclass(frozen=True, kw_only=True)
class Attend(Attention):
    """Of z, s, t and the statistics."""

    kernel, through_edges = "attend", 2


@dataclass(frozen=True, kw_only=True)
class AttendTargetGradient(Attention):
    """[∂t, d], of z, s, t, the statistics and the result's gradient."""

    kernel, through_edges = "attend_target_gradient", 2

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        return self.heads, self.heads


@dataclass(frozen=True, kw_only=True)
class AttendSourceGradient(Attention):
    """[∂z, ∂s], of the result's gradient, t, the statistics, d, z and s."""

    kernel, through_edges, transposed = "attend_source_gradient", 4, True

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        return inputs[0].width, self.heads
