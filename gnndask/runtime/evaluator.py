"""Evaluates the weights on the whole graph, and keeps each member's best."""

import math
from collections import defaultdict

import numpy as np

from gnndask.graph.graph import SPLITS, VAL
from gnndask.nn.metrics import METRICS
from gnndask.nn.tasks import TASKS
from gnndask.plan.parameters import ALIGNMENT
from gnndask.plan.plan import Phase
from gnndask.plan.program import Result
from gnndask.runtime import scores
from gnndask.runtime.exchange import Exchange, all_gather, all_reduce
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Evaluation, Job, State
from gnndask.runtime.logit_scores import DENSE_CLASSES, LogitScores, added_up
from gnndask.runtime.readings import EpochSums
from gnndask.runtime.relay import Relay
from gnndask.runtime.updater import record_copies


class Evaluator:
    """Scores the weights, and tracks each member's best weights and early stopping."""

    def __init__(self, job: Job, executor: Executor, relay: Relay | None = None) -> None:
        """A `relay` brings the weights, if the executor does not share those that are trained."""
        self._schedule, self._executor, self._backend = job.schedule, executor, executor.backend
        self._task, self._members = job.request.graph.task, len(job.network.members)
        self._classes, self._metric = job.network.classes, METRICS[job.schedule.metric]
        self._relay, self._has_constants = relay, False
        trained = relay.source if relay else executor.space
        layout, self._weights = trained.parameters, trained.weights
        self.best_weights = executor.space.zeros((layout.size,))
        flats = self._weights, self.best_weights
        kept = defaultdict(list)
        for member, span in layout.runs(lambda op: op.member or 0):
            kept[member].append(tuple(flat[span].reshape(-1, ALIGNMENT) for flat in flats))
        self._save_weights = {at: record_copies(self._backend, pairs) for at, pairs in kept.items()}
        self._best_predicted = None
        if executor.plan.request.evaluate and TASKS[self._task].exclusive:
            pooled = self._members * (self._members > 1)
            predicted = executor.result(Result("metrics", member=pooled))
            self._best_predicted = executor.space.zeros(predicted.shape)
            self._save_predicted = record_copies(self._backend, [(predicted, self._best_predicted)])
        self._uncounted = False  # whether the best predictions are newer than the state's confusion
        self._scores = LogitScores(job, executor)

    def compute_constants(self, exchange: Exchange) -> None:
        """Compute what no epoch changes, unless that has been done."""
        if self._relay and not self._has_constants:
            self._relay.run(exchange)
        self._executor.run(Phase.CONSTANTS, exchange)
        self._has_constants = True

    def start_evaluation(self, exchange: Exchange) -> None:
        """Enqueue the evaluation pass, which adds to the executor's readings."""
        if self._relay:
            self._relay.run(exchange)
        self._executor.run(Phase.SHARED, exchange)
        self._executor.run(Phase.EVALUATE, exchange)
        self._executor.meter.start()
        self._scores.start()

    def try_scores(self) -> None:
        """Ask the device for every score that it computes, so that a dry run counts them."""
        self._scores.start()
        if self._best_predicted is not None and self._classes <= DENSE_CLASSES:
            self._scores.confusion(self._best_predicted)

    def finish_evaluation(self, sums: EpochSums, exchange: Exchange) -> Evaluation:
        with self._executor.meter.waiting():
            (totals,) = all_reduce(exchange, sums.evaluation.sum(axis=0))
        ranked = np.full(totals.shape[:2], np.nan)
        if self._metric.of_ranking and np.isfinite(totals).all():
            ranked[:] = self._ranking(sums, exchange)
        return Evaluation(sums.evaluation, totals, ranked, self._scores.missed_probability(sums))

    def update_best(self, state: State, evaluation: Evaluation) -> State:
        """Updates the best weights and early stopping from the evaluation after `state.epoch`."""
        found = np.array([self._score(evaluation, member) for member in range(self._members)])
        if np.isnan(found).any():  # nothing to choose by, so the last weights are the best
            return self._with_scores(state, evaluation) if state.ending else state
        improved = state.patient & ~(found <= state.best_scores)
        state = self.save_best(state, improved)
        state = state._replace(best_scores=np.where(improved, found, state.best_scores))
        if improved[0] and self._members == 1:
            state = self._with_scores(state, evaluation)
        if (patience := self._schedule.patience) is not None:
            state = state._replace(patient=state.epoch - state.best_epochs < patience)
        return state if state.patient.any() else state._replace(ending="patience")

    def save_best(self, state: State, members: np.ndarray) -> State:
        """Copy the present weights of the members in a mask to their best weights."""
        for member, save in self._save_weights.items():
            if members[member]:
                save()
        return state._replace(best_epochs=np.where(members, state.epoch, state.best_epochs))

    def score_ensemble(self, state: State, exchange: Exchange) -> State:
        """Evaluate the members' best weights together."""
        backend, weights = self._backend, self._weights
        present = backend.read(weights)
        backend.write(weights, backend.read(self.best_weights))
        self.compute_constants(exchange)
        self._executor.readings.clear()
        self.start_evaluation(exchange)
        sums = self._executor.readings.read()
        state = self._with_scores(state, self.finish_evaluation(sums, exchange))
        backend.write(weights, present)
        return state

    def count_confusion(self, state: State, exchange: Exchange) -> State:
        """Add the best weights' confusion matrix to the state, if they have changed."""
        if self._best_predicted is None or not self._uncounted:
            return state
        self._uncounted, shape = False, (len(SPLITS), self._classes, self._classes)
        cells, counts = self._scores.confusion(self._best_predicted)
        cells, counts = added_up(*all_gather(exchange, cells, counts))
        return state._replace(confusion=np.column_stack([*np.unravel_index(cells, shape), counts]))

    def _ranking(self, sums: EpochSums, exchange: Exchange) -> np.ndarray:
        return self._scores.ranked(sums, exchange)

    def _with_scores(self, state: State, evaluation: Evaluation) -> State:
        if self._best_predicted is not None:
            self._save_predicted()
            self._uncounted = True
        sums, ranked = evaluation.totals[-1], evaluation.ranked[-1]
        return state._replace(best_tally=sums, best_roc_aucs=ranked)

    def _score(self, evaluation: Evaluation, member: int) -> float:
        sums, ranked = evaluation.totals[member, VAL], evaluation.ranked[member, VAL]
        metric = self._metric
        score = scores.scores(sums, self._task, metric.name, ranked).get(metric.key, math.nan)
        return -score if metric.lower_is_better else score
