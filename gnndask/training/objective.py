"""What a run minimises, and the score that chooses its best epoch."""

import logging
from collections.abc import Sequence

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN, VAL, Graph
from gnndask.nn.metrics import METRICS, SELECTING, WITH_K, Metric
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE
from gnndask.nn.tasks import TASKS
from gnndask.options import no_such
from gnndask.training.settings import Settings

MOST_DEVIATION = 1e12  # its square, and that of its inverse, must fit in float32 with room to spare
YES = ("1", "true", "yes")

log = logging.getLogger(__name__)


def check_split_exists(graph: Graph, split: int) -> None:
    if split >= (stored := graph.splits.shape[1]):
        have = f"splits 0 to {stored - 1}" if stored > 1 else "only split 0"
        raise InputError(f"There is no --split {split}: the graph has {have}.")


def named_metric(graph: Graph, settings: Settings) -> Metric:
    chosen = METRICS[settings.metric or TASKS[graph.task].metric]
    if graph.task not in chosen.tasks:
        names = [name for name in SELECTING if graph.task in METRICS[name].tasks]
        fitting = ", ".join([*names, *WITH_K * (graph.task == "links")])
        raise InputError(
            f"This graph's task is {graph.task}, so --metric is one of {fitting}, "
            f"not {chosen.name}."
        )
    return chosen


def metric(graph: Graph, settings: Settings) -> Metric:
    """The metric, if the validation nodes can have such a score."""
    chosen = named_metric(graph, settings)
    if chosen.of_ranking and len(np.unique(_truth(graph, settings, VAL), axis=0)) == 1:
        raise InputError(
            f"--metric {chosen.name} needs two classes among the validation {graph.unit}s."
        )
    return chosen


def positive_class(graph: Graph, settings: Settings) -> int:
    if not TASKS[graph.task].exclusive or len(graph.class_names) != 2:
        return 1
    return positive_of(
        graph.class_names, np.bincount(_truth(graph, settings), minlength=2).tolist()
    )


def positive_of(names: Sequence[str], sizes: Sequence[int]) -> int:
    """Of two classes, the one that is named 1, true or yes; otherwise the rarer in training."""
    named = [at for at, name in enumerate(names) if name.lower() in YES]
    return named[0] if named else int(sizes[-1] <= sizes[0])


def loss_weights(graph: Graph, settings: Settings) -> tuple[float, ...] | None:
    """The loss's weight for each class, each label's positive nodes, or each target."""
    weighted = settings.class_weights or settings.balance_classes
    if TASKS[graph.task].continuous:
        if weighted:
            raise InputError(f"This graph's task is {graph.task}, which has no classes to weigh.")
        return tuple((_training_units(graph, settings)[1] ** -2).tolist())
    if not weighted:
        return None
    truth, names = _truth(graph, settings), graph.class_names
    exclusive = TASKS[graph.task].exclusive
    counts = np.bincount(truth, minlength=len(names)) if exclusive else truth.sum(0, np.float64)
    weights = np.ones(len(names))
    if settings.balance_classes:
        others = len(truth) if exclusive else np.maximum(1, len(truth) - counts)
        weights = others / np.maximum(1, counts)
    for name, weight in (settings.class_weights or {}).items():
        if name not in names:
            raise InputError(no_such("--class-weights", "class", name, names))
        weights[names.index(name)] = weight
    if exclusive:  # PyTorch divides by the nodes' weights, where the kernels divide by their number
        weights = weights / max(1.0, weights.max())  # so that their sum cannot overflow
        if not weights @ counts:
            raise InputError("--class-weights gives every training node a weight of zero.")
        weights *= len(truth) / (weights @ counts)
    return tuple(weights.tolist())


def target_units(graph: Graph, settings: Settings) -> dict[str, np.ndarray]:
    """The mean and scale that map a model's standardised outputs to the targets' units."""
    if not TASKS[graph.task].continuous:
        return {}
    mean, deviation = _training_units(graph, settings)
    return {TARGET_MEAN: mean - (graph.target_shifts or 0), TARGET_SCALE: deviation}


def warn_of_rounded_targets(graph: Graph, settings: Settings) -> None:
    """Warn if a store of version 1 has lost a target's digits by keeping it in float32."""
    if not TASKS[graph.task].continuous or graph.target_shifts or not graph.location:
        return
    for name, values in zip(graph.class_names, _truth(graph, settings).T, strict=True):
        step, spread = np.spacing(abs(values).min()), np.ptp(values)
        if step > (spread / 256 or 1):
            message = "%s holds the target %r only in steps of %.3g. Prepare it again to keep more."
            log.warning(message, graph.location, name, step)


def _training_units(graph: Graph, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    targets = _truth(graph, settings)
    deviation = targets.std(axis=0, dtype=np.float64)
    deviation[deviation == 0] = 1
    for column in np.flatnonzero((deviation < 1 / MOST_DEVIATION) | (deviation > MOST_DEVIATION)):
        raise InputError(
            f"The target {graph.class_names[column]!r} has a standard deviation of "
            f"{deviation[column]:.2g}. Give it in units that bring this between "
            f"{1 / MOST_DEVIATION:g} and {MOST_DEVIATION:g}."
        )
    return targets.mean(axis=0, dtype=np.float64), deviation


def _truth(graph: Graph, settings: Settings, split: int = TRAIN) -> np.ndarray:
    rows = graph.labelled
    truth = rows.labels if rows.targets is None else rows.targets
    return truth[:][rows.splits[:][:, settings.split] == split]
