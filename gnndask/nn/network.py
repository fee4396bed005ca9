"""A model traced for one feature width and number of classes, and its form as plain data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.kinds import EdgeView, NodeType
from gnndask.nn import ops
from gnndask.nn.tracing import Tracing
from gnndask.nn.value import ALL_NODES, SAVED, Nodes, Value, in_order

# A regression's outputs are multiplied by one and added to the other, to be in the user's units.
TARGET_SCALE, TARGET_MEAN = "targets.scale", "targets.mean"


def target_units(targets: int) -> list[ops.Parameter]:
    return [
        ops.Parameter(TARGET_SCALE, 1, targets, 1.0, trained=False),
        ops.Parameter(TARGET_MEAN, 1, targets, trained=False),
    ]


class Model(ABC):
    """Subclass this and write `forward` with the functions of `gd.nn`."""

    @abstractmethod
    def forward(self, x: Value, classes: int) -> Value:
        """Map the features to a logit per class, or a number per target."""


@dataclass(frozen=True)
class Network:
    """A traced model: the graph of values that ends in its logits."""

    logits: Value
    decoder: tuple[Value, ...] = ()  # the parameters with which links are scored from the logits

    @classmethod
    def trace(
        cls,
        model: Model,
        features: int,
        classes: int,
        *,
        node_types: Sequence[NodeType] = (),
        node_counts: Sequence[int] = (),
        relations: Sequence[str] = (),
        edge_features: int = 0,
        member_columns: Sequence[tuple[int, ...] | None] = (None,),
        frozen: Sequence[str] = (),
        rescaled: bool = False,
        links: bool = False,
    ) -> Network:
        """Run a model's `forward` for each member. `member_columns` of None are all features."""
        members = []
        for member, columns in enumerate(member_columns):
            x = ops.Features(features if columns is None else len(columns), columns)()
            own = member if len(member_columns) > 1 else None
            with Tracing(
                node_types, own, frozen, node_counts, relations, edge_features, links
            ).active():
                logits = model.forward(x, classes)
            if links and isinstance(logits, Value) and logits.width > 1:  # any width scores pairs
                classes = logits.width
            if not isinstance(logits, Value) or (logits.rows, logits.width) != (ALL_NODES, classes):
                raise InputError(
                    f"The model's forward must return {classes} columns for each node."
                )
            if rescaled:
                scale, mean = target_units(classes)
                logits = logits * scale() + mean()
            members.append(logits)
        network = cls(ops.Ensemble()(*members) if len(members) > 1 else members[0])
        names = Counter(parameter.name for parameter in network.parameters)
        for name, count in names.items():
            if count > 1:
                raise InputError(f"The model has different parameters that are all named {name!r}.")
        if not any(parameter.trained for parameter in network.parameters):
            raise InputError(
                "The model has no parameters to train" + ": all are frozen" * bool(frozen) + "."
            )
        return network

    @property
    def members(self) -> tuple[Value, ...]:
        """Each member's logits. A model trained alone is its only member."""
        return self.logits.inputs if self.logits.op == ops.Ensemble() else (self.logits,)

    @property
    def classes(self) -> int:
        return self.members[0].width

    @property
    def outputs(self) -> int:
        """How many numbers it predicts for a node or, with a decoder, for a pair."""
        return self.decoder[-1].width if self.decoder else self.classes

    @property
    def parameters(self) -> list[ops.Parameter]:
        found = (value.op for value in in_order([self.logits, *self.decoder]))
        return list(dict.fromkeys(op for op in found if isinstance(op, ops.Parameter)))

    @property
    def decoder_parameters(self) -> list[ops.Parameter]:
        return [value.op for value in self.decoder if isinstance(value.op, ops.Parameter)]

    @property
    def tables(self) -> list[ops.Parameter]:
        """The parameters that have a row per node."""
        return [op for op in self.parameters if op.nodes]

    @property
    def edge_views(self) -> set[EdgeView]:
        """How each of its ops over edges sees them."""
        found = (value.op for value in in_order([self.logits]))
        return {op.view for op in found if isinstance(op, ops.ReadsEdges)}

    @property
    def reads_multigraph(self) -> bool:
        """Whether it sees relations or edge features, and not just the merged edges."""
        return any(view.relations is not None for view in self.edge_views)

    @property
    def uses_edge_weights(self) -> bool:
        return any(view.weighted for view in self.edge_views)

    def to_data(self) -> list[dict[str, Any]]:
        """One JSON object per value, the logits last. Inputs are indices into this list."""
        indices = {value: at for at, value in enumerate(in_order([*self.decoder, self.logits]))}
        return [
            {
                "op": value.op.saved_as,
                "inputs": [indices[source] for source in value.inputs],
                **{
                    field.name: _plain(getattr(value.op, field.name))
                    for field in fields(value.op)
                    if getattr(value.op, field.name) != field.default
                },
            }
            for value in indices
        ]

    @classmethod
    def from_data(cls, data: list[dict[str, Any]]) -> Network:
        values: list[Value] = []
        for entry in data:
            arguments = {
                key: _typed(item) for key, item in entry.items() if key not in ("op", "inputs")
            }
            op = SAVED[entry["op"]](**arguments)
            values.append(op(*(values[index] for index in entry["inputs"])))
        read = {index for entry in data for index in entry["inputs"]}
        unread = (value for at, value in enumerate(values[:-1]) if at not in read)
        return cls(values[-1], tuple(each for each in unread if isinstance(each.op, ops.Parameter)))

    def __dask_tokenize__(self) -> str:
        # Dask would recurse through the values to name a task, and overflow the stack.
        return repr(self.to_data())

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would recurse through the values, and a deep model overflows the stack.
        return Network.from_data, (self.to_data(),)


def _plain(setting: Any) -> Any:
    if isinstance(setting, Nodes):
        return {"type": setting.type}
    return list(setting) if isinstance(setting, tuple) else setting


def _typed(setting: Any) -> Any:
    if isinstance(setting, dict):
        return Nodes(type=setting["type"])
    return tuple(setting) if isinstance(setting, list) else setting
