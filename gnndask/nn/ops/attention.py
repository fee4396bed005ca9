"""GAT's attention. For an edge u → v and a head h:

    e = leaky_relu(s[u, h] + t[v, h] + the edge's value[h]);  α = exp(e − statistics[v, h])

z is [nodes, heads · width] and holds the messages. s, t and the statistics are [nodes, heads].
Where edges have values, each op's last input is their projection.
"""

from gnndask.nn.ops.aggregation import ReadsEdgeValues
from gnndask.nn.ops.selection import Join
from gnndask.nn.value import Value


class Attention(ReadsEdgeValues, kw_only=True):
    """The settings that attention's forward and gradient ops share."""

    one_loop = True
    heads: int
    slope: float
    rate: float = 0.0
    numbers: tuple[int, ...] = (0,)  # its dropout's, for each member that it serves

    def accepts(self, *inputs: Value) -> bool:
        numbered = len(self.numbers) == 1 and 0 <= self.numbers[0] < 2**32
        return super().accepts(*inputs) and numbered and 0 <= self.slope <= 1 and 0 <= self.rate < 1


class AttentionStatistics(Attention, saved_as="attention_statistics"):
    """log Σ exp(e) over a node's in-edges, from s and t. `Attend`'s gradient covers it."""

    through_edges = 1

    def accepts(self, *inputs: Value) -> bool:
        widths = [each.width for each in inputs]
        return (
            super().accepts(*inputs)
            and widths == [self.heads] * (2 + self.has_projection)
            and not self.rate
        )


class Attend(Attention, saved_as="attend"):
    """out[v] = Σ dropout(α) · weight · z[u] over v's in-edges, from z, s, t and statistics."""

    through_edges = 2

    @property
    def statistics(self) -> AttentionStatistics:
        """The op that makes its fourth input."""
        return self.as_op(AttentionStatistics, rate=0.0, numbers=(0,))

    def accepts(self, *inputs: Value) -> bool:
        z, s, t, statistics, *projection = inputs
        own = self.statistics, (s, t, *projection)
        fits = (statistics.op, statistics.inputs) == own and z.width % self.heads == 0
        return super().accepts(*inputs) and fits

    def gradient(self, result: Value, gradient: Value) -> list[Value | None]:
        z, s, t, statistics, *projection = result.inputs
        at_targets = self.as_op(AttendTargetGradient)
        t_gradient, d = at_targets.results(z, s, t, statistics, gradient, *projection)
        at_sources = self.as_op(AttendSourceGradient, rows=z.nodes)
        gradients = at_sources.results(gradient, t, statistics, d, z, s, *projection)
        of_projection = self.as_op(AttendProjectionGradient)
        given = z, s, Join()(t, statistics, d), gradient
        return [*gradients, t_gradient, None, *(of_projection(*given, each) for each in projection)]


class AttendTargetGradient(Attention):
    """[∂t, d] with d = Σ α · (g[v] · z[u]), from z, s, t, statistics and the gradient g."""

    through_edges = 2

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        return self.heads, self.heads


class AttendSourceGradient(Attention):
    """[∂z, ∂s], summed over a node's out-edges, from g, t, statistics, d, z and s."""

    through_edges, out_edges = 4, True

    def sections(self, *inputs: Value) -> tuple[int, ...]:
        return inputs[0].width, self.heads


class AttendProjectionGradient(Attention):
    """The projection's gradient, from z, s, [t, statistics, d], g and the projection."""

    through_edges, sums_all_edges = 2, True
