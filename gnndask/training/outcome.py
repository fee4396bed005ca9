"""What a state amounts to: the model with the best weights so far, and `summary.json`."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from gnndask.graph.graph import Graph
from gnndask.graph.store import is_store, is_url
from gnndask.nn.models import MODELS, Stack
from gnndask.nn.network import Model
from gnndask.options import pick
from gnndask.plan.parameters import ParameterLayout
from gnndask.runs.folder import RUN_VERSION
from gnndask.runs.model_file import TrainedModel
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.version import __version__


def origin(data: Graph | str | Path) -> str | None:
    """What `predict` can load the graph from again, from any working folder."""
    if isinstance(data, Graph):
        return data.location
    path = Path(data).expanduser()
    named = is_url(data) or not (is_store(data) or path.exists() or len(path.parts) > 1)
    return str(data) if named else str(path.resolve())


def describe(model: Model) -> dict[str, Any]:
    kind = next((name for name, built_in in MODELS.items() if type(model) is built_in), None)
    return {"model": kind, **(pick(vars(model), Stack) if kind else {})}


def best_model(job: Job, graph: Graph, state: State, kind: str | None) -> TrainedModel:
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


def summarise(
    job: Job,
    graph: Graph,
    state: State,
    history: Sequence[Record],
    settings: dict[str, Any],
    workers: int,
    recoveries: int = 0,
) -> dict[str, Any]:
    best = next((record for record in history if record["epoch"] == state.best_epoch), {})
    plain = {Path: str, tuple: list}
    return {
        "version": RUN_VERSION,
        "ending": state.ending or "stopped",
        "epochs": state.epoch,
        "best_epoch": state.best_epoch,
        **{split: best[split] for split in ("train", "val", "test") if split in best},
        "recoveries": recoveries,
        "device": job.request.device,
        "workers": workers,
        "task": graph.task,
        "classes": list(graph.class_names),
        "graph": {"nodes": graph.nodes, "edges": graph.edges, "fingerprint": graph.fingerprint},
        "settings": {
            name: next((to(value) for kind, to in plain.items() if isinstance(value, kind)), value)
            for name, value in settings.items()
        },
        "versions": dict(_versions()),
    }


@cache
def _versions() -> dict[str, str | None]:
    libraries = {
        name: next((found.version for found in distributions(name=name)), None)
        for name in ("numpy", "scipy", "numba", "distributed")
    }
    return {"gnndask": __version__, "python": platform.python_version(), **libraries}
