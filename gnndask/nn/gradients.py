"""Gradient rules. Each takes a value and its gradient, and builds one gradient per input."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gnndask.nn import batch_statistics, edge_ops, ops
from gnndask.nn.value import Nodes, Op, Value

Rule = Callable[[Any, Value, Value], Sequence[Value | None]]
RULES: dict[type[Op], Rule] = {}


def rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def _fold(gradient: Value, source: Value) -> Value:
    """A row that was repeated collects the gradient of every repeat."""
    return gradient if gradient.rows == source.rows else ops.ColumnSums()(gradient)


def _nodes_of(value: Value) -> Nodes:
    assert isinstance(value.rows, Nodes)
    return value.rows


@rule(ops.Add)
def _add(op: ops.Add, value: Value, gradient: Value) -> list[Value]:
    return [gradient, _fold(gradient, value.inputs[1])]


@rule(ops.Multiply)
def _multiply(op: ops.Multiply, value: Value, gradient: Value) -> list[Value]:
    left, right = value.inputs
    return [op(gradient, right), _fold(op(gradient, left), right)]


@rule(ops.Scale, ops.Dropout)
def _self_adjoint(op: Op, value: Value, gradient: Value) -> list[Value]:
    return [op(gradient)]


@rule(ops.Shift)
def _shift(op: ops.Shift, value: Value, gradient: Value) -> list[Value]:
    return [gradient]


@rule(ops.Relu)
def _relu(op: ops.Relu, value: Value, gradient: Value) -> list[Value]:
    return [ops.Gate()(gradient, value)]


@rule(ops.Sigmoid)
def _sigmoid(op: ops.Sigmoid, value: Value, gradient: Value) -> list[Value]:
    return [(1.0 - value) * value * gradient]


@rule(ops.MatMul)
def _matmul(op: ops.MatMul, value: Value, gradient: Value) -> list[Value]:
    x, weight = value.inputs
    factors = (gradient, x) if op.transposed else (x, gradient)
    return [ops.MatMul(not op.transposed)(gradient, weight), ops.Outer()(*factors)]


@rule(ops.FeatureMatMul)
def _feature_matmul(op: ops.FeatureMatMul, value: Value, gradient: Value) -> list[Value]:
    return [replace(op, transposed=not op.transposed)(gradient)]


@rule(ops.Aggregate)
def _aggregate(op: ops.Aggregate, value: Value, gradient: Value) -> list[Value]:
    return [ops.Aggregate(op.kind, _nodes_of(value.inputs[0]), not op.transposed)(gradient)]


@rule(edge_ops.Maximum)
def _maximum(op: edge_ops.Maximum, value: Value, gradient: Value) -> list[Value]:
    (x,) = value.inputs
    shares = edge_ops.ShareAmongTies(rows=op.rows)(x, value, gradient)
    return [edge_ops.MaximumGradient(rows=_nodes_of(x))(value, shares, x)]


@rule(edge_ops.Attend)
def _attend(op: edge_ops.Attend, value: Value, gradient: Value) -> list[Value | None]:
    z, s, t, statistics = value.inputs
    at_targets = edge_ops.AttendTargetGradient(**vars(op))(*value.inputs, gradient)
    t_gradient, d = _sections(at_targets)
    at_sources = replace(edge_ops.AttendSourceGradient(**vars(op)), rows=_nodes_of(z))
    return [*_sections(at_sources(gradient, t, statistics, d, z, s)), t_gradient, None]


def _sections(value: Value) -> list[Value]:
    assert isinstance(value.op, edge_ops.OverEdges)
    return ops.split(value, value.op.sections(*value.inputs))


@rule(ops.Join)
def _join(op: ops.Join, value: Value, gradient: Value) -> list[Value]:
    return ops.split(gradient, (part.width for part in value.inputs))


@rule(ops.Take)
def _take(op: ops.Take, value: Value, gradient: Value) -> list[Value]:
    return [ops.Take(_nodes_of(value.inputs[0]))(gradient)]


@rule(ops.Standardize)
def _standardize(op: ops.Standardize, value: Value, gradient: Value) -> list[Value]:
    return [ops.StandardizeGradient(op.epsilon)(gradient, *value.inputs)]


@rule(ops.BatchNorm)
def _batch_norm(op: ops.BatchNorm, value: Value, gradient: Value) -> list[Value | None]:
    x, weight, *_ = value.inputs
    return [
        ops.BatchNormGradient(op.epsilon)(gradient, x, weight),
        *batch_statistics.parameter_gradients(gradient, x, op.epsilon),
        None,
        None,
    ]
