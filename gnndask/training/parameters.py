"""The settings that name parameters: where they start, and how each is optimised."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE, Network
from gnndask.nn.ops import Parameter
from gnndask.nn.optimizers import SGD, Adam, Group, Optimizer
from gnndask.nn.tracing import is_named_by
from gnndask.options import flag, no_such
from gnndask.runs.folder import MODEL
from gnndask.runs.model_file import TrainedModel, read_model
from gnndask.training.settings import Settings

log = logging.getLogger(__name__)


def named_by(network: Network, pattern: str, flag: str) -> list[Parameter]:
    if found := [op for op in network.parameters if is_named_by(op, pattern)]:
        return found
    names = list(dict.fromkeys(op.own_name for op in network.parameters))
    raise InputError(no_such(flag, "parameter", pattern, names))


def optimizer(network: Network, settings: Settings) -> Optimizer:
    """Where several patterns name a parameter, the last one holds."""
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
    shared = settings.lr, settings.weight_decay, groups, settings.clip
    if settings.optimizer == "sgd":
        return SGD(*shared, momentum=settings.momentum)
    return Adam(*shared, decoupled=settings.optimizer == "adamw")


def saved(network: Network, graph: Graph, settings: Settings) -> dict[str, np.ndarray]:
    """The weights of `--init-from` that have a parameter's name and shape."""
    if not (path := settings.init_from):
        return {}
    if not (file := path / MODEL if path.is_dir() else path).is_file():
        raise InputError(f"--init-from names {path}, which is neither a run nor a model's file.")
    model, found = read_model(file), {}
    weights, anew = model.weights, set()
    if model.class_names != graph.class_names:
        anew = {TARGET_MEAN, TARGET_SCALE}  # other targets have other units
    for op in network.parameters:
        array = weights.get(op.name, weights.get(op.own_name))
        if array is not None and array.shape == (op.rows, op.width) and op.name not in anew:
            found[op.name] = array
    if not found:
        raise InputError(f"No weights of {path} have the name and shape of one of this model's.")
    if missing := [op.name for op in network.parameters if op.name not in found]:
        log.warning(
            "These are not in %s in this shape, and start anew: %s.", path, ", ".join(missing)
        )
    _warn_of_other_names("outputs", path, model.class_names, graph.class_names)
    _warn_of_other_names("feature columns", path, _columns(model), _columns(graph))
    return found


def _columns(owner: TrainedModel | Graph) -> list[str]:
    return [record["name"] for record in owner.feature_recipe.get("columns", ())]


def _warn_of_other_names(kind: str, path: Path, then: Sequence[str], now: Sequence[str]) -> None:
    """Equally many have weights of the same shape, which are then taken by position."""
    pairs = zip(then, now, strict=True) if len(then) == len(now) else ()
    if other := next((pair for pair in pairs if pair[0] != pair[1]), None):
        message = "Among its %s, %s has %r where this graph has %r. Weights go by position."
        log.warning(message, kind, path, *other)


def checked(network: Network, weights: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Weights that the user gives by name. A single row may be given flat."""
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
