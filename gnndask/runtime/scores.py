"""Scores over the whole graph, from tallies that have been added up over its partitions."""

import math

import numpy as np

from gnndask.backends.protocol import TALLY_HEAD
from gnndask.nn.metrics import METRICS, Tally
from gnndask.nn.tasks import CLASSIFICATION, TASKS

LOSS, CORRECT, TOTAL = range(TALLY_HEAD)
Scores = dict[str, float]


def tally_width(task: str, outputs: int) -> int:
    return TALLY_HEAD + TASKS[task].tally_blocks * outputs


def scores(row: np.ndarray, task: str, chosen: str = "loss", ranked: float = math.nan) -> Scores:
    """The task's usual scores and the chosen one, from one split's row of a tally.

    `ranked` is the chosen one's value if it ranks the nodes. With no nodes there are only counts.
    """
    tally = _tally(row, task)
    found = _usual(tally, task, chosen, ranked) if tally.total else {}
    if task in CLASSIFICATION:
        found["correct"] = int(tally.correct)
    return found | {"total": int(tally.total)}


def scores_by_output(row: np.ndarray, task: str) -> list[Scores]:
    """For each class, label or target. A ratio of nothing to nothing is zero."""
    tally = _tally(row, task)
    if task not in CLASSIFICATION:
        columns = tally.by_output.T[:, :, None]
        return [_usual(Tally(math.nan, 0, tally.total, column), task) for column in columns]
    return [
        {
            "precision": correct / max(1, predicted),
            "recall": correct / max(1, labelled),
            "f1": 2 * correct / max(1, predicted + labelled),
            "total": int(labelled),
        }
        for correct, predicted, labelled in tally.by_output.T.tolist()
    ]


def _tally(row: np.ndarray, task: str) -> Tally:
    loss, correct, total = row[:TALLY_HEAD].tolist()
    return Tally(loss, correct, total, row[TALLY_HEAD:].reshape(TASKS[task].tally_blocks, -1))


def _usual(tally: Tally, task: str, chosen: str = "loss", ranked: float = math.nan) -> Scores:
    found = {
        metric.key: float(metric.of_tally(tally) if metric.of_tally else ranked)
        for metric in METRICS.values()
        if task in metric.always or metric.name == chosen
    }
    return {key: score for key, score in found.items() if not math.isnan(score)}


def missed_probability(logits: np.ndarray, labels: np.ndarray) -> float:
    """The sum of 1 − p(true class), which ROC prints as its loss."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    true = powers[np.arange(len(labels)), labels]
    return float(np.sum(1 - true / powers.sum(axis=1, dtype=np.float64)))
