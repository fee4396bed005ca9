"""Checks that a saved model is one that training could have written.

Kernels do no bounds checks, so every shape that reaches them has to be right. Each function
raises a ValueError that says what is wrong.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import get_type_hints

import numpy as np

from gnndask.graph.json_checks import is_exactly, require
from gnndask.graph.limits import LIMITS
from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import ALL_NODES, Op, Value, in_order


def check_network(network: Network, features: int, classes: int) -> None:
    for value in in_order([network.logits]):
        name = type(value.op).__name__
        require(_has_declared_types(value.op), f"its {name} op has a setting of the wrong type")
        require(_is_sound(value, features), f"its {name} op has wrong settings or inputs")
    logits = network.logits
    require(logits.per_node and logits.width == classes, "its last layer does not give its classes")


def check_weights(network: Network, weights: Mapping[str, np.ndarray]) -> None:
    wanted = sorted((op.name, (op.rows, op.width)) for op in network.parameters)
    found = sorted((name, array.shape) for name, array in weights.items())
    require(bool(found) and found == wanted, "its weights are not those of its layers")


def _has_declared_types(op: Op) -> bool:
    declared = get_type_hints(type(op))
    return all(is_exactly(getattr(op, field.name), declared[field.name]) for field in fields(op))


def _is_sound(value: Value, features: int) -> bool:
    """What the functions of `gd.nn` can build, and nothing else."""
    if not 0 < value.width <= LIMITS["features"]:
        return False
    match value.op, value.inputs:
        case ops.Features(), ():
            return value.width == features
        case ops.Parameter(rows=rows), ():
            return rows > 0
        case ops.Filled(rows=1), ():
            return True
        case ops.Add() | ops.Multiply(), (left, right):
            return left.width == right.width and right.rows in (left.rows, 1)
        case ops.Scale() | ops.Shift() | ops.Relu() | ops.Sigmoid(), (_,):
            return True
        case ops.Dropout(rate=rate, number=number), (x,):
            return x.per_node and 0 <= rate < 1 and 0 <= number < 2**32
        case ops.MatMul(transposed=False), (x, weight):
            return weight.rows == x.width and (x.per_node or isinstance(weight.op, ops.Filled))
        case ops.Aggregate(transposed=False), (x,):
            return x.per_node and value.rows == ALL_NODES
        case ops.Standardize(epsilon=epsilon), (x,):
            return x.per_node and epsilon >= 0
        case ops.BatchNorm(epsilon=epsilon), (x, *others):
            shapes = [(type(other.op), other.rows, other.width) for other in others]
            return x.per_node and epsilon >= 0 and shapes == [(ops.Parameter, 1, x.width)] * 4
    return False
