"""Sums over a worker's rows and over the workers, and the moments that follow from them."""

from gnndask.nn.operands import Launch, Operands
from gnndask.nn.value import Op, Shape, Value


class Reduction(Op):
    """A sum over this worker's rows of its inputs."""


class ColumnSums(Reduction):
    """Σx; given y too, [Σx, Σx·y] side by side, in float64."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(1, inputs[0].width * len(inputs))

    def launches(self, step: Operands) -> list[Launch]:
        x, y, *_ = *step.inputs, None
        return [Launch("add_column_sums", (x, y, *step.totals(terms=len(step.inputs))))]


class AllReduce(Op):
    """The sum of the workers' shares."""


class Covariance(Op):
    """From [Σx, Σx·y] and [Σy, …] over all nodes: [mean of x, covariance of x and y]."""

    def launches(self, step: Operands) -> list[Launch]:
        sums, others, out = (each.array.reshape(2, -1) for each in (*step.inputs, step.output))
        return [Launch("covariance", (sums, others, step.nodes, out))]


class TimesNodes(Op):
    """The input times the number of nodes in the graph."""
