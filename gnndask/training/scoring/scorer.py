"""Scores of outputs on the host, under the keys of `summary.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from gnndask.graph.graph import SPLITS, TEST, Graph
from gnndask.graph.rows import row_blocks
from gnndask.nn.metrics import METRICS
from gnndask.nn.tasks import TASKS, Task
from gnndask.runs.predictions import decisions
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.job import Job
from gnndask.runtime.ranking import ranked_scores
from gnndask.runtime.scores import Scores, scores, scores_by_output
from gnndask.training.scoring.losses import NODE_LOSSES, Form

UNSEEN = 0.5  # so many nodes stand in for none, whose share would have no logarithm


@dataclass(frozen=True)
class Scorer:
    """The truth of a graph's nodes, and how outputs are scored against it.

    *Outputs* are [nodes, classes]: logits, or a regression's values in the user's units.
    """

    task: Task
    names: Sequence[str]
    truth: np.ndarray  # each node's class, or its row of labels or targets
    splits: Mapping[str, np.ndarray]  # the nodes of each that has any
    metric: str
    positive: int  # of two classes
    form: Form
    loss_weights: tuple[float, ...] | None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    unit: str = "node"  # or "edge", where those have the labels

    @classmethod
    def of(cls, graph: Graph, split: int, *how: Any) -> "Scorer":
        """`how` are the fields from `metric` on. The nodes are those of each of `periods`."""
        truths: list[np.ndarray] = []
        splits: dict[str, np.ndarray] = {}
        for part, names in periods(graph):
            own = part.labelled
            first, codes = sum(map(len, truths)), own.splits[:][:, split]
            truths.append(np.asarray(own.labels if own.targets is None else own.targets))
            nodes = {name: np.flatnonzero(codes == SPLITS.index(name)) for name in names}
            splits |= {name: first + rows for name, rows in nodes.items() if len(rows)}
        truth = np.concatenate(truths) if len(truths) > 1 else truths[0]
        return cls(TASKS[graph.task], graph.class_names, truth, splits, *how, unit=graph.unit)  # type: ignore[misc]

    @property
    def is_binary(self) -> bool:
        return self.task.exclusive and len(self.names) == 2

    @property
    def held_out(self) -> list[str]:
        """The splits that were not trained on or, if there are none, the one that was."""
        return [name for name in self.splits if name != "train"] or ["train"]

    @property
    def ranked_outputs(self) -> Sequence[int]:
        return (self.positive,) if self.is_binary else range(len(self.names))

    @cached_property
    def means(self) -> np.ndarray:
        """The share of each class or label, or each target's mean, among the training nodes."""
        truth = self.truth[self._fitted]
        if self.task.exclusive:
            return np.bincount(truth, minlength=len(self.names)) / len(truth)
        return truth.mean(axis=0, dtype=np.float64)

    def column(self, outputs: np.ndarray, split: str, at: int) -> tuple[np.ndarray, np.ndarray]:
        """A split's probabilities of one class or label, and which of its nodes have it."""
        rows = self.splits[split]
        if not self.task.exclusive:
            logits = outputs[rows, at].astype(np.float64)
            return self.task.outputs(logits), self.truth[rows, at] > 0
        blocks = (outputs[rows[block]] for block in row_blocks((len(rows), len(self.names))))
        parts = [self.task.outputs(block.astype(np.float64))[:, at].copy() for block in blocks]
        return np.concatenate(parts), self.truth[rows] == at

    def score(self, outputs: np.ndarray) -> dict[str, Any]:
        """Each split's scores, with `per_class` and, for classes, `confusion`."""
        found: dict[str, Any] = {}
        per_class, confusion = {}, {}
        for split, rows in self.splits.items():
            sums, predicted = np.zeros(()), []
            for block in row_blocks((len(rows), len(self.names))):
                own = outputs[rows[block]].astype(np.float64)
                decided = self._decided(own)
                sums = sums + self._sums(own, decided, self.truth[rows[block]])
                predicted += [decided] * self.task.exclusive
            found[split] = self._scores(sums, outputs, rows)
            by_output = zip(self.names, scores_by_output(sums, self.task.name), strict=True)
            per_class[split] = [{"name": name} | each for name, each in by_output]
            if predicted:
                confusion[split] = self._cells(self.truth[rows], np.concatenate(predicted))
        return found | {"per_class": per_class} | ({"confusion": confusion} if confusion else {})

    def trivial(self) -> dict[str, Scores]:
        """Each split's scores if every node got the training nodes' majority, or their mean."""
        means = self.means[None]
        decided = means.argmax(axis=1) if self.task.exclusive else means > 0.5
        constant, tied = self._best_constant()[None], np.zeros(len(self.names), np.float32)
        found = {}
        for split, rows in self.splits.items():
            blocks = row_blocks((len(rows), *self.truth.shape[1:]))
            sums = sum(self._sums(constant, decided, self.truth[rows[block]]) for block in blocks)
            outputs = np.broadcast_to(tied, (len(self.truth), len(tied)))
            found[split] = self._scores(np.asarray(sums), outputs, rows)
        return found

    @property
    def _fitted(self) -> np.ndarray:
        """The training nodes or, of a graph that has none, all that are scored."""
        if "train" in self.splits:
            return self.splits["train"]
        return np.unique(np.concatenate(list(self.splits.values())))

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array(self.loss_weights or (1.0,) * len(self.names))

    def _best_constant(self) -> np.ndarray:
        """The outputs with the least weighted cross-entropy, or squared error."""
        if self.task.continuous:
            return self.means
        least, weighted = UNSEEN / len(self._fitted), self._weights * self.means
        if self.task.exclusive:
            return np.log(np.maximum(weighted, least))
        shares = weighted / np.maximum(weighted + 1 - self.means, least)
        return logit(np.clip(shares, least, 1 - least))

    def _decided(self, outputs: np.ndarray) -> np.ndarray:
        if self.task.continuous:
            return outputs
        return decisions(self.task.outputs(outputs), self.task, self.names, self.thresholds)

    def _sums(self, outputs: np.ndarray, decided: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Some nodes' metric sums, laid out as the loss's kernel does."""
        loss = NODE_LOSSES[self.task.name](outputs, truth, self._weights, self.form).sum()
        if self.task.continuous:
            errors, centred = outputs - truth, truth - self.means  # or R² would lose digits
            right = np.zeros(0, bool)
            blocks = [each.sum(axis=0) for each in (abs(errors), errors**2, centred, centred**2)]
        elif self.task.exclusive:
            right, decided = decided == truth, np.broadcast_to(decided, truth.shape)
            counted = truth[right], decided, truth
            blocks = [np.bincount(each, minlength=len(self.names)) for each in counted]
        else:
            has, decided = truth > 0, np.broadcast_to(decided, truth.shape)
            right = (decided == has).all(axis=1)
            blocks = [each.sum(axis=0) for each in (decided & has, decided, has)]
        return np.concatenate([[loss, right.sum(), len(truth)], *blocks])

    def _scores(self, sums: np.ndarray, outputs: np.ndarray, rows: np.ndarray) -> Scores:
        """With thresholds, also F1, and PR-AUC, which judges the model apart from them."""
        found: Scores = {}
        for name in dict.fromkeys([self.metric, *("f1", "pr-auc") * bool(self.thresholds)]):
            ranked, metric = np.nan, METRICS[name]
            if metric.of_ranking:
                known = self.truth[rows], np.zeros(len(rows), np.uint8), self.ranked_outputs
                ranked, *_ = ranked_scores(metric, LocalExchange(), outputs[rows], *known)
            found |= scores(sums, self.task.name, name, ranked)
        return found

    def _cells(self, truth: np.ndarray, predicted: np.ndarray) -> list[list[int]]:
        count = len(self.names)
        cells, nodes = np.unique(truth.astype(np.int64) * count + predicted, return_counts=True)
        return np.column_stack([*divmod(cells, count), nodes]).tolist()


def periods(graph: Graph) -> list[tuple[Graph, Sequence[str]]]:
    """The graphs that the splits are scored on. Under a split by time, only the test sees all."""
    if not graph.earlier:
        return [(graph, SPLITS)]
    return [(graph.for_validation, SPLITS[:TEST]), (graph, SPLITS[TEST:])]


def scorer_of(job: Job, graph: Graph) -> Scorer:
    request, schedule = job.request, job.schedule
    how = schedule.metric, schedule.positive, request.loss_form, request.loss_weights
    return Scorer.of(graph, job.split, *how)
