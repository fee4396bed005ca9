"""The settings that name parameters: where they start, and how each is optimised."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.node_ids import UNKNOWN, NodeIds
from gnndask.graph.raw import counted
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE, Network
from gnndask.nn.ops import Features, Parameter
from gnndask.nn.optimizers import OPTIMIZERS, Group, Optimizer
from gnndask.nn.tracing import is_named_by
from gnndask.nn.value import ALL_NODES, in_order
from gnndask.options import flag, no_such
from gnndask.runs.folder import MODEL
from gnndask.runs.model_file import TrainedModel, read_model
from gnndask.training import objective
from gnndask.training.learned_rows import rows_at
from gnndask.training.settings import Settings

log = logging.getLogger(__name__)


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


def saved(network: Network, graph: Graph, settings: Settings) -> dict[str, np.ndarray]:
    """The weights of `--init-from` that have a parameter's name and shape."""
    if not (path := settings.init_from):
        return {}
    if not (file := path / MODEL if path.is_dir() else path).is_file():
        raise InputError(f"--init-from names {path}, which is neither a run nor a model's file.")
    model, found = read_model(file), {}
    weights, anew = model.weights, set()
    units = objective.target_units(graph, settings)
    if units and TARGET_MEAN in weights and model.class_names == graph.class_names:
        moved = np.subtract(model.target_shifts or 0, graph.target_shifts or 0)
        weights = weights | {TARGET_MEAN: weights[TARGET_MEAN] + moved}
    if model.class_names != graph.class_names or not _has_similar_units(weights, units):
        anew = {TARGET_MEAN, TARGET_SCALE}
    weights = weights | _tables_by_id(model, network, graph, path)
    for op in network.parameters:
        array = weights.get(op.name, weights.get(op.own_name))
        if array is not None and array.shape == (op.rows, op.width) and op.name not in anew:
            found[op.name] = array
    if not found.keys() - {TARGET_MEAN, TARGET_SCALE}:
        raise InputError(
            f"No weights of {path} have the name and shape of one of this model's. {_origin(model)}"
        )
    frozen = [op for pattern in settings.freeze for op in named_by(network, pattern, "--freeze")]
    if random := [op.name for op in frozen if op.name not in found and op.spread]:
        raise InputError(
            f"--freeze would keep {random[0]} at random values, since {path} has no such weights "
            f"in that shape. {_origin(model)}"
        )
    if missing := [op.name for op in network.parameters if op.name not in found]:
        log.warning(
            "These are not in %s in this shape, and start anew: %s.", path, ", ".join(missing)
        )
    if len(network.members) > 1 and _members_stay_alike(network, found):
        log.warning(
            "The members start with the same weights and have no dropout, so they will not "
            "differ, and their uncertainty will be zero."
        )
    _warn_of_other_names("outputs", path, model.class_names, graph.class_names)
    _warn_of_other_names("feature columns", path, _columns(model), _columns(graph))
    if not _are_scaled_alike(model, graph, settings):
        log.warning(
            "The features are not scaled as they were for %s, so its weights may not suit them. "
            "In Python, gd.from_tables(..., recipe=run.feature_recipe) scales them alike.",
            path,
        )
    return found


def _tables_by_id(
    model: TrainedModel, network: Network, graph: Graph, path: Path
) -> dict[str, np.ndarray]:
    """The saved tables that the network has too, with the rows of this graph's nodes."""
    if model.nodes is None:
        return {}
    nodes, saved_tables = NodeIds.of(graph), {op.name: op for op in model.network.tables}
    found, unseen, tables = model.nodes.find(nodes), np.zeros(graph.nodes, bool), {}
    for op in network.tables:
        if table := saved_tables.get(op.name, saved_tables.get(op.own_name)):
            rows = nodes.rows_of(op.node_type)
            tables[table.name] = rows_at(model, table, found[rows])
            unseen[rows] |= (found[rows] == UNKNOWN) & (table.width == op.width)
    if count := int(unseen.sum()):
        log.warning(
            "%s has no learned row for %s. Those start at zero.", path, counted(count, "node")
        )
    return tables


def _origin(model: TrainedModel) -> str:
    if (members := len(model.network.members)) > 1:
        return f"It is an ensemble, which can start only another: give --members {members}."
    kind = f"--model {model.kind}" if model.kind else "a model of your own"
    return f"It is {kind}; its summary.json has its other settings."


def _are_scaled_alike(model: TrainedModel, graph: Graph, settings: Settings) -> bool:
    then, now = (
        {"mean" in record for record in owner.feature_recipe.get("columns", ())} - {False}
        for owner in (model, graph)
    )
    return then == now and model.normalize_features == settings.normalize_features


def _has_similar_units(weights: Mapping[str, np.ndarray], units: Mapping[str, np.ndarray]) -> bool:
    """Whether the saved scaling of the targets is near enough to this graph's to learn from."""
    if not units or np.size(weights.get(TARGET_MEAN, ())) != np.size(units[TARGET_MEAN]):
        return False
    shift = np.abs(weights[TARGET_MEAN] - units[TARGET_MEAN]) / units[TARGET_SCALE]
    ratio = weights[TARGET_SCALE] / units[TARGET_SCALE]
    return bool(np.all((shift < 3) & (ratio > 1 / 3) & (ratio < 3)))


def _members_stay_alike(network: Network, start: Mapping[str, np.ndarray]) -> bool:
    ops = [value.op for value in in_order([network.logits])]
    differing = {op.columns for op in ops if isinstance(op, Features) and op.rows == ALL_NODES}
    own = [op for op in network.parameters if op.member is not None and op.spread]
    sources = {id(start.get(op.name, op)) for op in own}
    same_start = len(sources) == len({op.own_name for op in own})
    return same_start and len(differing) < 2 and not any(getattr(op, "rate", 0) for op in ops)


def _columns(owner: TrainedModel | Graph) -> list[str]:
    return [record["name"] for record in owner.feature_recipe.get("columns", ())]


def _warn_of_other_names(kind: str, path: Path, then: Sequence[str], now: Sequence[str]) -> None:
    """Warn if saved names differ but are as many, since weights are then taken by position."""
    pairs = zip(then, now, strict=True) if len(then) == len(now) else ()
    if other := next((pair for pair in pairs if pair[0] != pair[1]), None):
        message = "Among its %s, %s has %r where this graph has %r. Weights go by position."
        log.warning(message, kind, path, *other)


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
