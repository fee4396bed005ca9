"""One trial: its record, and its training, which stops early if it falls behind the best."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from gnndask.errors import InputError, TrainingError
from gnndask.graph.graph import Graph
from gnndask.nn.metrics import METRICS
from gnndask.runs.report.scores import merit
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import split_scores
from gnndask.runtime.runner import Runner
from gnndask.training.runners import load_job
from gnndask.training.settings import Placement
from gnndask.training.train import rounds

RUNGS = (1 / 8, 1 / 4, 1 / 2)  # the shares of its epochs after which a trial may be pruned
MOST_LEADERS = 3


class Outcome(Struct, kw_only=True):
    """How a trial's training went. Every score is of the validation nodes."""

    state: Literal["finished", "pruned", "failed"]
    score: float | None = None  # at its best epoch
    best_epoch: int = 0
    epochs: int = 0  # that it ran
    curve: tuple[float, ...] = ()  # its best score so far, at each rung that it reached
    seconds: float = 0.0
    worker: str | None = None  # where trials run side by side
    error: str | None = None


class Trial(Outcome, kw_only=True):
    """A line of `trials.jsonl`."""

    number: int  # from 1
    settings: dict[str, Any]  # the options of `train` that the search chose
    family: str
    point: dict[str, int | float]


class TrialJob(NamedTuple):
    """All that a trial needs but the graph."""

    job: Job
    hops: np.ndarray
    bars: tuple[float, ...]  # the merit that it needs at each rung to go on; none lets it finish


class Work(NamedTuple):
    """A trial that is ready to start. Its graph has no test labels."""

    number: int
    graph: Graph
    trial: TrialJob


class Cancelled(BaseException):
    """The search no longer wants the trial."""


def ranked(trials: Iterable[Trial], metric: str) -> list[Trial]:
    """The finished trials, the best first. Of equals, the earlier one leads."""
    finished = (trial for trial in trials if trial.state == "finished")
    return sorted(finished, key=lambda trial: (-merit(trial.score or 0, metric), trial.number))


def bars_after(trials: list[Trial], metric: str) -> tuple[float, ...]:
    """At each rung, the lowest merit that one of the leading trials had there.

    A median of all trials would stop every model that starts slowly and ends best. The bars are
    plain numbers, so a trial on a worker needs no study, and its fate depends on no timing.
    """
    leaders = ranked(trials, metric)[: min(MOST_LEADERS, math.ceil(len(trials) / 4))]
    rungs = zip(*(trial.curve for trial in leaders), strict=False)
    return tuple(min(merit(score, metric) for score in scores) for scores in rungs)


def run_trial(
    runner: Runner, graph: Graph, trial: TrialJob, placement: Placement, wanted: Callable[[], bool]
) -> Outcome:
    """Train on the runner. It raises `Cancelled` once `wanted` says no, and no other error."""
    started = time.monotonic()
    try:
        job = load_job(runner, trial.job, graph, trial.hops, placement)
        outcome = _train(runner, job, trial.bars, wanted)
    except Exception as error:
        outcome = failure(error)
    outcome.seconds = time.monotonic() - started
    return outcome


def failure(error: BaseException) -> Outcome:
    kind = "" if isinstance(error, InputError | TrainingError) else f"{type(error).__name__}: "
    return Outcome(state="failed", error=f"{kind}{error}")


def _train(
    runner: Runner, job: Job, bars: tuple[float, ...], wanted: Callable[[], bool]
) -> Outcome:
    planned, metric = job.schedule.epochs, METRICS[job.schedule.metric].key
    state, best, best_epoch = State.initial(job), math.nan, 0
    curve: list[float] = []
    for state, records in rounds(runner, state, None):  # noqa: B020
        for record in filter(lambda record: "val" in record, records):
            epoch, score = record["epoch"], record["val"][metric]
            if not merit(score, metric) <= merit(best, metric):
                best, best_epoch = score, epoch
            curve += [best] * (sum(epoch >= rung * planned for rung in RUNGS) - len(curve))
            behind = 0 < len(curve) <= len(bars) and merit(curve[-1], metric) < bars[len(curve) - 1]
            if behind and epoch < planned:
                return Outcome(
                    state="pruned", score=best, best_epoch=best_epoch, epochs=epoch, curve=(*curve,)
                )
        if not (state.ending or wanted()):
            raise Cancelled
    if state.ending == "diverged":
        error = f"The loss turned NaN or infinite in epoch {state.epoch + 1}."
        return Outcome(state="failed", epochs=state.epoch, error=error)
    task = job.request.graph.task
    scores = split_scores(state.best_tally, state.best_roc_aucs, task, job.schedule.metric)
    return Outcome(
        state="finished",
        score=scores["val"][metric],
        best_epoch=state.best_epoch,
        epochs=state.epoch,
        curve=(*curve, *[best] * (len(RUNGS) - len(curve))),  # patience may end it before a rung
    )
