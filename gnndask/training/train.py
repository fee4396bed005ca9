"""`gd.train`."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gnndask.errors import TrainingError
from gnndask.graph.graph import Graph
from gnndask.nn.network import Model
from gnndask.runs.folder import RunFolder
from gnndask.runs.signals import stoppable
from gnndask.runtime.job import State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Runner
from gnndask.training.balancer import Balancer
from gnndask.training.last_period import awaits_test, with_test_scores
from gnndask.training.recording.recorder import Recorder
from gnndask.training.run import Run
from gnndask.training.runners import load_job, open_runner
from gnndask.training.scoring import verdict
from gnndask.training.setting_up import Setup, set_up

MOST_EPOCHS = 500  # in a round

log = logging.getLogger(__name__)


def train(
    model: Model,
    graph: Graph | str | Path,
    *,
    client: object | None = None,
    on_epoch: Callable[[Record], None] | None = None,
    **options: Any,
) -> Run:
    """Train a model on the whole graph.

    Args:
        graph: a graph, or anything that `gd.load` takes.
        client: a `distributed.Client` to train on. By default, training runs in this process.
        on_epoch: called with each epoch's line of `metrics.jsonl`, in order.
        options: those of `gnndask train` outside its Model group, such as `epochs`, `lr`,
            `weight_decay` and `workers`. Files are written only if `out` is given.
    """
    run = run_job(set_up(model, graph, options), client, on_epoch)
    verdict.warn(run.summary.get("warning"))
    return run


def run_job(
    setup: Setup,
    client: object | None,
    on_epoch: Callable[[Record], None] | None,
    entries: Record | None = None,
) -> Run:
    """Train a job. Whatever stops it, its folder keeps the best weights, ready to resume.

    `entries` are added to its summary.
    """
    job, graph, hops, placement, settings = setup
    folder = RunFolder(settings["out"]) if settings["out"] else None
    with stoppable() as check_signals, ExitStack() as stack:
        if folder:
            stack.callback(folder.close)
        recorder = Recorder(job, graph, settings, folder, entries)
        if not awaits_test(graph, recorder.state) and recorder.ended_before():
            log.info("This run ended after epoch %d. Nothing is left to do.", recorder.state.epoch)
        else:
            runner = stack.enter_context(open_runner(placement, client, recorder.note))
            started = time.monotonic()
            job = load_job(runner, job, graph, hops, placement)
            balancer = None
            if placement.rebalance:
                seconds = time.monotonic() - started
                balancer = Balancer(
                    runner, graph.for_training, job.schedule.epochs, seconds, recorder.note
                )
            check_signals()
            with recorder.recording(job, runner):
                pace = recorder.pause_after, recorder.checkpoint_is_due
                for state, records in rounds(runner, recorder.state, *pace):
                    recorder.record(state, records)
                    if on_epoch:
                        for record in records:
                            on_epoch(record)
                    check_signals()
                    if balancer and not state.ending:
                        balancer.consider(records, may_move=state.has_weights)
                if awaits_test(graph, recorder.state):
                    recorder.scored(with_test_scores(runner, job, graph, placement, recorder.state))
                recorder.assess(placement)
    if recorder.state.ending == "diverged":
        raise TrainingError(
            f"The loss turned NaN or infinite in epoch {recorder.state.epoch + 1}. Try a lower "
            f"--lr, or smaller features.{recorder.kept()}"
        )
    path = folder.path if folder else None
    return Run(recorder.model, recorder.summary, recorder.history.records, path, graph)


def rounds(
    runner: Runner, state: State, pause_after: int | None, needs_weights: Callable[[], bool] = bool
) -> Iterator[tuple[State, list[Record]]]:
    """Yield each round's state and records. A round is one epoch, or many short ones.

    One of them ends with the epoch `pause_after`. That state has its weights, as have the last
    and those of rounds that start while `needs_weights()`.
    """
    epochs = 1
    while not state.ending:
        if pause_after is not None and state.epoch < pause_after:
            epochs = min(epochs, pause_after - state.epoch)
        started = time.perf_counter()
        back_up = state.epoch + epochs == pause_after or needs_weights()
        state, records = runner.run_round(state, epochs, back_up)
        fitting = int(epochs * runner.round_seconds / (time.perf_counter() - started))
        epochs = max(1, min(fitting, MOST_EPOCHS))
        yield state, records
