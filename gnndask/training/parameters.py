"""The settings that name parameters, and how each is optimised."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.nn.network import Network
from gnndask.nn.ops import Parameter
from gnndask.nn.optimizers import OPTIMIZERS, Group, Optimizer
from gnndask.nn.tracing import is_named_by
from gnndask.options import flag, no_such
from gnndask.training.settings import Settings


def named_by(network: Network, pattern: str, flag: str) -> list[Parameter]:
    if found := [op for op in network.parameters if is_named_by(op, pattern)]:
        return found
    names = [op.own_name for op in network.parameters]
    names = list(dict.fromkeys([*(name.rpartition(".")[0] or name for name in names), *names]))
    raise InputError(no_such(flag, "parameter", pattern, names))


def optimizer(network: Network, settings: Settings) -> Optimizer:
    """The optimiser with its parameter groups. Of patterns that overlap, the last one wins."""
    rates, decays = (
        {
            op.name: value
            for pattern, value in (getattr(settings, name) or {}).items()
            for op in named_by(network, pattern, flag(name))
        }
        for name in ("group_lr", "group_weight_decay")
    )
    groups = tuple(
        Group(name, rates.get(name, settings.lr), decays.get(name, settings.weight_decay))
        for name in rates | decays
    )
    kind = OPTIMIZERS[settings.optimizer]
    return kind(**settings.fields_of(kind), groups=groups)


def checked(network: Network, weights: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Validate the user's weights by name, and return them as 2-D arrays."""
    shapes, arrays = {op.name: (op.rows, op.width) for op in network.parameters}, {}
    for name, given in weights.items():
        if name not in shapes:
            raise InputError(no_such("weights", "parameter", str(name), list(shapes)))
        array = np.array(given, ndmin=2)
        if array.shape != shapes[name]:
            raise InputError(f"{name} has the shape {shapes[name]}, not {np.shape(given)}.")
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise InputError(f"The values for {name} must be finite numbers.")
        arrays[name] = array
    return arrays
