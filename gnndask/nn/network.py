"""A model traced for one feature width and number of classes, and its form as plain data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any

from gnndask.errors import InputError
from gnndask.nn import ops
from gnndask.nn.value import Op, Value, in_order

_numbers: ContextVar[Counter[str]] = ContextVar("numbers")

# The ops that a model as written can hold, by the names that saved models use.
SAVED_OPS: dict[str, type[Op]] = {
    "features": ops.Features,
    "parameter": ops.Parameter,
    "filled": ops.Filled,
    "add": ops.Add,
    "multiply": ops.Multiply,
    "scale": ops.Scale,
    "shift": ops.Shift,
    "relu": ops.Relu,
    "sigmoid": ops.Sigmoid,
    "dropout": ops.Dropout,
    "matmul": ops.MatMul,
    "aggregate": ops.Aggregate,
    "standardize": ops.Standardize,
    "batch_norm": ops.BatchNorm,
}


class Model(ABC):
    """Subclass this and write `forward` with the functions of `gd.nn`."""

    @abstractmethod
    def forward(self, x: Value, classes: int) -> Value:
        """From the features to a logit per class."""


def next_number(kind: str) -> int:
    """How many of this kind the model that is being traced has made so far."""
    numbers = _numbers.get(None)
    if numbers is None:
        raise InputError("The functions of gd.nn are for use inside a model's forward method.")
    numbers[kind] += 1
    return numbers[kind] - 1


@dataclass(frozen=True)
class Network:
    logits: Value

    @classmethod
    def trace(cls, model: Model, features: int, classes: int) -> Network:
        token = _numbers.set(Counter())
        try:
            logits = model.forward(ops.Features(features)(), classes)
        finally:
            _numbers.reset(token)
        if not (isinstance(logits, Value) and logits.per_node and logits.width == classes):
            raise InputError(f"The model's forward must return {classes} columns for each node.")
        network = cls(logits)
        names = Counter(parameter.name for parameter in network.parameters)
        for name, count in names.items():
            if count > 1:
                raise InputError(f"The model has different parameters that are all named {name!r}.")
        if not any(parameter.trained for parameter in network.parameters):
            raise InputError("The model has no parameters to train.")
        return network

    @property
    def parameters(self) -> list[ops.Parameter]:
        found = (value.op for value in in_order([self.logits]))
        return list(dict.fromkeys(op for op in found if isinstance(op, ops.Parameter)))

    @property
    def uses_edge_weights(self) -> bool:
        return any(value.op == ops.Aggregate("gcn") for value in in_order([self.logits]))

    def to_data(self) -> list[dict[str, Any]]:
        """One JSON object per value, the logits last. Inputs are places in this list."""
        names = {kind: name for name, kind in SAVED_OPS.items()}
        places = {value: place for place, value in enumerate(in_order([self.logits]))}
        return [
            {
                "op": names[type(value.op)],
                "inputs": [places[source] for source in value.inputs],
                **{
                    field.name: getattr(value.op, field.name)
                    for field in fields(value.op)
                    if getattr(value.op, field.name) != field.default
                },
            }
            for value in places
        ]

    @classmethod
    def from_data(cls, data: list[dict[str, Any]]) -> Network:
        values: list[Value] = []
        for entry in data:
            arguments = {key: item for key, item in entry.items() if key not in ("op", "inputs")}
            op = SAVED_OPS[entry["op"]](**arguments)
            values.append(op(*(values[place] for place in entry["inputs"])))
        return cls(values[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would recurse through the values, and a deep model overflows the stack.
        return Network.from_data, (self.to_data(),)
