"""Epochs on one worker. Every worker adds up the same totals, so all take the same decisions."""

import time
from collections.abc import Callable

import numpy as np

from gnndask.backends.dropout import pass_salt
from gnndask.graph.graph import TRAIN
from gnndask.plan.plan import Phase
from gnndask.runtime.evaluator import Evaluator
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Job, Report, State
from gnndask.runtime.readings import EpochSums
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
    ) -> None:
        """`held_bytes` gives the memory to report. `validation` evaluates on another graph."""
        self._held_bytes = held_bytes
        self.job, self.executor, self.backend = job, executor, executor.backend
        self.updater = Updater(job.optimizer, executor, job.schedule.passes)
        self.evaluator = Evaluator(job, validation or executor)
        self._all_members = np.ones(len(job.network.members), bool)
        self._shared_is_fresh = False  # whether evaluation has left what training shares with it

    def run_round(
        self, state: State, epochs: int, exchange: Exchange
    ) -> tuple[State, list[Report]]:
        """Runs up to so many epochs. How epochs are grouped into rounds changes no result.

        The result depends on the state alone. Two things are kept from earlier rounds, only to save
        work: the constants, and the stages that the last evaluation shares with the next training
        pass, which are used if the weights are still the same.
        """
        backend, updater, evaluator = self.backend, self.updater, self.evaluator
        reports: list[Report] = []
        with backend.active():
            self._shared_is_fresh &= np.array_equal(backend.read(updater.weights), state.weights)
            for array, host in (
                (updater.weights, state.weights),
                (updater.moments, state.moments),
                (evaluator.best_weights, state.best_weights),
            ):
                backend.write(array, host.astype(backend.dtype, copy=False))
            self.executor.run(Phase.CONSTANTS, exchange)
            evaluator.compute_constants(exchange)
            self.executor.meter.take()
            while len(reports) < epochs and not state.ending:
                state, report = self._epoch(state, exchange)
                reports += [report] if report else []
            weights, moments = backend.read(updater.weights), backend.read(updater.moments)
            state = state._replace(weights=weights, moments=moments)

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
            best = backend.read(evaluator.best_weights)
        held = self._held_bytes()
        return state._replace(best_weights=best), [r._replace(memory_bytes=held) for r in reports]

    def compute_gradient(self, epochs_done: int, exchange: Exchange) -> tuple[np.ndarray, float]:
        """Compute the whole graph's gradient, summed over the passes, into `updater.gradient`.

        Gives the summed loss, as a mean over passes: by own partition and member, and in all.
        """
        self._run_passes(epochs_done, exchange)
        losses = self._losses(self._read())
        (total,) = self.updater.sum_over_workers(exchange, losses.sum(keepdims=True))
        return losses, total.item()

    def _run_passes(self, epochs_done: int, exchange: Exchange) -> None:
        executor, passes = self.executor, self.job.schedule.passes
        executor.readings.clear()
        for number in range(passes):
            if number:
                self.updater.move_running_statistics()
            self.backend.begin_pass(pass_salt(self.job.seed, epochs_done * passes + number))
            if not self._shared_is_fresh:
                executor.run(Phase.SHARED, exchange)
            self._shared_is_fresh = False
            executor.run(Phase.TRAIN, exchange)
            executor.meter.start()
            self.updater.collect(number)

    def _read(self) -> EpochSums:
        self.executor.meter.stop()
        return self.executor.readings.read()

    def _losses(self, sums: EpochSums) -> np.ndarray:
        return sums.training[:, : len(self._all_members), TRAIN, LOSS] / self.job.schedule.passes

    def _last_weights_are_sound(self, state: State, exchange: Exchange) -> bool:
        """Whether the last weights give a finite loss. Runs a pass if none was evaluated."""
        if not np.isfinite(state.weights).all():
            return False
        if self.job.schedule.evaluates(state.epoch):
            return True
        _, loss = self.compute_gradient(state.epoch, exchange)
        self.backend.write(self.updater.weights, state.weights)  # the running statistics
        return bool(np.isfinite(loss))

    def _epoch(self, before: State, exchange: Exchange) -> tuple[State, Report | None]:
        job, schedule, epoch = self.job, self.job.schedule, before.epoch + 1
        started, evaluates = time.perf_counter(), schedule.evaluates(epoch)
        unchosen, losses = np.isnan(before.best_scores).all(), None
        if evaluates and exchange.workers == 1 and not unchosen:
            self._run_passes(before.epoch, exchange)  # its loss is read with the evaluation's sums
        else:
            losses, loss = self.compute_gradient(before.epoch, exchange)
            if not np.isfinite(loss):
                return before._replace(ending="diverged"), None
        if unchosen:  # no validation score yet, so the last finite weights are the best
            before = self.evaluator.save_best(before, self._all_members)._replace(**UNSCORED)
        self.updater.move_running_statistics()
        self.updater.step(epoch, schedule.lr_factor(epoch))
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
