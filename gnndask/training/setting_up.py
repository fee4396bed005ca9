"""From a model, the data and the options to a job, with every check that needs no worker."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.nn.models import MODELS
from gnndask.nn.network import Model
from gnndask.options import pick, refuse_unknown
from gnndask.runs import tensorboard
from gnndask.runs.folder import RunFolder
from gnndask.runtime.job import Job
from gnndask.training.jobs import make_job, open_graph
from gnndask.training.links.job import make_link_job
from gnndask.training.recording.outcome import origin
from gnndask.training.recording.resuming import as_first_trained
from gnndask.training.settings import Placement, Settings
from gnndask.training.warm_start.source import centred_like, without_run
from gnndask.training.warm_start.start import read_start

log = logging.getLogger(__name__)


class Setup(NamedTuple):
    """Everything that a run needs, before it has workers."""

    job: Job
    graph: Graph
    hops: np.ndarray
    placement: Placement
    settings: dict[str, Any]  # as `summary.json` has them


def set_up(
    model: Model, data: Graph | str | Path, options: Mapping[str, Any], notes: bool = True
) -> Setup:
    refuse_unknown(options, Settings, Placement)
    options, saved = without_run(options)
    options = with_own_epochs(options)
    settings, placement = Settings.among(options), Placement.among(options)
    start, resumed = settings, None
    if settings.tensorboard:
        tensorboard.check_installed()
    if settings.out:
        folder = RunFolder(settings.out)
        folder.check_free(settings.resume)
        if settings.resume and folder.has_checkpoint():  # which has all the weights
            start, resumed = replace(settings, init_from=None), folder
    if resumed:
        graph, saved = as_first_trained(data, settings.undirected, resumed), None
    else:
        saved, graph = (
            saved or read_start(settings.init_from),
            open_graph(data, settings.undirected),
        )
        graph = centred_like(saved, graph, data, settings, placement)
    for note in graph.notes if notes else ():
        log.info("%s", note)
    if (budget := placement.budget_bytes) is not None:
        log.info("The memory budget is %s bytes for each worker.", f"{budget:,}")
    job, hops = (make_link_job if graph.links else make_job)(model, graph, start, saved)
    if resumed:
        job = replace(job, keeps_statistics=settings.keeps_start)
    return Setup(job, graph, hops, placement, describe_run(model, data, settings, placement))


def with_own_epochs(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with a resumed run's `epochs`, `threshold` and `init_from` unless given."""
    settings = Settings.among(options)
    if settings.resume and settings.out:
        with suppress(InputError, LookupError, TypeError):  # it starts afresh, or is refused later
            saved = RunFolder(settings.out).read_summary()["settings"]
            kept = {name: saved.get(name) for name in ("threshold", "init_from")}
            return {"epochs": saved["epochs"], **kept, **options}
    return dict(options)


def describe_run(
    model: Model, data: Graph | str | Path, settings: Settings, placement: Placement
) -> dict[str, Any]:
    kind = next((name for name, built_in in MODELS.items() if type(model) is built_in), None)
    own = pick(vars(model), type(model)) if kind else {}
    return {"data": origin(data), "model": kind, **own, **asdict(settings), **asdict(placement)}
