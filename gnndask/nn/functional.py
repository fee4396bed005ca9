"""The functions that models are written with.

Each is called inside a model's `forward`. A `name` prefixes the parameters that a function makes,
and calls with the same name share them. Without one, they are numbered in order.
"""

import math
from numbers import Integral, Real
from typing import Literal, get_args

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.network import next_number
from gnndask.nn.value import Value

Initialiser = Literal["glorot", "fan_in", "zeros", "ones"]


def parameter(
    rows: int, width: int, *, init: Initialiser = "glorot", name: str | None = None
) -> Value:
    """A learned matrix. "glorot" is uniform in ±√(6 / (rows + width)), "fan_in" in ±1/√rows."""
    if not all(isinstance(size, Integral) and size >= 1 for size in (rows, width)):
        raise InputError(f"A parameter has one or more rows and columns, not {rows!r} × {width!r}.")
    _check_choice("init", init, Initialiser)
    spread = {"glorot": math.sqrt(6 / (rows + width)), "fan_in": rows**-0.5}.get(init, 0.0)
    name = _named(name, "parameter")
    # Plain numbers, here and below, since the model is saved as JSON and NumPy's are not.
    return ops.Parameter(name, int(rows), int(width), float(init == "ones"), float(spread))()


def linear(
    x: Value,
    width: int,
    *,
    bias: bool = True,
    init: Initialiser = "fan_in",
    name: str | None = None,
) -> Value:
    """x · weight + bias. By default both start as in PyTorch; otherwise the bias starts at zero."""
    name = _named(name, "linear")
    result = matmul(x, parameter(_per_node(x).width, width, init=init, name=f"{name}.weight"))
    if not bias:
        return result
    spread = x.width**-0.5 if init == "fan_in" else 0.0
    return result + ops.Parameter(f"{name}.bias", 1, result.width, spread=spread)()


def matmul(x: Value, weight: Value) -> Value:
    """x · weight, for a weight that is made of parameters."""
    if weight.rows != _per_node(x).width:
        raise InputError(
            f"Rows of width {x.width} cannot multiply a {weight.rows} × {weight.width} matrix."
        )
    return ops.MatMul()(x, weight)


def aggregate(x: Value, kind: ops.Aggregation = "sum") -> Value:
    """Combine the rows of each node's in-neighbours: "sum", "mean" or "gcn"."""
    _check_choice("kind", kind, ops.Aggregation)
    return ops.Aggregate(kind)(_per_node(x))


def add(left: Value, right: Value | float) -> Value:
    """Also `left + right`. A single row or column is repeated, as in NumPy."""
    if isinstance(right, Value):
        return ops.Add()(*_broadcast(left, right))
    return ops.Shift(_finite("A constant", right))(left)


def multiply(left: Value, right: Value | float) -> Value:
    """Also `left * right`, element by element. A single row or column is repeated."""
    if isinstance(right, Value):
        return ops.Multiply()(*_broadcast(left, right))
    return ops.Scale(_finite("A constant", right))(left)


def relu(x: Value) -> Value:
    return ops.Relu()(x)


def sigmoid(x: Value) -> Value:
    return ops.Sigmoid()(x)


def dropout(x: Value, rate: float) -> Value:
    if not 0 <= _finite("A dropout rate", rate) < 1:
        raise InputError(f"A dropout rate is at least 0 and below 1, not {rate}.")
    return ops.Dropout(float(rate), next_number("dropout"))(_per_node(x))


def batch_norm(
    x: Value, *, epsilon: float = 1e-5, momentum: float = 0.1, name: str | None = None
) -> Value:
    """Standardise each column over the whole graph; in evaluation, by running statistics."""
    name = _named(name, "norm")
    if not 0 <= _finite("momentum", momentum) <= 1:
        raise InputError(f"momentum is from 0 to 1, not {momentum}.")
    running = (
        ops.Parameter(f"{name}.running_{part}", 1, x.width, centre, trained=False)()
        for part, centre in (("mean", 0.0), ("var", 1.0))
    )
    norm = ops.BatchNorm(_epsilon(epsilon), float(momentum))
    return norm(_per_node(x), *_weight_and_bias(x, name), *running)


def layer_norm(x: Value, *, epsilon: float = 1e-5, name: str | None = None) -> Value:
    """Standardise each node's row."""
    weight, bias = _weight_and_bias(x, _named(name, "norm"))
    return ops.Standardize(_epsilon(epsilon))(_per_node(x)) * weight + bias


def _weight_and_bias(x: Value, name: str) -> tuple[Value, Value]:
    return (
        parameter(1, x.width, init="ones", name=f"{name}.weight"),
        parameter(1, x.width, init="zeros", name=f"{name}.bias"),
    )


def _broadcast(left: Value, right: Value) -> tuple[Value, Value]:
    """Both at the same width, with a repeated row second."""
    width = max(left.width, right.width)
    if {left.width, right.width} - {1, width} or len({left.rows, right.rows} - {1}) > 1:
        shapes = " and ".join(f"{side.rows} × {side.width}" for side in (left, right))
        raise InputError(f"Values of the shapes {shapes} cannot be combined.")
    left, right = (
        side if side.width == width else ops.MatMul()(side, ops.Filled(1, width, 1.0)())
        for side in (left, right)
    )
    return (right, left) if left.rows == 1 != right.rows else (left, right)


def _per_node(x: Value) -> Value:
    if not isinstance(x, Value):
        raise InputError(f"Expected a value from a function of gd.nn, not {type(x).__name__}.")
    if not x.per_node:
        raise InputError(f"Expected a row per node, not a {x.rows} × {x.width} parameter.")
    return x


def _named(name: str | None, kind: str) -> str:
    return str(name) if name else f"{kind}{next_number(kind)}"


def _finite(what: str, number: float) -> float:
    if not (isinstance(number, Real) and math.isfinite(number)):
        raise InputError(f"{what} is a finite number, not {number!r}.")
    return float(number)


def _epsilon(epsilon: float) -> float:
    if _finite("epsilon", epsilon) <= 0:
        raise InputError(f"epsilon is above 0, not {epsilon}.")
    return float(epsilon)


def _check_choice(argument: str, given: str, choices: object) -> None:
    if given not in get_args(choices):
        raise InputError(f"{argument} is one of {', '.join(get_args(choices))}, not {given!r}.")
