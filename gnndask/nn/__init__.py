"""Write a model with these functions. Its gradients follow from them."""

from gnndask.nn.functional import (
    add,
    aggregate,
    attend,
    batch_norm,
    by_type,
    concatenate,
    dropout,
    embedding,
    layer_norm,
    leaky_relu,
    linear,
    matmul,
    multiply,
    node_types,
    parameter,
    relu,
    sigmoid,
    tanh,
)
from gnndask.nn.network import Model
from gnndask.nn.value import Value

__all__ = [
    "Model",
    "Value",
    "add",
    "aggregate",
    "attend",
    "batch_norm",
    "by_type",
    "concatenate",
    "dropout",
    "embedding",
    "layer_norm",
    "leaky_relu",
    "linear",
    "matmul",
    "multiply",
    "node_types",
    "parameter",
    "relu",
    "sigmoid",
    "tanh",
]
