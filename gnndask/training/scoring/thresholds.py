"""Chooses the probability from which a class or a label is predicted, on validation nodes."""

import logging
from typing import NamedTuple

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.nn.tasks import Task
from gnndask.training.scoring.scorer import Scorer
from gnndask.training.scoring.threshold_rule import ThresholdRule

USUAL = 0.5

log = logging.getLogger(__name__)


class OperatingPoints(NamedTuple):
    """Each distinct way to cut some nodes by their probability, from the highest cut down."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, has_it: np.ndarray) -> "OperatingPoints":
        """A threshold lies halfway to the next probability, so that rounding moves no node."""
        order = np.argsort(-probabilities)
        falling = probabilities[order]
        ends = np.flatnonzero(np.diff(falling, append=-1))
        right, lowest_in = np.cumsum(has_it[order])[ends], falling[ends]
        highest_out = np.append(lowest_in[1:], 0)
        halfway = (lowest_in + highest_out) / 2
        thresholds = np.where(halfway > highest_out, halfway, lowest_in)
        return cls(thresholds, right / (ends + 1), right / right[-1])

    def best(self, rule: ThresholdRule) -> int:
        """The place of the rule's choice. If no point is precise enough, the most precise."""
        _, precision, recall = self
        if rule.kind == "f1":
            return int(np.argmax(precision * recall / np.maximum(precision + recall, 1e-300)))
        if rule.kind == "recall":
            return int(np.argmax(np.where(recall >= rule.value, precision, -1)))
        return int(np.argmax(np.where(precision >= min(rule.value, precision.max()), recall, -1)))


def check_task(task: Task, outputs: int) -> None:
    if task.continuous or (task.exclusive and outputs != 2):
        found = "a regression" if task.continuous else f"{outputs:,} classes"
        advice = " To favour a rare one, train with --class-weights or --balance-classes."
        raise InputError(
            f"--threshold is for two classes or for multi-label targets, and not for {found}."
            + advice * task.exclusive
        )


def check_nodes(scorer: Scorer, rule: ThresholdRule) -> None:
    """Refuse a rule that has no validation nodes to be chosen on."""
    if rule.kind == "fixed":
        return
    truth = scorer.truth[scorer.splits.get("val", slice(0))]
    if not np.any(truth == scorer.positive if scorer.is_binary else truth):
        kind = f"of the class {scorer.names[scorer.positive]!r}" if scorer.is_binary else "labelled"
        raise InputError(
            f"--threshold {rule} is chosen on the validation {scorer.unit}s, and none is {kind}. "
            "Give a number, or another split."
        )


def choose(scorer: Scorer, outputs: np.ndarray, rule: ThresholdRule) -> dict[str, float]:
    """The threshold of the positive class, or of each label, by its name."""
    names = {at: scorer.names[at] for at in scorer.ranked_outputs}
    if rule.kind == "fixed":
        return dict.fromkeys(names.values(), rule.value)
    chosen, unseen, imprecise = dict.fromkeys(names.values(), USUAL), [], {}
    for at, name in names.items():
        probabilities, has_it = scorer.column(outputs, "val", at)
        if not has_it.any():
            unseen.append(name)
            continue
        points = OperatingPoints.of(probabilities, has_it)
        best = points.best(rule)
        chosen[name] = float(points.thresholds[best])
        if rule.kind == "precision" and points.precision[best] < rule.value:
            imprecise[name] = points.precision[best]
    if unseen:
        log.warning("No validation node has %s, whose threshold stays %s.", listed(unseen), USUAL)
    if imprecise:
        log.warning(
            "No threshold gives %s a precision of %s on the validation nodes. Took the most "
            "precise, which reaches at most %.3f.",
            listed(list(imprecise)),
            rule.value,
            max(imprecise.values()),
        )
    return chosen
