"""The functions that models are written with.

Each is called inside a model's `forward`. A `name` prefixes the parameters that a function makes,
and calls with the same name share them. Without one, they are numbered in order.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from numbers import Integral
from typing import Literal, TypeVar, get_args

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.edge_values import ONLY_LINEAR, TO_GET_RELATIONS, EdgeValue, Relations, which_edges
from gnndask.nn.tracing import tracing
from gnndask.nn.value import ALL_NODES, Nodes, Value, finite

__all__ = [
    "add",
    "aggregate",
    "aggregate_by_relation",
    "attend",
    "batch_norm",
    "by_type",
    "concatenate",
    "dropout",
    "edge_features",
    "elu",
    "embedding",
    "layer_norm",
    "leaky_relu",
    "linear",
    "matmul",
    "multiply",
    "node_embedding",
    "node_types",
    "normalize",
    "parameter",
    "relations",
    "relu",
    "sigmoid",
    "tanh",
]

Initialiser = Literal["glorot", "he", "normal", "uniform", "zeros", "ones"]
Aggregation = Literal["sum", "mean", "gcn", "symmetric", "max", "min"]
MOST_WEIGHT_ROWS = 1 << 24  # that a model file may hold
Rows = TypeVar("Rows", Value, EdgeValue)


def parameter(
    rows: int, width: int, *, init: Initialiser = "glorot", name: str | None = None
) -> Value:
    """A learned matrix, whose fan-in is `rows` and fan-out `width`.

    "glorot" is uniform in ±√(6 / (rows + width)), and "uniform" in ±1/√rows. "he" is normal with
    the variance 2 / rows, and "normal" with 1 / rows.
    """
    return tracing().parameter(_parameter(rows, width, init, _named(name, "parameter")))


def node_embedding(width: int, *, std: float | None = None, name: str | None = None) -> Value:
    """A learned row for each node; inside `by_type`, for each node of that type.

    The rows start normal with the deviation `std`, which is 1/√width by default.
    """
    if not _is_count(width):
        raise InputError(f"A node embedding has one or more columns, not {width!r}.")
    if (std := finite("std", width**-0.5 if std is None else std)) < 0:
        raise InputError(f"std is at least 0, not {std}.")
    nodes, counts = tracing().nodes, tracing().node_counts
    shape = int(sum(counts) if nodes.type is None else counts[nodes.type]), int(width)
    name = _named(name, "node_embedding")
    return tracing().parameter(ops.Parameter(name, *shape, 0.0, std, normal=True, nodes=nodes))


def linear(
    x: Rows,
    width: int,
    *,
    bias: bool = True,
    init: Initialiser = "uniform",
    name: str | None = None,
) -> Rows:
    """x · weight + bias. By default both start as in PyTorch; otherwise the bias starts at zero."""
    name = _named(name, "linear")
    result = matmul(x, parameter(_width(x), width, init=init, name=f"{name}.weight"))
    if not bias:
        return result
    spread = x.width**-0.5 if init == "uniform" else 0.0
    return result + tracing().parameter(ops.Parameter(f"{name}.bias", 1, result.width, 0.0, spread))


def matmul(x: Rows, weight: Value) -> Rows:
    """x · weight, for a weight that is made of parameters."""
    if weight.rows != _width(x):
        raise InputError(
            f"Rows of width {x.width} cannot multiply a {weight.rows} × {weight.width} matrix."
        )
    if isinstance(x, EdgeValue):
        return x.times(weight)
    return ops.MatMul()(x, weight)


def aggregate(
    x: Value,
    kind: Aggregation = "sum",
    *,
    relation: Relations = None,
    weighted: bool | None = None,
    edges: EdgeValue | None = None,
    rectify: bool = True,
) -> Value:
    """Combine the rows of each node's in-neighbours. With none, the result is zero.

    `relation` names one relation or several, whose edges then each count, parallel ones too.
    `weighted` multiplies a message by its edge's weight; by default, "gcn" and "symmetric" do.
    With `edges`, a sum or mean is of x[u] + the edge's value, through ReLU if `rectify`.
    """
    _check_choice("kind", kind, Aggregation)
    x = _on_all_nodes(x, "aggregate")
    which = which_edges(relation, weighted, edges, usually_weighted=kind in ("gcn", "symmetric"))
    if edges is not None:
        _check_choice("With edges, kind", kind, Literal["sum", "mean"])
        if edges.width != x.width:
            raise InputError(
                f"Edge values of width {edges.width} cannot be added to rows of {x.width}."
            )
        op = ops.SumMessages(
            kind="mean" if kind == "mean" else "sum", rectified=bool(rectify), **which
        )
        return op(x if edges.bias is None else x + edges.bias, edges.projection)
    if kind != "max" and kind != "min":
        return ops.Aggregate(kind, **which)(x)
    if weighted:
        raise InputError(f"The aggregation {kind} cannot use the edges' weights.")
    return ops.Maximum(**which)(x) if kind == "max" else -ops.Maximum(**which)(-x)


def aggregate_by_relation(
    x: Value,
    width: int,
    kind: Literal["sum", "mean"] = "mean",
    *,
    bases: int | None = None,
    weighted: bool = False,
    init: Initialiser = "glorot",
    name: str | None = None,
) -> Value:
    """R-GCN's Σ aggregate(x, kind, relation=r) · W_r, in a time and memory that follow the edges.

    With `bases`, each W_r is its own mix of so many shared matrices.
    """
    _check_choice("kind", kind, Literal["sum", "mean"])
    x, name, count = (
        _on_all_nodes(x, "aggregate_by_relation"),
        _named(name, "relational"),
        len(relations()),
    )
    if not count:
        raise InputError(f"This model needs relations, and the graph has none. {TO_GET_RELATIONS}")
    if bases is not None and not _is_count(bases):
        raise InputError(f"bases is a whole number, at least 1, not {bases!r}.")
    one = _parameter(x.width, width, init, f"{name}.weight")
    if one.rows * max(count, one.width if bases else 0) > MOST_WEIGHT_ROWS:
        raise InputError(
            f"Rows of width {x.width:,} are too wide for {count:,} relations. Narrow them with a "
            "linear map first, as --input-layer does."
        )
    weights = tracing().parameter(replace(one, rows=one.rows * int(bases or count)))
    if bases:
        flat = ops.Reshape(one.rows * one.width)(weights)
        mixed = ops.MatMul()(parameter(count, bases, name=f"{name}.comp"), flat)
        weights = ops.Reshape(one.width)(mixed)
    which = which_edges(relations(), weighted, None)
    return ops.RelationalProduct(kind=kind, **which)(x, weights)


def attend(
    x: Value,
    heads: int = 1,
    *,
    dropout: float = 0.0,
    slope: float = 0.2,
    average: bool = False,
    relation: Relations = None,
    weighted: bool = False,
    edges: EdgeValue | None = None,
    name: str | None = None,
) -> Value:
    """GAT's attention over each node's in-neighbours and itself. The heads share x's columns.

    For each head, Σ α · x[u], where α is the softmax over u of leaky_relu(a · x[u] + b · x[v]).
    `dropout` drops α. The heads' results lie side by side, or else are averaged.
    With `edges`, whose columns the heads share too, the score gains c · the edge's value. A node's
    loop has the mean features of its in-edges. `relation` is as in `aggregate`, and `weighted`
    multiplies α by the edge's weight after the softmax.
    """
    which = which_edges(relation, weighted, edges)
    for width in (_on_all_nodes(x, "attend").width, *([edges.width] if edges else [])):
        if not _is_count(heads) or width % heads:
            raise InputError(f"A width of {width} cannot be shared equally among {heads!r} heads.")
    if not 0 <= finite("slope", slope) <= 1:
        raise InputError(f"slope is from 0 to 1, not {slope}.")
    name, heads, width = _named(name, "attention"), int(heads), x.width // int(heads)

    @cache  # one for both ends, or the network would differ from a saved one that is resumed
    def by_head(columns: int) -> Value:
        return ops.Selector(columns, heads, columns // heads)()

    def scores(rows: Rows, end: str) -> Rows:
        each = rows.width // heads
        vector = ops.Parameter(f"{name}.{end}", rows.width, 1, 0.0, math.sqrt(6 / (heads + each)))
        return matmul(rows, tracing().parameter(vector) * by_head(rows.width))

    s, t, projection = scores(x, "att_src"), scores(x, "att_dst"), []
    if edges is not None:
        own = scores(edges, "att_edge")
        t, projection = t if own.bias is None else t + own.bias, [own.projection]
    rate, number = _rate(dropout), tracing().next_dropout()
    op = ops.Attend(
        heads=heads, slope=float(slope), rate=rate, numbers=(number * bool(rate),), **which
    )
    result = op(x, s, t, op.statistics(s, t, *projection), *projection)
    if average and heads > 1:
        return matmul(result, ops.Selector(x.width, width, 1)() * (1 / heads))
    return result


def relations() -> tuple[str, ...]:
    """The names of the graph's relations, if it has any."""
    return tuple(tracing().relations)


def edge_features(*, relations: bool = False) -> EdgeValue:
    """Each edge's features, for `linear` and then `aggregate` or `attend`. Its width may be 0.

    With `relations`, there follows a column of 0 or 1 for each relation that the graph has, and
    one for the self loops that attention adds.
    """
    return EdgeValue(tracing().edge_features, len(tracing().relations) if relations else 0)


def node_types() -> tuple[str, ...]:
    """The names of the graph's node types, if it has any."""
    return tuple(kind.name for kind in tracing().node_types)


def by_type(x: Value, function: Callable[[Value, str], Value]) -> Value:
    """Each node's row of `function(the rows of its type, the type's name)`.

    Of the features themselves, a type gets only its own columns. The function works row by row,
    and gives one width for all types. In a graph with no types it is called once, with the name "".
    """
    _on_all_nodes(x, "by_type")
    if not tracing().node_types:
        return function(x, "")
    results = []
    for number, kind in enumerate(tracing().node_types):
        rows = Nodes(type=number)
        own = ops.Take(rows)(x)
        if isinstance(x.op, ops.Features):
            columns = tuple(sorted(set(kind.columns).intersection(x.op.columns or kind.columns)))
            if not columns:
                raise InputError(f"A member would have no features of the type {kind.name!r}.")
            own = ops.Features(len(columns), columns, rows)()
        with replace(tracing(), nodes=rows).active():
            results.append(_per_node(function(own, kind.name)))
        if (results[-1].rows, results[-1].width) != (rows, results[0].width):
            raise InputError("The function of by_type must keep its rows, and give one width.")
    return reduce(add, map(ops.Take(ALL_NODES), results))


def embedding(x: Value) -> Value:
    """x, marked as the model's embeddings. With no mark, they are its last activation."""
    return ops.Embedding()(_on_all_nodes(x, "embedding"))


def add(left: Value, right: Value | float) -> Value:
    """Also `left + right`. A single row or column is repeated, as in NumPy."""
    return ops.Add.of(left, right)


def multiply(left: Value, right: Value | float) -> Value:
    """Also `left * right`, element by element. A single row or column is repeated."""
    return ops.Multiply.of(left, right)


def relu(x: Value) -> Value:
    return ops.Relu()(x)


def sigmoid(x: Value) -> Value:
    return ops.Sigmoid()(x)


def tanh(x: Value) -> Value:
    return sigmoid(x * 2) * 2 - 1


def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    return relu(x) * (1 - finite("slope", slope)) + x * slope


def elu(x: Value) -> Value:
    return ops.Elu()(_per_node(x))


def concatenate(*parts: Value) -> Value:
    """Each node's rows side by side."""
    if len({_per_node(part).rows for part in parts}) != 1:
        raise InputError("concatenate takes one or more values, all for the same nodes.")
    return ops.Join()(*parts) if len(parts) > 1 else parts[0]


def dropout(x: Value, rate: float) -> Value:
    return ops.Dropout(_rate(rate), tracing().next_dropout())(_per_node(x))


def batch_norm(
    x: Value, *, epsilon: float = 1e-5, momentum: float = 0.1, name: str | None = None
) -> Value:
    """Standardise each column over the whole graph; in evaluation, by running statistics."""
    name = _named(name, "norm")
    if not 0 <= finite("momentum", momentum) <= 1:
        raise InputError(f"momentum is from 0 to 1, not {momentum}.")
    running = (
        tracing().parameter(
            ops.Parameter(f"{name}.running_{part}", 1, x.width, centre, trained=False)
        )
        for part, centre in (("mean", 0.0), ("var", 1.0))
    )
    norm = ops.BatchNorm(_epsilon(epsilon), float(momentum))
    return norm(_on_all_nodes(x, "batch_norm"), *_weight_and_bias(x, name), *running)


def layer_norm(x: Value, *, epsilon: float = 1e-5, name: str | None = None) -> Value:
    """Standardise each node's row."""
    weight, bias = _weight_and_bias(x, _named(name, "norm"))
    return ops.Standardize(_epsilon(epsilon))(_per_node(x)) * weight + bias


def normalize(x: Value, *, epsilon: float = 1e-12) -> Value:
    """Scale each node's row to a length of 1: x / √(Σx² + ε)."""
    return ops.Normalize(_epsilon(epsilon))(_per_node(x))


def _parameter(rows: int, width: int, init: Initialiser, name: str) -> ops.Parameter:
    if not (_is_count(rows) and _is_count(width)):
        raise InputError(f"A parameter has one or more rows and columns, not {rows!r} × {width!r}.")
    _check_choice("init", init, Initialiser)
    squares = {
        "glorot": 6 / (rows + width),
        "he": 2 / rows,
        "normal": 1 / rows,
        "uniform": 1 / rows,
    }
    start = float(init == "ones"), math.sqrt(squares.get(init, 0))
    # Plain numbers, here and elsewhere, since the model is saved as JSON and NumPy's are not.
    return ops.Parameter(name, int(rows), int(width), *start, normal=init in ("he", "normal"))


def _width(x: Value | EdgeValue) -> int:
    return x.checked().width if isinstance(x, EdgeValue) else _per_node(x).width


def _weight_and_bias(x: Value, name: str) -> tuple[Value, Value]:
    return (
        parameter(1, x.width, init="ones", name=f"{name}.weight"),
        parameter(1, x.width, init="zeros", name=f"{name}.bias"),
    )


def _per_node(x: Value) -> Value:
    if isinstance(x, EdgeValue):
        raise InputError(ONLY_LINEAR)
    if not isinstance(x, Value):
        raise InputError(f"Expected a value from a function of gd.nn, not {type(x).__name__}.")
    if not x.per_node:
        raise InputError(f"Expected a row per node, not a {x.rows} × {x.width} parameter.")
    return x


def _on_all_nodes(x: Value, function: str) -> Value:
    if _per_node(x).rows != ALL_NODES:
        raise InputError(f"{function} needs all nodes, so it cannot be used inside by_type.")
    return x


def _is_count(number: object) -> bool:
    return isinstance(number, Integral) and int(number) >= 1


def _rate(rate: float) -> float:
    if not 0 <= finite("A dropout rate", rate) < 1:
        raise InputError(f"A dropout rate is at least 0 and below 1, not {rate}.")
    return float(rate)


def _named(name: str | None, kind: str) -> str:
    return str(name) if name else f"{kind}{next(tracing().numbers[kind])}"


def _epsilon(epsilon: float) -> float:
    if finite("epsilon", epsilon) <= 0:
        raise InputError(f"epsilon is above 0, not {epsilon}.")
    return float(epsilon)


def _check_choice(argument: str, given: str, choices: object) -> None:
    if given not in get_args(choices):
        raise InputError(f"{argument} is one of {', '.join(get_args(choices))}, not {given!r}.")
