"""Epochs on one worker. Every worker adds up the same totals, so all take the same decisions."""

import math
import time

import numpy as np

from gnndask.backends.dropout import pass_salt
from gnndask.backends.protocol import Array
from gnndask.graph.graph import TRAIN, VAL
from gnndask.nn.optimizers import Adam
from gnndask.plan.parameters import ALIGNMENT
from gnndask.plan.plan import Phase
from gnndask.plan.request import Rewrite
from gnndask.runtime import roc_auc, scores
from gnndask.runtime.exchange import Exchange, all_sum
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Job, Report, State


class Trainer:
    def __init__(self, job: Job, executor: Executor) -> None:
        self.job, self.executor, self.backend = job, executor, executor.backend
        space, layout = executor.space, executor.plan.parameters
        self.weights = space.weights
        self.gradient = space.zeros((layout.trained_size,))
        self._moments = space.zeros((job.optimizer.slots, layout.trained_size))
        self._best = space.zeros((layout.size,))
        self._no_epilogue = self.backend.epilogue([])
        self._gradients, self._running_statistics = (
            [
                (space.array(buffer), layout.view(destination, result.name))
                for result, buffer in executor.plan.results.items()
                if result.kind == kind
            ]
            for kind, destination in (("gradient", self.gradient), ("update", self.weights))
        )
        self._messages = [slice(0, layout.trained_size)]
        if Rewrite.CONTIGUOUS not in job.request.rewrites:
            self._messages = [at for at in layout.spans.values() if at.stop <= layout.trained_size]
        self._shared_for: int | None = None  # the epoch whose weights the shared phase last saw

    def run_round(
        self, state: State, epochs: int, exchange: Exchange
    ) -> tuple[State, list[Report]]:
        """A function of the state alone: how epochs are grouped into rounds changes nothing."""
        backend = self.backend
        reports: list[Report] = []
        arrays = {"weights": self.weights, "moments": self._moments, "best_weights": self._best}
        with backend.active():
            if not np.array_equal(backend.read(self.weights), state.weights):
                self._shared_for = None
            for name, array in arrays.items():
                backend.write(array, getattr(state, name).astype(backend.dtype, copy=False))
            self.executor.run(Phase.CONSTANTS, exchange)
            self.executor.meter.take()
            while len(reports) < epochs and not state.ending:
                state, report = self._epoch(state, exchange)
                reports += [report] if report else []
            hosts = {name: backend.read(array) for name, array in arrays.items()}
        state = state._replace(**hosts)  # type: ignore[arg-type]
        if state.ending == "epochs" and state.best_score is None:
            if not np.isfinite(state.weights).all():
                return state._replace(ending="diverged", epoch=state.epoch - 1), reports[:-1]
            state = state._replace(best_weights=state.weights, best_epoch=state.epoch)
        return state, reports

    def compute_gradient(self, passes: int, exchange: Exchange) -> tuple[np.ndarray, float]:
        """Leaves the whole graph's gradient in `gradient`. Gives own tallies and the total loss."""
        backend, executor = self.backend, self.executor
        backend.begin_pass(pass_salt(self.job.seed, passes))
        if self._shared_for != passes:
            executor.run(Phase.SHARED, exchange)
        self._shared_for = None
        executor.run(Phase.TRAIN, exchange)
        for result, destination in self._gradients:
            backend.map(result, destination, self._no_epilogue, 0)
        tallies = backend.read(executor.tallies)
        loss = tallies[:, TRAIN, scores.LOSS].sum(keepdims=True)
        if exchange.workers > 1:
            for span in self._messages:
                share = backend.read(self.gradient[span])
                with executor.meter.waiting():
                    gradient, total = all_sum(exchange, share, loss)
                backend.write(self.gradient[span], gradient)
            loss = total
        return tallies, float(loss[0])

    def _epoch(self, state: State, exchange: Exchange) -> tuple[State, Report | None]:
        epoch, schedule = state.epoch + 1, self.job.schedule
        started = time.perf_counter()
        train_tallies, loss = self.compute_gradient(state.epoch, exchange)
        if not math.isfinite(loss):
            return state._replace(ending="diverged"), None
        if state.best_score is None:  # with nothing to choose by, keep the last that was sound
            self._keep_as_best()
            state = state._replace(best_epoch=state.epoch)
        self._update(epoch)
        trained = time.perf_counter()

        eval_tallies = roc_aucs = missed = None
        if schedule.evaluates(epoch):
            eval_tallies, totals, roc_aucs = self._evaluate(epoch, exchange)
            if not np.isfinite(totals).all():
                return state._replace(ending="diverged"), None
            state = self._judge(state, epoch, totals, roc_aucs)
            missed = self._missed_probability() if schedule.missed_probability else None
        ending = state.ending or ("epochs" if epoch >= schedule.epochs else None)
        seconds = trained - started, time.perf_counter() - trained
        usage = self.executor.meter.take()
        report = Report(epoch, *seconds, usage, train_tallies, eval_tallies, roc_aucs, missed)
        return state._replace(epoch=epoch, ending=ending), report

    def _update(self, epoch: int) -> None:
        for result, destination in self._running_statistics:
            self.backend.map(result, destination, self._no_epilogue, 0)
        optimizer, schedule = self.job.optimizer, self.job.schedule
        lr = optimizer.lr * schedule.lr_decay ** ((epoch - 1) // schedule.lr_decay_every)
        arrays = self.weights[: len(self.gradient)], self.gradient
        decay = optimizer.weight_decay
        if isinstance(optimizer, Adam):
            beta1, beta2 = optimizer.beta1, optimizer.beta2
            step_size, correction = lr / (1 - beta1**epoch), math.sqrt(1 - beta2**epoch)
            self.backend.adam(
                *arrays,
                self._moments,
                step_size,
                correction,
                beta1,
                beta2,
                optimizer.epsilon,
                decay,
            )
        else:
            self.backend.sgd(*arrays, self._moments[0], lr, optimizer.momentum, decay)

    def _evaluate(
        self, epoch: int, exchange: Exchange
    ) -> tuple[np.ndarray, np.ndarray, list[float] | None]:
        executor = self.executor
        executor.run(Phase.SHARED, exchange)
        self._shared_for = epoch
        executor.run(Phase.EVALUATE, exchange)
        tallies = self.backend.read(executor.tallies)
        with executor.meter.waiting():
            (totals,) = all_sum(exchange, tallies.sum(axis=0))
        if self.job.schedule.metric != "roc-auc" or not np.isfinite(totals).all():
            return tallies, totals, None
        shard = executor.space.territory.shard
        return (
            tallies,
            totals,
            roc_auc.roc_aucs(exchange, executor.output("logits"), shard.labels, shard.splits),
        )

    def _missed_probability(self) -> float:
        shard = self.executor.space.territory.shard
        rows = shard.splits == TRAIN
        return scores.missed_probability(self.executor.output("logits")[rows], shard.labels[rows])

    def _judge(
        self, state: State, epoch: int, totals: np.ndarray, roc_aucs: list[float] | None
    ) -> State:
        schedule = self.job.schedule
        if roc_aucs:
            score = roc_aucs[VAL]
        else:
            score = scores.scores(totals[VAL], f1=True).get(schedule.metric, math.nan)
        if math.isnan(score):
            return state
        if state.best_score is None or score > state.best_score:
            self._keep_as_best()
            return state._replace(best_epoch=epoch, best_score=score)
        if schedule.patience is not None and epoch - state.best_epoch >= schedule.patience:
            return state._replace(ending="patience")
        return state

    def _keep_as_best(self) -> None:
        def as_rows(flat: Array) -> Array:
            return flat.reshape(-1, ALIGNMENT)

        self.backend.map(as_rows(self.weights), as_rows(self._best), self._no_epilogue, 0)
