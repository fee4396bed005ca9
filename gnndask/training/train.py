"""`gd.train`."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import TrainingError
from gnndask.graph.graph import Graph
from gnndask.nn.network import Model
from gnndask.options import pick, refuse_unknown
from gnndask.runs.folder import RunFolder
from gnndask.runs.signals import signals_held
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.training.jobs import make_job, open_graph
from gnndask.training.outcome import best_model, describe, origin, summarise
from gnndask.training.rounds import rounds
from gnndask.training.run import Run
from gnndask.training.settings import Place, Settings
from gnndask.training.teams import load_job, open_team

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
    refuse_unknown(options, Settings, Place)
    settings, place = Settings(**pick(options, Settings)), Place(**pick(options, Place))
    if settings.out:
        RunFolder(settings.out).check_free()
    data = graph
    graph = open_graph(data, settings.undirected)
    for note in graph.notes:
        log.info("%s", note)
    job, hops = make_job(model, graph, settings)
    described = {"data": origin(data), **describe(model), **asdict(settings), **asdict(place)}
    return run_job(job, graph, hops, place, client, described, on_epoch)


def run_job(
    job: Job,
    graph: Graph,
    hops: np.ndarray,
    place: Place,
    client: object | None,
    settings: dict[str, Any],
    on_epoch: Callable[[Record], None] | None,
) -> Run:
    """Whatever stops the run, its folder is left with the best weights so far."""
    folder = RunFolder(settings["out"]) if settings["out"] else None
    history: list[Record] = []
    with open_team(place, client) as team:
        job = load_job(team, job, graph, hops, place)
        state = State.initial(job)
        if folder:
            folder.create()
        try:
            for reached, records in rounds(team, state):
                with signals_held():
                    if folder:
                        folder.append(records)
                    state = reached
                    history += records
                if on_epoch:
                    for record in records:
                        on_epoch(record)
        finally:
            with signals_held():
                model = best_model(job, graph, state, settings.get("model"))
                summary = summarise(job, graph, state, history, settings, team.workers)
                if folder:
                    folder.finish(model, summary)
                if folder and not state.ending:
                    log.info("Stopped after epoch %d. %s", state.epoch, _kept(folder, state))
    if state.ending == "diverged":
        kept = f" {_kept(folder, state)}" if folder else ""
        raise TrainingError(
            f"The loss turned NaN or infinite in epoch {state.epoch + 1}. Try a lower --lr, or "
            f"smaller features.{kept}"
        )
    return Run(model, summary, history, folder.path if folder else None, graph)


def _kept(folder: RunFolder, state: State) -> str:
    return f"{folder.path} has the weights after epoch {state.best_epoch}."
