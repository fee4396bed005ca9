"""Write a model with these functions. Its gradients follow from them."""

from gnndask.nn.functional import (
    add,
    aggregate,
    batch_norm,
    dropout,
    layer_norm,
    linear,
    matmul,
    multiply,
    parameter,
    relu,
    sigmoid,
)
from gnndask.nn.network import Model
from gnndask.nn.value import Value

__all__ = [
    "Model",
    "Value",
    "add",
    "aggregate",
    "batch_norm",
    "dropout",
    "layer_norm",
    "linear",
    "matmul",
    "multiply",
    "parameter",
    "relu",
    "sigmoid",
]
