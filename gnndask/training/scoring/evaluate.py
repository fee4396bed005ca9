"""Scores a saved model on a graph with labels."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, TRAIN, Graph
from gnndask.graph.raw import counted, listed
from gnndask.graph.splits import notes_on_drawing
from gnndask.nn.losses import LossOptions
from gnndask.nn.tasks import TASKS
from gnndask.options import pick
from gnndask.runs.files import refusing_damage
from gnndask.runs.model_file import TrainedModel
from gnndask.training import objective
from gnndask.training.chosen_nodes import find_nodes
from gnndask.training.predict import Predictor
from gnndask.training.scoring import thresholds, verdict
from gnndask.training.scoring.assessor import described
from gnndask.training.scoring.outputs import outputs_of
from gnndask.training.scoring.scorer import Scorer
from gnndask.training.scoring.threshold_rule import ThresholdRule
from gnndask.training.settings import Settings

EVALUATION_VERSION = 1

log = logging.getLogger(__name__)


def evaluate(
    predictor: Predictor,
    summary: Mapping[str, Any],
    split: int | None,
    metric: str | None,
    ids: Sequence[Any] | None = None,
) -> dict[str, Any]:
    """The scores of `summary.json` and, on another graph than the run's, those of `all` nodes.

    With `ids`, or where another graph's split was merely drawn, there is only `all`.
    """
    graph, only = predictor.graph, None
    if ids is not None:
        only = np.unique(find_nodes(graph, ids))
        predictor = replace(predictor, graph=replace(graph, earlier=()), trained_with=None)
    elif not predictor.trained_with and graph.links and np.all(graph.labelled.splits == TRAIN):
        only = np.arange(len(graph.labelled.labels))
    elif not predictor.trained_with and notes_on_drawing(graph.notes):
        only = np.arange(graph.nodes)
        log.info(
            "A drawn split is not the run's, so all labelled nodes are scored together, with any "
            "that were trained on. To leave those out, name the others with --ids."
        )
    scorer = _scorer(predictor, summary, split, metric, only)
    if ids is not None and only is not None and (count := len(only) - len(scorer.splits["all"])):
        log.warning("Left out %s with no label to score.", counted(count, "chosen node"))
    found = scorer.score(outputs_of(predictor)) | {"trivial": scorer.trivial()}
    judged = None if predictor.trained_with else ("test", "all")
    if warning := verdict.shortfall(scorer, found, judged):
        log.warning("%s", warning)
    return {
        "version": EVALUATION_VERSION,
        "task": graph.task,
        **({"labelled": "edges"} if graph.unit == "edge" else {}),
        "classes": list(scorer.names),
        "metric": scorer.metric.replace("-", "_"),
        "graph": {"nodes": graph.nodes, "edges": graph.edges, "fingerprint": graph.fingerprint},
        **described(scorer),
        **found,
        "warning": warning,
    }


def fixed_thresholds(
    model: TrainedModel, summary: Mapping[str, Any], rule: ThresholdRule
) -> dict[str, float] | None:
    """The thresholds of a rule that needs no graph."""
    if rule.kind != "fixed":
        return None
    if not TASKS[model.task].exclusive:
        return dict.fromkeys(model.class_names, rule.value)
    return {model.class_names[positive_class(model, summary)]: rule.value}


def choose_thresholds(
    predictor: Predictor, summary: Mapping[str, Any], rule: ThresholdRule
) -> dict[str, float]:
    """Apply a rule to the validation nodes of the predictor's graph."""
    scorer = _scorer(predictor, summary, None, None)
    thresholds.check_nodes(scorer, rule)
    return thresholds.choose(scorer, outputs_of(predictor), rule)


def _scorer(
    predictor: Predictor,
    summary: Mapping[str, Any],
    split: int | None,
    metric: str | None,
    only: np.ndarray | None = None,
) -> Scorer:
    """`only` are nodes to score in place of the graph's splits."""
    model, graph = predictor.model, _with_model_outputs(predictor.graph, predictor.model)
    if graph.earlier and graph.class_names != predictor.graph.class_names:
        earlier = graph.for_training, _with_model_outputs(graph.for_validation, model)
        graph = replace(graph, earlier=earlier)
    with refusing_damage("The run's summary.json is damaged"):
        saved, stored = summary["settings"], graph.splits.shape[1]
        given = pick(saved, LossOptions) | {"metric": summary["metric"].replace("_", "-")}
        given |= {name: saved[name] for name in ("class_weights", "balance_classes")}
        given["split"] = saved["split"] if stored > 1 else 0
    asked: dict[str, Any] = {"split": split, "metric": metric}
    settings = Settings(**given | {name: each for name, each in asked.items() if each is not None})
    objective.check_split_exists(graph, settings.split)
    labelled = np.flatnonzero(np.asarray(graph.labelled.labels) != NO_LABEL)
    unsplit = np.full(graph.labelled.splits.shape, NO_SPLIT, np.uint8)
    if only is not None:
        if not len(labelled := np.intersect1d(labelled, only)):
            raise InputError("None of the chosen nodes has a label to score the model by.")
        graph = graph.relabelled(splits=unsplit)
    fitted = graph
    if not np.any(graph.labelled.splits[:][:, settings.split] == TRAIN):
        splits = unsplit.copy()
        splits[labelled] = TRAIN
        fitted = graph.relabelled(splits=splits)
    name, positive = objective.named_metric(graph, settings).name, positive_class(model, summary)
    loss = settings.loss_form(graph.task), objective.loss_weights(fitted, settings)
    scorer = Scorer.of(graph, settings.split, name, positive, *loss, model.thresholds)
    if predictor.trained_with:
        return scorer
    if graph.earlier:
        labelled = np.concatenate(list(scorer.splits.values()))
    return replace(scorer, splits={**scorer.splits, "all": labelled})


def positive_class(model: TrainedModel, summary: Mapping[str, Any]) -> int:
    """The positive one of two classes, as in training."""
    names = model.class_names
    if named := set(names) & {summary.get("positive"), *model.thresholds}:
        return names.index(min(named))
    totals = [each.get("total", 0) for each in summary.get("per_class", {}).get("train", ())]
    return objective.positive_of(names, totals or [0] * len(names))


def _with_model_outputs(graph: Graph, model: TrainedModel) -> Graph:
    """The graph with its classes, labels or targets as the model numbers them."""
    names, known, kind = graph.class_names, model.class_names, TASKS[model.task].output
    if not names:
        causes = [note.partition("not need. ")[2] for note in graph.notes]
        cause = "".join(causes) or "For tables, name their column with --label."
        raise InputError(f"The graph has no labels to score the model by. {cause}")
    if model.scores_pairs != (graph.unit == "edge"):
        raise InputError(f"The graph's labels are on its {graph.unit}s, and the model's are not.")
    if graph.task != model.task:
        raise InputError(
            f"The model's task is {model.task}, and the graph's is {graph.task}. Prepare it with "
            f"--task {model.task}, or give the tables themselves."
        )
    if names == known or (TASKS[model.task].continuous and len(names) == len(known) == 1):
        return replace(graph, class_names=known)
    places = {name: at for at, name in enumerate(names)}
    missing = [name for name in known if name not in places]
    if len(missing) == len(known) or (missing and TASKS[model.task].continuous):
        raise InputError(
            f"The graph lacks the model's {kind} {listed(missing)}. It has {listed(names)}."
        )
    new = listed([name for name in names if name not in known])
    if graph.targets is not None:
        if new:
            log.warning("The model has no %s %s, which is not scored.", kind, new)
        targets = np.asarray(graph.targets)[:, [places.get(name, 0) for name in known]]
        targets[:, [name in missing for name in known]] = 0
        return replace(graph, class_names=known, targets=targets, target_shifts=())
    numbers = np.array([*(known.index(n) if n in known else NO_LABEL for n in names), NO_LABEL])
    own = graph.labelled
    labels = numbers[np.asarray(own.labels)].astype(np.int32)
    if left_out := int(np.count_nonzero((labels == NO_LABEL) & (own.labels[:] != NO_LABEL))):
        log.warning(
            "The model has no class %s, so it gets %s wrong that these scores leave out.",
            new,
            counted(left_out, graph.unit),
        )
    splits = np.where(labels[:, None] == NO_LABEL, np.uint8(NO_SPLIT), own.splits[:])
    return replace(graph.relabelled(labels=labels, splits=splits), class_names=known)
