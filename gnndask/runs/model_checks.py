"""Checks that a saved model is one that training could have written.

Kernels do no bounds checks, so every shape that reaches them has to be right. Each function
raises a ValueError that says what is wrong.
"""

from collections.abc import Mapping
from dataclasses import fields
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from gnndask.graph.json_checks import is_exactly, require
from gnndask.graph.limits import LIMITS
from gnndask.nn import edge_ops, ops
from gnndask.nn.network import Network
from gnndask.nn.value import ALL_NODES, Nodes, Op, Value, in_order


def check_network(network: Network, features: int, types: int, classes: int) -> None:
    rows = {ALL_NODES, *(Nodes(type=number) for number in range(types))}
    for value in in_order([network.logits]):
        name = type(value.op).__name__
        require(_has_declared_types(value.op), f"its {name} op has a setting of the wrong type")
        require(_is_sound(value, features), f"its {name} op has wrong settings or inputs")
        require(value.rows in rows or not value.per_node, f"its {name} op has an unknown node type")
        readable = value.inputs[: 3 if isinstance(value.op, edge_ops.Attend) else None]
        misread = any(isinstance(each.op, edge_ops.AttentionStatistics) for each in readable)
        require(not misread, f"its {name} op reads attention's statistics")
        inner = isinstance(value.op, ops.Committee) and value is not network.logits
        require(not inner, "its committee is not its last layer")
    members = {None, *range(len(network.members))}
    owned = all(op.member in members for op in network.parameters)
    require(owned, "a parameter belongs to none of its members")
    shapes = {(logits.rows, logits.width) for logits in network.members}
    require(shapes == {(ALL_NODES, classes)}, "its last layer does not give its classes")


def check_weights(network: Network, weights: Mapping[str, np.ndarray]) -> None:
    wanted = sorted((op.name, (op.rows, op.width)) for op in network.parameters)
    found = sorted((name, array.shape) for name, array in weights.items())
    require(bool(found) and found == wanted, "its weights are not those of its layers")


def _has_declared_types(op: Op) -> bool:
    declared = get_type_hints(type(op))
    return all(_has_type(getattr(op, field.name), declared[field.name]) for field in fields(op))


def _has_type(setting: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_has_type(setting, each) for each in get_args(kind))
    if get_origin(kind) is tuple:
        return type(setting) is tuple and all(is_exactly(item, int) for item in setting)
    if kind is Nodes:
        return type(setting) is Nodes and _has_type(setting.type, int | None)
    return is_exactly(setting, kind)


def _is_sound(value: Value, features: int) -> bool:
    """What the functions of `gd.nn` can build, and nothing else."""
    if not 0 < value.width <= LIMITS["features"]:
        return False
    match value.op, value.inputs:
        case ops.Features(columns=None, rows=nodes), ():
            return value.width == features and nodes == ALL_NODES
        case ops.Features(columns=tuple(columns)), ():
            ascending = list(columns) == sorted(set(columns))
            return (
                ascending
                and value.width == len(columns)
                and 0 <= columns[0] <= columns[-1] < features
            )
        case ops.Parameter(rows=rows), ():
            return rows > 0
        case ops.Filled(rows=1), ():
            return True
        case ops.Selector(rows=rows, run=run), ():
            return value.width <= rows <= LIMITS["features"] and 0 < run <= rows
        case ops.Take(), (x,):
            return x.per_node and (x.rows == ALL_NODES) != (value.rows == ALL_NODES)
        case ops.Embedding(), (x,):
            return x.rows == ALL_NODES
        case ops.Join(), (_, _, *_):
            return value.per_node and all(part.rows == value.rows for part in value.inputs)
        case edge_ops.OverEdges() as op, inputs:
            on_all_nodes = all(each.rows == ALL_NODES for each in (value, *inputs))
            return on_all_nodes and _suits_edge_op(op, inputs)
        case ops.Add() | ops.Multiply(), (left, right):
            return left.width == right.width and right.rows in (left.rows, 1)
        case ops.Scale() | ops.Shift() | ops.Relu() | ops.Sigmoid(), (_,):
            return True
        case ops.Dropout(rate=rate, number=number), (x,):
            return x.per_node and 0 <= rate < 1 and 0 <= number < 2**32
        case ops.MatMul(transposed=False), (x, weight):
            return weight.rows == x.width and (x.per_node or isinstance(weight.op, ops.Filled))
        case ops.Aggregate(transposed=False), (x,):
            return x.rows == value.rows == ALL_NODES
        case ops.Standardize(epsilon=epsilon), (x,):
            return x.per_node and epsilon >= 0
        case ops.BatchNorm(epsilon=epsilon), (x, *others):
            shapes = [(type(other.op), other.rows, other.width) for other in others]
            whole = x.rows == ALL_NODES
            return whole and epsilon >= 0 and shapes == [(ops.Parameter, 1, x.width)] * 4
    return False


def _suits_edge_op(op: edge_ops.OverEdges, inputs: tuple[Value, ...]) -> bool:
    widths = [each.width for each in inputs]
    if not isinstance(op, edge_ops.Attention):
        return len(widths) == 1
    numbered = len(op.numbers) == 1 and 0 <= op.numbers[0] < 2**32
    if not (numbered and 0 <= op.slope <= 1 and 0 <= op.rate < 1):
        return False
    if isinstance(op, edge_ops.AttentionStatistics):
        return widths == [op.heads] * 2 and not op.rate
    if widths[1:] != [op.heads] * 3 or widths[0] % op.heads:
        return False
    statistics = edge_ops.AttentionStatistics(heads=op.heads, slope=op.slope)
    return (inputs[3].op, inputs[3].inputs) == (statistics, inputs[1:3])
