"""The weights that a run takes from a saved model, and what the user is told of them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.drift import note_on_drift, sample
from gnndask.graph.graph import Graph
from gnndask.graph.node_ids import UNKNOWN, NodeIds
from gnndask.graph.raw import counted, listed
from gnndask.graph.recipe import have_same_columns, recipe_relations, recipe_shifts
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE, Network
from gnndask.nn.ops import Features
from gnndask.nn.tasks import TASKS
from gnndask.nn.value import ALL_NODES, in_order
from gnndask.runs.folder import MODEL
from gnndask.runs.model_file import TrainedModel, read_model
from gnndask.training import objective
from gnndask.training.learned_rows import rows_at
from gnndask.training.parameters import named_by
from gnndask.training.settings import Settings
from gnndask.training.warm_start.features import FeatureMatch, match_edge_features, match_features
from gnndask.training.warm_start.weights import Matches, Names, Transfer

log = logging.getLogger(__name__)


def read_start(path: Path | None) -> TrainedModel | None:
    """The model that `--init-from` names."""
    if path is None:
        return None
    if not (file := path / MODEL if path.is_dir() else path).is_file():
        raise InputError(f"--init-from names {path}, which is neither a run nor a model's file.")
    return read_model(file)


def starting_weights(
    model: TrainedModel | None, network: Network, graph: Graph, settings: Settings
) -> dict[str, np.ndarray]:
    """The parameters that do not start at random: the targets' units, and the saved model's.

    `model` is that of `init_from`, if it has been read.
    """
    units, path = objective.target_units(graph, settings), settings.init_from
    if (model := model or read_start(path)) is None:
        return units
    features, task = match_features(model, graph), TASKS[graph.task]
    relations = [relation.name for relation in recipe_relations(model.feature_recipe)]
    matches = Matches(
        features,
        match_edge_features(model, graph),
        Names.match(_outputs(model, model.network), _outputs(graph, network)),
        Names.match(relations, graph.relations),
    )
    if model.normalize_features or settings.normalize_features:  # a row's sum depends on them all
        scaled, features.factors, features.extras = features.factors or features.moved, {}, {}
        if (
            scaled
            or _has_others(features)
            or model.normalize_features != settings.normalize_features
        ):
            log.warning(
                "The features are not scaled as they were for %s, and with --normalize-features "
                "no weight can make up for that.",
                path,
            )
    model = replace(model, weights=model.weights | _tables_by_id(model, network, graph, path))
    transfer = Transfer(model, network, matches, task, settings.seed)
    found = transfer.weights
    if graph.unit == "edge" and not _same_labelled_edges(model, graph):
        found = {name: each for name, each in found.items() if not name.startswith("decoder.")}
    if not found:
        raise InputError(
            f"No weights of {path} have the name and shape of one of this model's. {_origin(model)}"
        )
    frozen = [op for pattern in settings.freeze for op in named_by(network, pattern, "--freeze")]
    if random := [op.name for op in frozen if op.name not in found and op.spread]:
        raise InputError(
            f"--freeze would keep {random[0]} at random values, since {path} has no such weights "
            f"in that shape. {_origin(model)}"
        )
    if missing := [op.name for op in network.parameters if op.name not in found | units]:
        log.warning(
            "These are not in %s in this shape, and start anew: %s.", path, ", ".join(missing)
        )
    if len(network.members) > 1 and _members_stay_alike(network, found):
        log.warning(
            "The members start with the same weights and have no dropout, so they will not "
            "differ, and their uncertainty will be zero."
        )
    _tell_of_names(path, task.output, matches.classes)
    if transfer.reads_relations:
        _tell_of_names(path, "relation", matches.relations)
    _tell_of_features(path, "feature", features, transfer.unscaled)
    _tell_of_features(path, "edge feature", matches.edge_features, unscaled=False)
    if transfer.resized:
        log.warning("A layer is as wide as the outputs are many, so the others change with them.")
    _warn_of_drift(model, graph, features)
    return found | _target_units(model, graph, units)


def _outputs(owner: TrainedModel | Graph, network: Network) -> Sequence[str]:
    """The classes' names. The columns that score pairs have none, and match only as a whole."""
    if owner.class_names and not network.decoder:
        return owner.class_names
    return [f"{at + 1} of {network.classes}" for at in range(network.classes)]


def _same_labelled_edges(model: TrainedModel, graph: Graph) -> bool:
    """Whether a decoder's inputs and outputs mean what they did."""
    then, now = (each.feature_recipe.get("edge_features", {}) for each in (model, graph))
    alike = have_same_columns(then, now) and recipe_shifts(then) == recipe_shifts(now)
    return alike and model.class_names == graph.class_names


def _has_others(match: FeatureMatch) -> bool:
    return 0 < len(match.pairs) < len(match.now)


def _target_units(
    model: TrainedModel, graph: Graph, units: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Each target keeps its saved units if they are near enough to this graph's to learn from."""
    if not units or TARGET_MEAN not in model.weights:
        return dict(units)
    means, scales = units[TARGET_MEAN].copy(), units[TARGET_SCALE].copy()
    saved_means = model.weights[TARGET_MEAN][0] + np.array(model.target_shifts or 0, np.float64)
    shifts, changed = graph.target_shifts or [0] * len(means), []
    for at, name in enumerate(graph.class_names):
        if name not in model.class_names:
            continue
        old = model.class_names.index(name)
        mean, scale = saved_means[old] - shifts[at], model.weights[TARGET_SCALE][0, old]
        if abs(mean - means[at]) < 3 * scales[at] and 1 / 3 < scale / scales[at] < 3:
            means[at], scales[at] = mean, scale
        else:
            changed.append(name)
    if changed:
        message = "The target %s has another size than it had, so predictions take its new units."
        log.warning(message, listed(changed))
    return {TARGET_MEAN: means, TARGET_SCALE: scales}


def _tables_by_id(
    model: TrainedModel, network: Network, graph: Graph, path: Path | None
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


def _tell_of_names(path: Path | None, kind: str, names: Names) -> None:
    then, now, pairs = names
    if pairs and not set(then) & set(now):
        _warn_of_positions(kind, path, then, now)
    elif pairs:
        if added := [name for at, name in enumerate(now) if at not in pairs]:
            log.warning("New since %s, and learned afresh: the %s %s.", path, kind, listed(added))
        if lost := sorted(set(then) - set(now)):
            log.warning("This graph lacks the %s %s, which %s had.", kind, listed(lost), path)


def _tell_of_features(path: Path | None, kind: str, match: FeatureMatch, unscaled: bool) -> None:
    if match.by_position:
        _warn_of_positions(kind, path, match.then, match.now)
    known = match.pairs.keys() | {at for at, _ in match.extras}
    if match.pairs and (added := [name for at, name in enumerate(match.now) if at not in known]):
        message = "New since %s, and with no effect at first: the %s %s."
        log.warning(message, path, kind, listed(added))
    if lost := [match.then[at] for at in sorted(match.lost)]:
        message = "%s used the %s %s, which this graph lacks, so its predictions will change."
        log.warning(message, path, kind, listed(lost))
    if match.inexact:
        log.warning(
            "The column %s has other quantiles or rare categories than for %s, which no weight can "
            "make up for. gd.from_tables(..., recipe=run.feature_recipe) keeps them.",
            listed(list(dict.fromkeys(match.inexact))),
            path,
        )
    if unscaled:
        log.warning(
            "The features have changed since %s, and this model reads them in a way that no weight "
            "can make up for exactly. gd.from_tables(..., recipe=run.feature_recipe) keeps them.",
            path,
        )
    elif rescaled := [match.now[at] for at in match.factors]:
        log.info("Adjusted the weights of %s to the new scaling of %s.", path, listed(rescaled))


def _warn_of_positions(
    kind: str, path: Path | None, then: Sequence[str], now: Sequence[str]
) -> None:
    message = "No %s has a saved name: %s has %r where this graph has %r. Weights go by position."
    log.warning(message, kind, path, then[0], now[0])


def _warn_of_drift(model: TrainedModel, graph: Graph, match: FeatureMatch) -> None:
    """The saved weights get each column in its own units, so those must not have changed."""
    watched = {each.feature for each in model.feature_ranges}
    shared = [at for at, old in match.pairs.items() if old in watched and at not in match.moved]
    if shared and not match.by_position:
        sampled = sample(graph, shared)
        as_saved = {match.pairs[at]: sampled[at] * match.factors.get(at, 1) for at in shared}
        if note := note_on_drift(model.feature_ranges, as_saved, model.feature_recipe, match.then):
            log.warning("%s The saved weights may not suit that.", note)


def _origin(model: TrainedModel) -> str:
    if (members := len(model.network.members)) > 1:
        return f"It is an ensemble, which can start only another: give --members {members}."
    kind = f"--model {model.kind}" if model.kind else "a model of your own"
    return f"It is {kind}; its summary.json has its other settings."


def _members_stay_alike(network: Network, start: Mapping[str, np.ndarray]) -> bool:
    ops = [value.op for value in in_order([network.logits])]
    differing = {op.columns for op in ops if isinstance(op, Features) and op.rows == ALL_NODES}
    own = [op for op in network.parameters if op.member is not None and op.spread]
    lasts = {op.own_name: start[op.name] for op in own if op.name in start}
    same_start = all(
        op.name in start and np.array_equal(start[op.name], lasts[op.own_name]) for op in own
    )
    return same_start and len(differing) < 2 and not any(getattr(op, "rate", 0) for op in ops)
