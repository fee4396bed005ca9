"""How well each partition has learnt: at the last evaluation, and over the epochs."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gnndask.nn.tasks import TASKS
from gnndask.runs.report.curve import Point
from gnndask.runs.report.scores import Scores, merit, scores_in
from gnndask.runtime.records import Record

MOST_ROWS = 128
MOST_CURVES = 8
MOST_SAMPLES = 128  # evaluations


class Row(NamedTuple):
    partition: int
    worker: str
    scores: Scores
    nodes: dict[str, int]  # by split


@dataclass(frozen=True)
class PartitionScores:
    epoch: int
    split: str  # with `score`, what the partitions are ranked by
    score: str
    whole: Row  # the whole graph
    rows: list[Row]  # the worst first; those with no nodes in the split last
    count: int
    # By "loss" or `score`, then by the number of one of the worst partitions.
    curves: dict[str, dict[int, list[Point]]]


class PartitionHistory:
    """Keeps evenly spaced evaluations of every partition, since any may turn out the worst."""

    def __init__(self, metric: str, task: str) -> None:
        # Partitions have no ROC-AUC, nor an F1 of classes.
        self._score, self._split = "mae" if metric == "mae" else TASKS[task].metric, "val"
        if task == "links":  # each of their scores is a mean
            self._score = metric
        self._samples: list[tuple[int, np.ndarray]] = []  # [partitions, (loss, score)]
        self._seen, self._stride = 0, 1
        self._last: tuple[int, np.ndarray] | None = None
        self._whole = Row(-1, "", {}, {})
        self._rows: list[Row] = []

    def add(self, record: Record) -> None:
        """Of each epoch that was evaluated."""
        if self._seen % self._stride == 0 and record["partitions"]:
            self._samples.append(self._sample(record))
            if len(self._samples) > MOST_SAMPLES:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._seen += 1

    def rank(self, record: Record) -> None:
        """Of the latest of them. This is most of the work, so it is done once a round."""
        self._last = _, figures = self._sample(record)
        entries, split = record["partitions"], self._split
        nodes = np.array([entry.get(split, {}).get("total", 0) for entry in entries])
        worst = np.lexsort((-nodes, merit(1, self._score) * figures[:, 1]))[:MOST_ROWS]  # NaN last
        self._whole = _row(-1, "", record)
        self._rows = [_row(at, str(entries[at]["worker"]), entries[at]) for at in worst.tolist()]

    def digest(self) -> PartitionScores | None:
        """None unless some partition has scores."""
        scored = [row.partition for row in self._rows if self._split in row.scores]
        if not (self._last and scored):
            return None
        epoch, last = self._last
        samples = dict([*self._samples, self._last])
        curves = {
            name: {
                at: [
                    (when, value)
                    for when, figures in samples.items()
                    if at < len(figures) and math.isfinite(value := figures.item(at, column))
                ]
                for at in scored[:MOST_CURVES]
            }
            for column, name in enumerate(("loss", self._score))
        }
        return PartitionScores(
            epoch, self._split, self._score, self._whole, self._rows, len(last), curves
        )

    def _sample(self, record: Record) -> tuple[int, np.ndarray]:
        self._split = "val" if "val" in record else "train"
        each = (entry.get(self._split, {}) for entry in record["partitions"])
        figures = [(scores.get("loss"), scores.get(self._score)) for scores in each]
        return int(record["epoch"]), np.array(figures, float).reshape(-1, 2)


def _row(partition: int, worker: str, holder: dict[str, Any]) -> Row:
    scores = scores_in(holder)
    return Row(partition, worker, scores, {at: int(holder[at].get("total", 0)) for at in scores})
