"""Scores that need a value for every node: on a GPU where they can be, and else on the host."""

from functools import partial

import numpy as np

from gnndask.backends.protocol import RANKED_ON_DEVICE, Array, Scorer
from gnndask.graph.graph import NO_SPLIT, SPLITS, TRAIN
from gnndask.nn.metrics import METRICS
from gnndask.nn.tasks import TASKS
from gnndask.nn.value import ALL_NODES
from gnndask.plan.program import Result
from gnndask.runtime import ranking, scores
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Job
from gnndask.runtime.readings import EpochSums

CONFUSION_ROWS = 1 << 14  # counted at a time on the host, so that a round allocates no large array
DENSE_CLASSES = 256  # at most, for a device to count every cell of the confusion matrix


class LogitScores:
    """Rankings and confusion counts. Offloaded logits, or several workers', rank on the host."""

    def __init__(self, job: Job, executor: Executor) -> None:
        self._executor, self._shard = executor, executor.space.local_graph.shard
        self._members, self._classes = len(job.network.members), job.network.classes
        self._missed = job.schedule.missed_probability
        backend, plan = executor.backend, executor.plan
        self._scorer = backend if isinstance(backend, Scorer) else None
        outputs = [plan.results[Result("output", name)] for name in plan.request.outputs]
        self._at_hand = bool(self._scorer) and all(rows.storage != "offloaded" for rows in outputs)
        self._metric, self._ranked = METRICS[job.schedule.metric], job.ranked_classes
        known = self._metric.name in RANKED_ON_DEVICE and plan.request.workers == 1
        self._ranks = self._at_hand and known and plan.request.evaluate
        given = executor, job, self._ranks, self._missed and self._at_hand
        self.start = backend.record(partial(_add_on_device, *given))

    def ranked(self, sums: EpochSums, exchange: Exchange) -> np.ndarray:
        """The ranking metric as [members, splits], with an ensemble's mean prediction last."""
        if self._ranks:
            return ranking.mean_over_classes(sums.ranking)
        executor, shard = self._executor, self._shard
        scored = np.hsplit(executor.output("logits"), self._members)
        scored += [executor.output("pooled")] if self._members > 1 else []
        known = shard.labels if shard.targets is None else shard.targets, shard.splits, self._ranked
        return np.array([ranking.ranked_scores(self._metric, exchange, x, *known) for x in scored])

    def missed_probability(self, sums: EpochSums) -> float | None:
        """This worker's Σ 1 − p(true class) over training nodes, if the job asks for it."""
        if not self._missed:
            return None
        if self._at_hand:
            return float(sums.missed_probability[0])
        rows, logits = self._shard.splits == TRAIN, self._executor.output("logits")
        return scores.missed_probability(logits[rows], self._shard.labels[rows])

    def confusion(self, predicted: Array) -> tuple[np.ndarray, np.ndarray]:
        """The flat cells of [split, label, prediction] that have own nodes, and how many."""
        space, shard, classes = self._executor.space, self._shard, self._classes
        if self._scorer and classes <= DENSE_CLASSES:
            labels, splits = (space.node_array(name, ALL_NODES) for name in ("labels", "splits"))
            dense = self._scorer.confusion(predicted, labels, splits, classes).reshape(-1)
            return np.flatnonzero(dense), dense[dense > 0].astype(np.int64)
        cells, counts = np.empty((2, 0), np.int64)
        for start in range(0, len(shard.splits), CONFUSION_ROWS):
            rows = slice(start, start + CONFUSION_ROWS)
            scored = shard.splits[rows] != NO_SPLIT
            own = shard.splits[rows], shard.labels[rows], space.backend.read(predicted[rows])[:, 0]
            columns = [each[scored].astype(np.int32) for each in own]
            flat = np.ravel_multi_index(columns, (len(SPLITS), classes, classes))
            found, found_counts = np.unique(flat, return_counts=True)
            cells, counts = added_up(np.r_[cells, found], np.r_[counts, found_counts])
        return cells, counts


def added_up(cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell once, with the sum of its counts."""
    cells, positions = np.unique(cells, return_inverse=True)
    return cells, np.bincount(positions, counts).astype(np.int64)


def _add_on_device(executor: Executor, job: Job, ranks: bool, missed: bool) -> None:
    if not (ranks or missed):
        return
    scorer, space, sums = executor.backend, executor.space, executor.readings.on_device
    assert isinstance(scorer, Scorer)
    truth = space.node_array(TASKS[job.request.graph.task].truth, ALL_NODES)
    logits, splits = (
        executor.result(Result("output", "logits")),
        space.node_array("splits", ALL_NODES),
    )
    if missed:
        scorer.add_missed_probability(logits, truth, splits, sums.missed_probability)
    if ranks:
        members, classes = len(job.network.members), job.network.classes
        scored = [logits[:, at * classes : (at + 1) * classes] for at in range(members)]
        scored += [executor.result(Result("output", "pooled"))] if members > 1 else []
        for member, rows in enumerate(scored):
            scorer.add_ranking(
                job.schedule.metric, rows, truth, splits, job.ranked_classes, sums.ranking[member]
            )
