"""Evaluates the weights on the whole graph, and keeps each member's best."""

import math

import numpy as np

from gnndask.graph.graph import NO_SPLIT, SPLITS, TRAIN, VAL
from gnndask.plan.parameters import ALIGNMENT
from gnndask.plan.plan import Phase
from gnndask.plan.program import Result
from gnndask.runtime import roc_auc, scores
from gnndask.runtime.exchange import Exchange, all_join, all_sum
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Evaluation, Job, State

CONFUSION_ROWS = 1 << 14  # counted at a time, so that a round allocates no large array


class Judge:
    def __init__(self, job: Job, executor: Executor) -> None:
        self._schedule, self._executor, self._backend = job.schedule, executor, executor.backend
        self._task, self._members = job.request.graph.task, len(job.network.members)
        self._classes, self._shard = job.network.classes, executor.space.territory.shard
        layout = executor.plan.parameters
        self.best_weights = executor.space.zeros((layout.size,))
        self._stretches = layout.runs(lambda op: op.member or 0)
        self._copy = self._backend.epilogue([])
        self._predicted = self._best_predicted = None
        if job.request.evaluate and self._task == "classes":
            self._predicted = executor.result(Result("tally", member=executor.tallies.shape[1] - 1))
            self._best_predicted = executor.space.zeros(self._predicted.shape)
        self._uncounted = False  # whether the best predictions are newer than the state's confusion

    def evaluate(self, exchange: Exchange) -> Evaluation:
        executor, shard = self._executor, self._shard
        executor.run(Phase.SHARED, exchange)
        executor.run(Phase.EVALUATE, exchange)
        tallies = self._backend.read(executor.tallies)
        with executor.meter.waiting():
            (totals,) = all_sum(exchange, tallies.sum(axis=0))
        roc_aucs, missed = np.full(totals.shape[:2], np.nan), None
        if self._schedule.metric == "roc-auc" and np.isfinite(totals).all():
            scored = np.hsplit(executor.output("logits"), self._members)
            scored += [executor.output("pooled")] if self._members > 1 else []
            truth = shard.labels if shard.targets is None else shard.targets
            roc_aucs[:] = [roc_auc.roc_aucs(exchange, each, truth, shard.splits) for each in scored]
        if self._schedule.missed_probability:
            rows = shard.splits == TRAIN
            missed = scores.missed_probability(executor.output("logits")[rows], shard.labels[rows])
        return Evaluation(tallies, totals, roc_aucs, missed)

    def judge(self, state: State, evaluation: Evaluation) -> State:
        """Of the evaluation after `state.epoch`."""
        found = np.array([self._score(evaluation, member) for member in range(self._members)])
        if np.isnan(found).any():  # nothing to choose by, so the last weights are the best
            return self._with_scores(state, evaluation) if state.ending else state
        improved = state.patient & ~(found <= state.best_scores)
        state = self.keep(state, improved)
        state = state._replace(best_scores=np.where(improved, found, state.best_scores))
        if improved[0] and self._members == 1:
            state = self._with_scores(state, evaluation)
        if (patience := self._schedule.patience) is not None:
            state = state._replace(patient=state.epoch - state.best_epochs < patience)
        return state if state.patient.any() else state._replace(ending="patience")

    def keep(self, state: State, members: np.ndarray) -> State:
        """Take the present weights of some members as their best."""
        for member, span in self._stretches:
            if members[member]:
                arrays = self._executor.space.weights, self.best_weights
                source, best = (array[span].reshape(-1, ALIGNMENT) for array in arrays)
                self._backend.map(source, best, self._copy, 0)
        return state._replace(best_epochs=np.where(members, state.epoch, state.best_epochs))

    def score_committee(self, state: State, exchange: Exchange) -> State:
        """Its members' best weights may never have been evaluated together. Uses up the weights."""
        self._backend.write(self._executor.space.weights, self._backend.read(self.best_weights))
        return self._with_scores(state, self.evaluate(exchange))

    def count_confusion(self, state: State, exchange: Exchange) -> State:
        """Once a round, since it needs a value per node on the host."""
        if self._best_predicted is None or not self._uncounted:
            return state
        self._uncounted, shard = False, self._shard
        shape = len(SPLITS), self._classes, self._classes
        cells, counts = np.empty((2, 0), np.int64)
        for start in range(0, len(shard.splits), CONFUSION_ROWS):
            rows = slice(start, start + CONFUSION_ROWS)
            predicted = self._backend.read(self._best_predicted[rows])[:, 0]
            scored = shard.splits[rows] != NO_SPLIT
            columns = shard.splits[rows], shard.labels[rows], predicted
            found = np.ravel_multi_index([each[scored].astype(np.int32) for each in columns], shape)
            found, found_counts = np.unique(found, return_counts=True)
            cells, counts = _added_up(np.r_[cells, found], np.r_[counts, found_counts])
        cells, counts = _added_up(*all_join(exchange, cells, counts))
        return state._replace(confusion=np.column_stack([*np.unravel_index(cells, shape), counts]))

    def _with_scores(self, state: State, evaluation: Evaluation) -> State:
        if self._predicted is not None:
            self._backend.map(self._predicted, self._best_predicted, self._copy, 0)
            self._uncounted = True
        tally, roc_aucs = evaluation.totals[-1], evaluation.roc_aucs[-1]
        return state._replace(best_tally=tally, best_roc_aucs=roc_aucs)

    def _score(self, evaluation: Evaluation, member: int) -> float:
        tally, area = evaluation.totals[member, VAL], evaluation.roc_aucs[member, VAL]
        name = self._schedule.metric.replace("-", "_")
        score = scores.scores(tally, self._task, name == "f1", area).get(name, math.nan)
        return -score if name in scores.LOWER_IS_BETTER else score


def _added_up(cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells, places = np.unique(cells, return_inverse=True)
    return cells, np.bincount(places, counts).astype(np.int64)
