"""Checks that a saved model is one that training could have written.

Kernels do no bounds checks, so every shape that reaches them has to be right. Each function
raises a ValueError that says what is wrong.
"""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from gnndask.graph.features import DEGREE_FEATURE_NAMES
from gnndask.graph.limits import LIMITS
from gnndask.graph.recipe import Recipe, check_recipe
from gnndask.nn import ops
from gnndask.nn.network import Network
from gnndask.nn.value import ALL_NODES, Op, Value, in_order


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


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


def check_feature_recipe(recipe: Recipe) -> None:
    check_recipe(recipe)
    width = recipe["width"]
    if recipe["kind"] == "columns":
        width = sum(map(_column_width, recipe["columns"]))
        names = [column["name"] for column in recipe["columns"]]
        require(are_distinct_texts(names), "its feature columns do not have a name each")
    elif recipe["kind"] == "degrees":
        width = len(DEGREE_FEATURE_NAMES)
    sound = (
        _is(recipe["width"], int)
        and width == recipe["width"]
        and ("columns" in recipe) == (recipe["kind"] == "columns")
        and _is(recipe["undirected"], bool)
        and all(_is(name, str) for name in recipe.get("roles", {}).values())
    )
    require(sound, "its feature recipe is inconsistent")


def are_distinct_texts(names: Any) -> bool:
    texts = isinstance(names, list) and all(_is(name, str) for name in names)
    return texts and len(set(names)) == len(names)


def _column_width(column: dict[str, Any]) -> int:
    if "categories" in column:
        sound = column.keys() == {"name", "categories"} and are_distinct_texts(column["categories"])
        require(sound, "a feature column's categories are not distinct texts")
        return len(column["categories"])
    width = column.get("length", 1)
    require(_is(width, int) and width > 0, "a feature column has no length")
    if "mean" in column or "deviation" in column:
        fitted = column["mean"], column["deviation"]
        sound = all(len(part) == width and all(_is(x, float) for x in part) for part in fitted)
        require(sound and min(fitted[1]) > 0, "a feature column's scaling is unusable")
    return width


def _has_declared_types(op: Op) -> bool:
    declared = get_type_hints(type(op))
    return all(_is(getattr(op, field.name), declared[field.name]) for field in fields(op))


def _is(value: Any, kind: Any) -> bool:
    """Strictly: True is not an integer, and NaN is not a number."""
    if get_origin(kind) is not None:
        return value in get_args(kind)
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is kind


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
