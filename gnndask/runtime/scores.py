"""Scores over the whole graph, from metric sums that have been added up over its partitions."""

import math

import numpy as np

from gnndask.backends.protocol import METRIC_HEAD
from gnndask.nn.metrics import METRICS, MetricSums
from gnndask.nn.tasks import TASKS
from gnndask.runtime.links.scores import link_scores

LOSS, CORRECT, TOTAL = range(METRIC_HEAD)
Scores = dict[str, float]


def metric_sums_width(task: str, outputs: int) -> int:
    return METRIC_HEAD + TASKS[task].metric_blocks * outputs


def scores(row: np.ndarray, task: str, chosen: str = "loss", ranked: float = math.nan) -> Scores:
    """The task's usual scores and the chosen one, from one split's row of metric sums.

    `ranked` is the chosen one's value if it ranks the nodes. With no nodes there are only counts.
    """
    if task == "links":
        return link_scores(row, chosen)
    sums = _unpack(row, task)
    found = _usual(sums, task, chosen, ranked) if sums.total else {}
    if not TASKS[task].continuous:
        found["correct"] = int(sums.correct)
    return found | {"total": int(sums.total)}


def scores_by_output(row: np.ndarray, task: str) -> list[Scores]:
    """The scores of each class, label or target. A ratio of nothing to nothing is zero."""
    sums = _unpack(row, task)
    if TASKS[task].continuous:
        columns = sums.by_output.T[:, :, None]
        return [_usual(MetricSums(math.nan, 0, sums.total, column), task) for column in columns]
    return [
        {
            "precision": correct / max(1, predicted),
            "recall": correct / max(1, labelled),
            "f1": 2 * correct / max(1, predicted + labelled),
            "total": int(labelled),
        }
        for correct, predicted, labelled in sums.by_output.T.tolist()
    ]


def _unpack(row: np.ndarray, task: str) -> MetricSums:
    loss, correct, total = row[:METRIC_HEAD].tolist()
    by_output = row[METRIC_HEAD:].reshape(TASKS[task].metric_blocks, -1)
    return MetricSums(loss, correct, total, by_output)


def _usual(sums: MetricSums, task: str, chosen: str = "loss", ranked: float = math.nan) -> Scores:
    found = {
        metric.key: float(metric.of_sums(sums) if metric.of_sums else ranked)
        for metric in METRICS.values()
        if task in metric.always or metric.name == chosen
    }
    return {key: score for key, score in found.items() if not math.isnan(score)}


def missed_probability(logits: np.ndarray, labels: np.ndarray) -> float:
    """The sum of 1 − p(true class), which ROC prints as its loss."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    true = powers[np.arange(len(labels)), labels]
    return float(np.sum(1 - true / powers.sum(axis=1, dtype=np.float64)))
