"""Which rows and columns of a network's parameters stand for features, and which for classes."""

from collections.abc import Iterator
from typing import NamedTuple

from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import Value, in_order

# These give twice the result for twice the input, so a feature's scale can move into a weight.
SCALING_OPS = (ops.Aggregate, ops.Maximum, ops.Dropout, ops.Scale, ops.Take, ops.Embedding)


class Span(NamedTuple):
    """Consecutive columns, each made from one feature alone."""

    features: tuple[int, ...]
    scales: bool = True  # whether it has passed only `SCALING_OPS` and sums
    adds_up: bool = True  # whether it has also passed no maximum
    norm: str | None = None  # the weight of a batch norm that the features passed first


class Classes(NamedTuple):
    """A column for each class, for each of so many heads."""

    heads: int = 1


Spans = tuple[Span | int, ...]  # a number is that many hidden columns
Axis = Spans | Classes


class Axes:
    """The parameters' axes that mean something, by the parameter's name."""

    def __init__(self, network: Network) -> None:
        self.rows: dict[str, Axis] = {}
        self.columns: dict[str, Axis] = {}
        self.biases: set[str] = set()  # that are added to the classes' columns
        self.norms: dict[str, Value] = {}  # batch norms of the features, by their weight
        values = in_order([network.logits])
        self._follow_features(values)
        self._follow_classes(values, network)

    def _follow_features(self, values: list[Value]) -> None:
        found: dict[Value, Spans] = {}
        for value in values:
            op, inputs = value.op, value.inputs
            if isinstance(op, ops.Features):
                found[value] = (Span(op.columns or tuple(range(op.width))),)
            elif not found.keys() & inputs or isinstance(op, ops.AttentionStatistics):
                continue
            elif isinstance(op, ops.MatMul):
                self._label(self.rows, _with_rows(inputs[1], inputs[0].width), found[inputs[0]])
            elif isinstance(op, ops.Join):
                found[value] = tuple(s for x in inputs for s in found.get(x, (x.width,)))
            elif alike := [found[x] for x in inputs if x in found and x.width == value.width]:
                found[value] = tuple(self._through(value, s) for s in zip(*alike, strict=False))
                self._label(self.columns, _parameters_beside(value), alike[0])

    def _through(self, value: Value, inputs: tuple[Span | int, ...]) -> Span | int:
        """A span after an op that keeps the width, from that span of its inputs."""
        op, first, spans = value.op, inputs[0], [each for each in inputs if isinstance(each, Span)]
        if isinstance(first, int):
            return first
        if isinstance(op, ops.BatchNorm) and isinstance(value.inputs[0].op, ops.Features):
            name = next(_parameters_beside(value)).name
            self.norms[name] = value
            return first._replace(norm=name)
        scales = isinstance(op, SCALING_OPS) or (isinstance(op, ops.Add) and len(spans) == 2)
        scales = scales and all(each.scales and each.norm == first.norm for each in spans)
        adds_up = all(each.adds_up for each in spans) and not isinstance(op, ops.Maximum)
        return first._replace(scales=scales, adds_up=adds_up)

    def _follow_classes(self, values: list[Value], network: Network) -> None:
        found = dict.fromkeys(network.members, Classes())
        for value in reversed(values):
            op, inputs, axis = value.op, value.inputs, found.get(value)
            if axis is None or not value.per_node or isinstance(op, ops.Join):
                continue
            if not isinstance(op, ops.MatMul):
                read = inputs[: 1 if isinstance(op, ops.Attend) else None]
                found |= {x: axis for x in read if x.per_node and x.width == value.width}
                self._label(self.columns, _parameters_beside(value), axis)
                if isinstance(op, ops.Add):
                    self.biases |= {each.name for each in _parameters_beside(value)}
            elif any(isinstance(each.op, ops.Selector) for each in in_order([inputs[1]])):
                found[inputs[0]] = Classes(inputs[0].width // network.classes)  # heads, averaged
            else:
                self._label(self.columns, _with_width(inputs[1], value.width), axis)
        for value in values:  # such as attention's scores, which are made from the classes' columns
            if isinstance(value.op, ops.MatMul) and (axis := found.get(value.inputs[0])):
                self._label(self.rows, _with_rows(value.inputs[1], value.inputs[0].width), axis)

    @staticmethod
    def _label(axes: dict[str, Axis], parameters: Iterator[ops.Parameter], axis: Axis) -> None:
        for parameter in parameters:
            axes.setdefault(parameter.name, axis)


def _parameters_in(weight: Value) -> Iterator[ops.Parameter]:
    return (each.op for each in in_order([weight]) if isinstance(each.op, ops.Parameter))


def _with_rows(weight: Value, rows: int) -> Iterator[ops.Parameter]:
    return (each for each in _parameters_in(weight) if each.rows == rows)


def _with_width(weight: Value, width: int) -> Iterator[ops.Parameter]:
    return (each for each in _parameters_in(weight) if each.width == width)


def _parameters_beside(value: Value) -> Iterator[ops.Parameter]:
    """Those that an op applies to each of its columns, such as a bias."""
    for source in value.inputs:
        if not source.per_node:
            yield from _with_width(source, value.width)
