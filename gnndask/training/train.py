"""`gd.train`."""

import logging
import platform
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import TrainingError
from gnndask.graph.graph import Graph
from gnndask.graph.store import is_store, is_url
from gnndask.nn.models import MODELS, Stack
from gnndask.nn.network import Model
from gnndask.options import pick, refuse_unknown
from gnndask.plan.parameters import ParameterLayout
from gnndask.runs.folder import RUN_VERSION, RunFolder
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.signals import signals_held
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.training.jobs import make_job, open_graph
from gnndask.training.rounds import rounds
from gnndask.training.run import Run
from gnndask.training.settings import Place, Settings
from gnndask.training.teams import load_job, open_team
from gnndask.version import __version__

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
    described = {"data": _origin(data), **_describe(model), **asdict(settings), **asdict(place)}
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
                model = _best_model(job, graph, state, settings.get("model"))
                summary = _summary(job, graph, state, history, settings, team.workers)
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


def _origin(data: Graph | str | Path) -> str | None:
    """What `predict` can load the graph from again, from any working folder."""
    if isinstance(data, Graph):
        return data.location
    path = Path(data).expanduser()
    named = is_url(data) or not (is_store(data) or path.exists() or len(path.parts) > 1)
    return str(data) if named else str(path.resolve())


def _describe(model: Model) -> dict[str, Any]:
    kind = next((name for name, built_in in MODELS.items() if type(model) is built_in), None)
    return {"model": kind, **(pick(vars(model), Stack) if kind else {})}


def _best_model(job: Job, graph: Graph, state: State, kind: str | None) -> TrainedModel:
    weights = ParameterLayout(job.network.parameters).named(state.best_weights)
    return TrainedModel(
        job.network,
        weights,
        kind,
        state.best_epoch,
        graph.class_names,
        graph.feature_recipe,
        job.normalize_features,
    )


def _summary(
    job: Job,
    graph: Graph,
    state: State,
    history: list[Record],
    settings: dict[str, Any],
    workers: int,
) -> dict[str, Any]:
    best = next((record for record in history if record["epoch"] == state.best_epoch), {})
    libraries = {
        name: next((found.version for found in distributions(name=name)), None)
        for name in ("numpy", "scipy", "numba", "distributed")
    }
    plain = {Path: str, tuple: list}
    return {
        "version": RUN_VERSION,
        "ending": state.ending or "stopped",
        "epochs": state.epoch,
        "best_epoch": state.best_epoch,
        **{split: best[split] for split in ("train", "val", "test") if split in best},
        "recoveries": 0,
        "device": job.request.device,
        "workers": workers,
        "graph": {"nodes": graph.nodes, "edges": graph.edges, "fingerprint": graph.fingerprint},
        "settings": {
            name: next((to(value) for kind, to in plain.items() if isinstance(value, kind)), value)
            for name, value in settings.items()
        },
        "versions": {"gnndask": __version__, "python": platform.python_version(), **libraries},
    }
