"""Ops that pick, join or mark rows and columns, and compute nothing."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from gnndask.nn.operands import Launch, Operands
from gnndask.nn.value import ALL_NODES, Nodes, Op, Shape, Value


class Embedding(Op, saved_as="embedding"):
    """Its input, marked as what `predict` gives for embeddings."""

    def accepts(self, *inputs: Value) -> bool:
        return [x.rows for x in inputs] == [ALL_NODES]


class Take(Op, saved_as="take"):
    """The same values on another set of nodes, and zeros for those that the input lacks."""

    rows: Nodes

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, inputs[0].width)

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return x.per_node and (x.rows == ALL_NODES) != (self.rows == ALL_NODES)

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [Take(result.inputs[0].nodes)(gradient)]


class WeightRows(Op):
    """weight[start : start + rows], with zeros for the rows beyond either end of it."""

    start: int
    rows: int

    def shape(self, *inputs: Value) -> Shape:
        return Shape(self.rows, inputs[0].width)

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        rows = result.inputs[0].rows
        assert isinstance(rows, int)
        return [WeightRows(-self.start, rows)(gradient)]

    def launches(self, step: Operands) -> list[Launch]:
        rows, index = step.inputs[0].array, step.index_from(self.start)
        return [Launch("map", (rows, step.output, step.epilogue(empty=True), step.start, index))]


class Reshape(Op, saved_as="reshape"):
    """A weight matrix's numbers, in the same order, as rows of another width."""

    width: int

    def shape(self, *inputs: Value) -> Shape:
        (x,) = inputs
        return Shape(
            x.rows * x.width // max(1, self.width) if isinstance(x.rows, int) else 0, self.width
        )

    def accepts(self, *inputs: Value) -> bool:
        (x,) = inputs
        return isinstance(x.rows, int) and self.width > 0 and x.rows * x.width % self.width == 0

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return [Reshape(result.inputs[0].width)(gradient)]

    def launches(self, step: Operands) -> list[Launch]:
        source = step.inputs[0].reshaped(self.width)
        return [Launch("map", (source, step.output, step.epilogue(empty=True), step.start))]


class Columns(Op):
    """x[:, start:stop]."""

    start: int
    stop: int

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, self.stop - self.start)


def split(value: Value, widths: Iterable[int]) -> list[Value]:
    """Cut a value into consecutive ranges of columns, of these widths."""
    return [Columns(*span)(value) for span in pairwise(accumulate(widths, initial=0))]


class Join(Op, saved_as="join"):
    """The inputs side by side."""

    def shape(self, *inputs: Value) -> Shape:
        return Shape(inputs[0].rows, sum(part.width for part in inputs))

    def accepts(self, *inputs: Value) -> bool:
        return len(inputs) > 1 and inputs[0].per_node and len({x.rows for x in inputs}) == 1

    def gradient(self, result: Value, gradient: Value) -> list[Value]:
        return split(gradient, (part.width for part in result.inputs))

    def launches(self, step: Operands) -> list[Launch]:
        spans = pairwise(accumulate((part.width for part in step.inputs), initial=0))
        return [
            Launch("map", (part, step.output.columns(*span), step.epilogue(empty=True), step.start))
            for part, span in zip(step.inputs, spans, strict=True)
        ]


class Ensemble(Join, saved_as="committee"):
    """The members' logits side by side."""
