"""Which rows and columns of a network's parameters stand for features, classes and relations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import Value, in_order

# These give twice the result for twice the input, so a feature's scale can move into a weight.
SCALING_OPS = (ops.Aggregate, ops.Maximum, ops.Dropout, ops.Scale, ops.Take, ops.Embedding)


@dataclass(frozen=True)
class Span:
    """Consecutive columns, each made from one feature alone."""

    features: tuple[int, ...]
    scales: bool = True  # whether it has passed only `SCALING_OPS` and sums
    adds_up: bool = True  # whether it has also passed no maximum or ReLU
    offset: bool = False  # whether parameters have been added to it
    norm: str | None = None  # the weight of a batch norm that the features passed first


@dataclass(frozen=True)
class Classes:
    """A column for each class, for each of so many heads."""

    heads: int = 1


@dataclass(frozen=True)
class Relations:
    """A row for each relation."""


@dataclass(frozen=True)
class EdgeFeatures:
    """A row for each feature of the edges."""


@dataclass(frozen=True)
class Stacked:
    """The `inner` axis, once for each of the `outer`."""

    outer: "Axis"
    inner: "Axis"


# A number is that many hidden columns, and a tuple its axes one after the other.
Axis = int | Span | Classes | Relations | EdgeFeatures | Stacked | tuple["Axis", ...]
Spans = tuple[Span | int, ...]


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
        self._follow_edges(values)

    def _follow_features(self, values: list[Value]) -> None:
        found: dict[Value, Spans] = {}
        for value in values:
            op, inputs = value.op, value.inputs
            if isinstance(op, ops.Features):
                found[value] = (Span(op.columns or tuple(range(op.width))),)
            elif isinstance(op, ops.RelationalProduct):
                weight, mixes = _relational(inputs[1])
                outer = weight.rows // inputs[0].width if mixes else Relations()
                _label(self.rows, [weight], Stacked(outer, found.get(inputs[0], inputs[0].width)))
                _label(self.rows, mixes, Relations())
            elif not found.keys() & inputs or isinstance(op, ops.AttentionStatistics):
                continue
            elif isinstance(op, ops.MatMul):
                _label(self.rows, _with_rows(inputs[1], inputs[0].width), found[inputs[0]])
            elif isinstance(op, ops.Join):
                found[value] = tuple(s for x in inputs for s in found.get(x, (x.width,)))
            elif alike := [found[x] for x in inputs if x in found and x.width == value.width]:
                found[value] = tuple(self._through(value, s) for s in zip(*alike, strict=False))
                _label(self.columns, _parameters_beside(value), found[value])

    def _through(self, value: Value, inputs: tuple[Span | int, ...]) -> Span | int:
        """A span after an op that keeps the width, from that span of its inputs."""
        op, first, spans = value.op, inputs[0], [each for each in inputs if isinstance(each, Span)]
        if isinstance(first, int):
            return first
        if isinstance(op, ops.BatchNorm) and isinstance(value.inputs[0].op, ops.Features):
            name = next(_parameters_beside(value)).name
            self.norms[name] = value
            return replace(first, norm=name)
        offset = isinstance(op, ops.Add | ops.SumMessages) and not value.inputs[1].per_node
        scales = offset or isinstance(op, SCALING_OPS) or (op == ops.Add() and len(spans) == 2)
        bends = isinstance(op, ops.Maximum | ops.SumMessages)
        return replace(
            first,
            scales=scales and all(each.scales and each.norm == first.norm for each in spans),
            adds_up=not bends and all(each.adds_up for each in spans),
            offset=offset or any(each.offset for each in spans),
        )

    def _follow_classes(self, values: list[Value], network: Network) -> None:
        found = dict.fromkeys(network.members, Classes())
        for value in reversed(values):
            op, inputs, axis = value.op, value.inputs, found.get(value)
            if axis is None or isinstance(op, ops.Join):
                continue
            if isinstance(op, ops.RelationalProduct):
                _label(self.columns, [_relational(inputs[1])[0]], axis)
            elif isinstance(op, ops.Attend):
                found[inputs[0]] = axis
                edges = inputs[-1].inputs[:1] if op.has_projection else ()  # before they are scored
                found |= {x: axis for x in edges if x.width == value.width}
            elif isinstance(op, ops.Parameter):
                _label(self.columns, [op], axis)
            elif not isinstance(op, ops.MatMul):
                found |= {x: axis for x in inputs if x.width == value.width}
                if isinstance(op, ops.Add):
                    self.biases |= {each.name for each in _parameters_beside(value)}
            elif any(isinstance(each.op, ops.Selector) for each in in_order([inputs[1]])):
                found[inputs[0]] = Classes(inputs[0].width // network.classes)  # heads, averaged
            else:
                found[inputs[1]] = axis
        for value in values:  # such as attention's scores, which are made from the classes' columns
            if isinstance(value.op, ops.MatMul) and (axis := found.get(value.inputs[0])):
                _label(self.rows, _with_rows(value.inputs[1], value.inputs[0].width), axis)

    def _follow_edges(self, values: list[Value]) -> None:
        for value in values:
            if isinstance(op := value.op, ops.ReadsEdgeValues) and op.has_projection:
                first = table = value.inputs[-1]
                while isinstance(first.op, ops.MatMul):
                    first = first.inputs[0]
                own: list[Axis] = [EdgeFeatures()] if op.features else []
                own += [Relations(), 1] if op.one_hot else []  # the last is for self loops
                assert isinstance(table.rows, int)
                _label(self.rows, _with_rows(first, table.rows), tuple(own))


def _label(axes: dict[str, Axis], parameters: Iterable[ops.Parameter], axis: Axis) -> None:
    for parameter in parameters:
        axes.setdefault(parameter.name, axis)


def _relational(table: Value) -> tuple[ops.Parameter, list[ops.Parameter]]:
    """R-GCN's matrices, one below the other, and any coefficients that mix them."""
    mixed = isinstance(table.op, ops.Reshape)
    *mixes, matrices = (
        next(_parameters_in(each)) for each in (table.inputs[0].inputs if mixed else [table])
    )
    return matrices, mixes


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
