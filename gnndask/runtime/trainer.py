"""Epochs on one worker. Every worker adds up the same totals, so all take the same decisions."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gnndask.backends.dropout import pass_salt
from gnndask.graph.graph import TRAIN
from gnndask.plan.plan import Phase
from gnndask.runtime.evaluator import Evaluator
from gnndask.runtime.exchange import Exchange, all_reduce
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import WEIGHT_FIELDS, Job, Report, State
from gnndask.runtime.links.evaluator import LinkEvaluator
from gnndask.runtime.links.labels import LabelEvaluator, LabelLoss
from gnndask.runtime.links.loss import LinkLoss
from gnndask.runtime.readings import EpochSums
from gnndask.runtime.relay import Relay
from gnndask.runtime.scores import LOSS
from gnndask.runtime.updater import Updater

UNSCORED = {
    name: State._field_defaults[name] for name in ("best_tally", "best_roc_aucs", "confusion")
}


class Trainer:
    """Runs epochs: the training passes, the optimiser's step and the evaluation."""

    def __init__(
        self,
        job: Job,
        executor: Executor,
        held_bytes: Callable[[], int] = int,
        validation: Executor | None = None,
        relay: Relay | None = None,
    ) -> None:
        """`held_bytes` gives the memory to report. `validation` evaluates on another graph."""
        self._held_bytes = held_bytes
        self.job, self.executor, self.backend = job, executor, executor.backend
        self.updater = Updater(job.optimizer, executor, job.schedule.passes)
        self._pair_loss: LinkLoss | LabelLoss | None = None
        self.evaluator: Evaluator
        if not job.links:
            self.evaluator = Evaluator(job, validation or executor, relay)
        elif job.request.graph.task == "links":
            self._pair_loss = LinkLoss(job, executor)
            self.evaluator = LinkEvaluator(job, executor, self._pair_loss)
        else:
            self._pair_loss = LabelLoss(job, executor)
            self.evaluator = LabelEvaluator(job, executor, self._pair_loss)
        self._all_members = np.ones(len(job.network.members), bool)
        self._shared_is_fresh = False  # whether evaluation has left what training shares with it
        arrays = self.updater.weights, self.updater.moments, self.evaluator.best_weights
        self._arrays = dict(zip(WEIGHT_FIELDS, arrays, strict=True))

    def write(self, name: str, host: np.ndarray) -> None:
        """Set the array that has this name among a state's `WEIGHT_FIELDS`."""
        if name == "weights":  # workers must agree, and none knows if another's rows have changed
            known = self._shared_is_fresh and not self.executor.plan.parameters.node_sets
            self._shared_is_fresh = known and np.array_equal(self.read(name), host)
        self.backend.write(self._arrays[name], host.astype(self.backend.dtype, copy=False))

    def read(self, name: str) -> np.ndarray:
        return self.backend.read(self._arrays[name])

    def run_round(
        self, state: State, epochs: int, exchange: Exchange
    ) -> tuple[State, list[Report]]:
        """Runs up to so many epochs. How epochs are grouped into rounds changes no result.

        The result depends on the state alone. Two things are kept from earlier rounds, only to save
        work: the constants, and the stages that the last evaluation shares with the next training
        pass, which are used if the weights are still the same.

        A state without weights goes on from those that are here, and gives one without.
        """
        evaluator, carried = self.evaluator, WEIGHT_FIELDS if state.has_weights else ()
        reports: list[Report] = []
        with self.backend.active():
            for name in carried:
                self.write(name, getattr(state, name))
            self.executor.run(Phase.CONSTANTS, exchange)
            evaluator.compute_constants(exchange)
            self.executor.meter.take()
            while len(reports) < epochs and not state.ending:
                state, report = self._epoch(state, exchange)
                reports += [report] if report else []

            if state.ending == "epochs" and np.isnan(state.best_scores).all():
                if self._last_weights_are_sound(state, exchange):
                    state = evaluator.save_best(state, self._all_members)
                else:
                    state = state._replace(ending="diverged", epoch=state.epoch - 1)
                    reports = reports[:-1]
            finished = state.ending in ("epochs", "patience")
            if finished and len(self._all_members) > 1 and self.job.request.evaluate:
                state = evaluator.score_ensemble(state, exchange)
                self._shared_is_fresh = False
            state = evaluator.count_confusion(state, exchange)
            arrays: dict[str, Any] = {name: self.read(name) for name in carried}
        held = self._held_bytes()
        return state._replace(**arrays), [r._replace(memory_bytes=held) for r in reports]

    def compute_gradient(self, steps_done: int, exchange: Exchange) -> tuple[np.ndarray, float]:
        """Compute the whole graph's gradient, summed over the passes, into `updater.gradient`.

        Gives the summed loss, as a mean over passes: by own partition and member, and in all.
        """
        self._run_passes(steps_done, exchange)
        losses = self._losses(self._read())
        (total,) = self.updater.sum_over_workers(exchange, losses.sum(keepdims=True))
        return losses, total.item()

    def _run_passes(self, steps_done: int, exchange: Exchange) -> None:
        executor, passes = self.executor, self.job.schedule.passes
        executor.readings.clear()
        for number in range(passes):
            if number:
                self._move_running_statistics()
            self.backend.begin_pass(pass_salt(self.job.seed, steps_done * passes + number))
            if not self._shared_is_fresh:
                executor.run(Phase.SHARED, exchange)
            self._shared_is_fresh = False
            if self._pair_loss:
                executor.run(Phase.FORWARD, exchange)
                self._pair_loss.run(steps_done, steps_done * passes + number, exchange)
            executor.run(Phase.TRAIN, exchange)
            executor.meter.start()
            self.updater.collect(number)

    def _move_running_statistics(self) -> None:
        if not self.job.keeps_statistics:
            self.updater.move_running_statistics()

    def _read(self) -> EpochSums:
        self.executor.meter.stop()
        return self.executor.readings.read()

    def _losses(self, sums: EpochSums) -> np.ndarray:
        return sums.training[:, : len(self._all_members), TRAIN, LOSS] / self.job.schedule.passes

    def _last_weights_are_sound(self, state: State, exchange: Exchange) -> bool:
        """Whether the last weights give a finite loss. Runs a pass if none was evaluated."""
        weights = self.read("weights")
        if all_reduce(exchange, np.array([not np.isfinite(weights).all()], np.int64))[0].any():
            return False
        if self.job.schedule.evaluates(state.epoch):
            return True
        _, loss = self.compute_gradient(state.epoch * self.job.schedule.steps_per_epoch, exchange)
        self.backend.write(self.updater.weights, weights)  # the running statistics
        return bool(np.isfinite(loss))

    def _step(self, number: int, epoch: int, exchange: Exchange) -> None:
        self._move_running_statistics()
        self.updater.step(number, self.job.schedule.lr_factor(epoch), exchange)

    def _epoch(self, before: State, exchange: Exchange) -> tuple[State, Report | None]:
        job, schedule, epoch = self.job, self.job.schedule, before.epoch + 1
        started, evaluates = time.perf_counter(), schedule.evaluates(epoch)
        unchosen, losses = np.isnan(before.best_scores).all(), None
        first, *later = range(before.epoch * (steps := schedule.steps_per_epoch), epoch * steps)
        if evaluates and exchange.workers == 1 and not (unchosen or later):
            self._run_passes(first, exchange)  # its loss is read with the evaluation's sums
        else:
            losses, loss = self.compute_gradient(first, exchange)
            if not np.isfinite(loss):
                return before._replace(ending="diverged"), None
        if unchosen:  # no validation score yet, so the last finite weights are the best
            before = self.evaluator.save_best(before, self._all_members)._replace(**UNSCORED)
        self._step(first + 1, epoch, exchange)
        for done in later:
            more, loss = self.compute_gradient(done, exchange)
            if not np.isfinite(loss):
                return before._replace(ending="diverged"), None
            losses = more + losses
            self._step(done + 1, epoch, exchange)
        state = before._replace(epoch=epoch, ending="epochs" if epoch >= schedule.epochs else None)

        evaluation, eval_seconds = None, 0.0
        if evaluates:
            trained = self.backend.mark()
            self.evaluator.start_evaluation(exchange)
            self._shared_is_fresh = True
            evaluated, sums = self.executor.meter.stop(), self._read()
            read = time.perf_counter()
            losses = self._losses(sums) if losses is None else losses
            evaluation = self.evaluator.finish_evaluation(sums, exchange)
            if not (np.isfinite(losses).all() and np.isfinite(evaluation.totals).all()):
                return before._replace(ending="diverged"), None
            state = self.evaluator.update_best(state, evaluation)
            eval_seconds = self.backend.seconds(trained, evaluated) + time.perf_counter() - read
        assert losses is not None
        return state, Report(
            epoch,
            job.request.graph.task,
            job.optimizer.lr * schedule.lr_factor(epoch),
            time.perf_counter() - started - eval_seconds,
            eval_seconds,
            self.executor.meter.take(),
            losses,
            job.request.graph.training_nodes,
            evaluation,
        )
