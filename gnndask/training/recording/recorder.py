"""Keeps a run's state, history, events, folder and monitors in step with each other."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from gnndask.errors import InputError, TrainingError
from gnndask.graph.graph import Graph
from gnndask.graph.raw import counted
from gnndask.graph.store import check_unchanged
from gnndask.runs.files import unguarded
from gnndask.runs.folder import Event, RunFolder
from gnndask.runs.history import History
from gnndask.runs.report.digest import INTERRUPTED
from gnndask.runs.signals import signals_deferred
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Runner
from gnndask.runtime.single_pass import score_best
from gnndask.training.graphs_to_predict import TrainingInfo
from gnndask.training.links.answers import LinkPredictor
from gnndask.training.links.assessor import LinkAssessor
from gnndask.training.predict import Predictor
from gnndask.training.recording.monitors import Monitors
from gnndask.training.recording.outcome import best_model, describe_weights, summarise
from gnndask.training.recording.resuming import (
    continued,
    epoch_before_extra_evaluation,
    first_checkpoint,
    with_weights,
)
from gnndask.training.report import refresh_report
from gnndask.training.scoring.assessor import Assessor
from gnndask.training.settings import Placement

log = logging.getLogger(__name__)


class Recorder:
    """Records a run. It writes nothing until `recording`, so a failed start changes no file."""

    def __init__(
        self,
        job: Job,
        graph: Graph,
        settings: dict[str, Any],
        folder: RunFolder | None,
        entries: Record | None = None,
    ) -> None:
        """`entries` are added to the summary."""
        self._entries = entries or {}
        self._job, self._graph, self._settings, self._folder = job, graph, settings, folder
        self._checkpoint = first_checkpoint(job, graph, settings)
        self.pause_after = epoch_before_extra_evaluation(job.schedule)
        assessor = LinkAssessor if graph.task == "links" else Assessor
        self.history, self._assessor = History(), assessor(job, graph, settings.get("threshold"))
        self._events: list[Event] = []  # those before `recording`
        self._monitors: Monitors | None = None
        self._resumed = self._scoring = False
        self._error: str | None = None  # that ended the run
        if folder and settings["resume"] and folder.has_checkpoint():
            folder.claim(resume=True)
            saved = folder.read_checkpoint(weights=False)
            self._checkpoint = continued(saved, self._checkpoint, job.schedule.epochs, folder.path)
            self.history.extend(folder.read_metrics(self.state.epoch))
            self._resumed = True
        self._epoch = self.state.epoch  # the last that was recorded

    @property
    def state(self) -> State:
        """The last state that came with its weights."""
        return self._checkpoint.state

    def ended_before(self) -> bool:
        """Whether the run to resume has already ended, and has its model and summary written."""
        if self._folder and self._resumed and self.state.ending:
            with suppress(InputError):
                self.model, self.summary = self._folder.read_model(), self._folder.read_summary()
                saved = self.summary.get("ending"), self.summary.get("epochs")
                if saved == (self.state.ending, self.state.epoch) and self._has_threshold():
                    if (whole := self.summary | self._entries) != self.summary:
                        self.summary = whole
                        self._folder.save_result(self.model, whole)
                    refresh_report(self._folder.path)
                    return True
        return False

    @contextmanager
    def recording(self, job: Job, runner: Runner) -> Iterator[None]:
        """Record during the block. However it ends, the folder is left with the last state."""
        self._job, self._runner, folder = job, runner, self._folder
        self._checkpoint = with_weights(self._checkpoint, job, folder if self._resumed else None)
        with ExitStack() as stack:
            with signals_deferred():
                self._update_summary("running")
                earlier, self._saved_at = self._begin(folder) if folder else [], time.monotonic()
                self._monitors = monitors = stack.enter_context(
                    Monitors(
                        runner.client,
                        folder.path if folder else None,
                        self.summary,
                        list(self.history.records),
                        earlier,
                        folder.guard if folder else unguarded,
                    )
                )
                monitors.saved(self.summary)
                stack.push(lambda _, error, __: self._end(error))
                for event in self._events:
                    self._publish(event)
                where = f"{counted(runner.workers, 'worker')} ({job.request.device})"
                if self._resumed:
                    log.info("Resuming after epoch %d.", self.state.epoch)
                    self.note("resumed", f"Resumed after epoch {self.state.epoch} on {where}.")
                else:
                    self.note("started", f"Started on {where}.")
            yield

    def note(self, kind: str, message: str) -> None:
        if self._scoring:
            if kind in ("worker-lost", "waiting"):  # a run that has stopped waits for no worker
                raise TrainingError(message)
            return
        if kind == "worker-lost":  # a store that is cut short ends the workers that read it
            check_unchanged(self._graph)
        event = {"time": time.time(), "epoch": self._epoch, "kind": kind, "message": message}
        with signals_deferred():
            if kind == "recovered":
                self._checkpoint = self._checkpoint._replace(
                    recoveries=self._checkpoint.recoveries + 1
                )
            if self._monitors is None:
                self._events.append(event)
                return
            self._publish(event)
            if kind in ("recovered", "waiting"):  # what took a worker may take the client next
                self._save("running")

    def record(self, state: State, records: list[Record]) -> None:
        assert self._monitors is not None
        check_unchanged(self._graph)  # or this round may have read other data
        with signals_deferred():
            if self._folder:
                self._folder.append(records)
            self._epoch = state.epoch
            if state.has_weights:
                before_last = self.state if self.state.epoch == self.pause_after else None
                self._checkpoint = self._checkpoint._replace(state=state, before_last=before_last)
            self.history.extend(records)
            self._monitors.epochs(records)
            if self.checkpoint_is_due() and state.has_weights and not state.ending:
                self._save("running")

    def scored(self, state: State) -> None:
        """Take the last state again, with more scores."""
        check_unchanged(self._graph)
        self._checkpoint = self._checkpoint._replace(state=state)

    def checkpoint_is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._settings["checkpoint_every"]

    def assess(self, placement: Placement) -> None:
        """Give a finished run its threshold and curves. The workers may then hold another job."""
        if self.state.ending not in ("epochs", "patience"):
            return
        self._update_summary("running")
        graph, trained_with = self._graph, TrainingInfo.of(self.summary).settings
        predictor = LinkPredictor if graph.links else Predictor
        try:
            self._assessor.measure(
                predictor(self.model, graph, trained_with, placement, None, self._runner)
            )
        except (InputError, TrainingError) as failure:
            if self._settings.get("threshold"):
                raise
            log.warning("The report will lack its precision-recall curves. %s", failure)

    def kept(self) -> str:
        """A sentence on the saved weights, with a leading space; empty without a folder."""
        if not self._folder:
            return ""
        return f" {self._folder.path} has {describe_weights(self.summary)}."

    def _has_threshold(self) -> bool:
        """Whether the saved model has the threshold that is asked for now, if any is."""
        wanted, saved = self._settings.get("threshold"), self.summary.get("settings", {})
        done = bool(self.model.thresholds) and saved.get("threshold") == wanted
        return done or not wanted or self.state.ending == "diverged"

    def _begin(self, folder: RunFolder) -> list[Event]:
        """Lock the folder, cut it back to the checkpoint, and return the earlier events."""
        folder.claim(self._settings["resume"])
        if folder.has_checkpoint() and not self._resumed:
            raise InputError(f"Another run has written to {folder.path} since this one started.")
        # First, so that no file ever counts on lines that have been cut off.
        folder.save(self._checkpoint, self.model, self.summary)
        folder.truncate(self.state.epoch)
        return folder.read_events()

    def _end(self, error: BaseException | None) -> None:
        epoch, ending = self.state.epoch, self.state.ending
        if ending == "diverged":
            event = "stopped", f"The loss turned NaN or infinite in epoch {epoch + 1}."
        elif ending:
            event = "finished", f"Finished after epoch {epoch}."
        else:
            self._error = _message_of(error)
            event = "stopped", f"Stopped after epoch {epoch}. {self._error or INTERRUPTED}"
        with ExitStack() as last:
            with signals_deferred():
                try:
                    with suppress(TrainingError):  # a disk's last space is for the checkpoint
                        self.note(*event)
                    self._save("stopped")
                except TrainingError as failure:
                    if error is None:
                        raise
                    if str(failure) != str(error):
                        log.warning("%s", failure)
                    log.info("--resume goes on from the last checkpoint that was written.")
                    return
                if self._folder and not ending:
                    last.callback(self._say_how_to_resume, self._folder)
            unscored = "members" in self.summary and "per_class" not in self.summary
            able = self._job.request.evaluate and not isinstance(error, TrainingError | InputError)
            if self._folder and epoch and unscored and able:
                self._score_ensemble(error)

    def _score_ensemble(self, error: BaseException | None) -> None:
        """Evaluate the members' best weights together, as a run that finishes does by itself.

        All else is saved by now, so a second signal or a failure loses only these scores.
        """
        log.info("Scoring the members' best weights together. Ctrl-C skips it.")
        self._scoring, runner, state = True, self._runner, self.state
        try:
            if error:  # it may have left a pass half done, whose frames hold the worker's memory
                traceback.clear_frames(error.__traceback__)
                runner.recut(runner.partitioning)
            scored = score_best(runner, state)
            with signals_deferred():
                self._save("stopped", scored)
        except Exception as failure:
            log.warning("Only each member's own scores are saved. %s", _message_of(failure))

    def _say_how_to_resume(self, folder: RunFolder) -> None:
        log.info("Stopped after epoch %d.%s", self.state.epoch, self.kept())
        log.info("To go on, run it again with --out %s --resume", folder.path)

    def _publish(self, event: Event) -> None:
        assert self._monitors is not None
        self._monitors.event(event)
        if self._folder:
            self._folder.note(event)

    def _save(self, unless_ended: str, scored: State | None = None) -> None:
        assert self._monitors is not None
        self._update_summary(unless_ended, scored)
        if self._folder:
            self._folder.save(self._checkpoint, self.model, self.summary)
        self._monitors.saved(self.summary)
        self._saved_at = time.monotonic()

    def _update_summary(self, unless_ended: str, scored: State | None = None) -> None:
        job, graph, state, settings = self._job, self._graph, self.state, self._settings
        if len(state.best_epochs) > 1 and state.ending in (None, "diverged"):
            # Any scores in an ensemble's state are those of an earlier, shorter run.
            state = scored or state._replace(best_tally=state.best_tally[:0])
        workers, recoveries = self._runner.workers, self._checkpoint.recoveries
        model = best_model(job, graph, state, settings.get("model"))
        summary = summarise(job, graph, state, self.history.records, settings, workers, recoveries)
        summary |= {"ending": state.ending or unless_ended, "error": self._error, **self._entries}
        self.model, self.summary = self._assessor.completed(model, summary)


def _message_of(error: BaseException | None) -> str | None:
    """An error's message for the summary; None for a signal, which is no error."""
    if isinstance(error, TrainingError | InputError):
        return str(error)
    return f"{type(error).__name__}: {error}" if isinstance(error, Exception) else None
