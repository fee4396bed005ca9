"""Makes the best model so far, and `summary.json`, from a training state."""

import json
import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from gnndask.graph.graph import SPLITS, Graph
from gnndask.graph.node_ids import NodeIds
from gnndask.graph.store import is_store, is_url
from gnndask.plan.parameters import ParameterLayout
from gnndask.runs.folder import RUN_VERSION
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.report import units
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record, split_scores
from gnndask.runtime.scores import scores_by_output
from gnndask.version import __version__


def origin(data: Graph | str | Path) -> str | None:
    """What `predict` can load the graph from again, from any working folder."""
    if isinstance(data, Graph):
        return data.location
    path = Path(data).expanduser()
    named = is_url(data) or not (is_store(data) or path.exists() or len(path.parts) > 1)
    return str(data) if named else str(path.resolve())


def as_saved(value: Any) -> Any:
    """The value as JSON gives it back: with lists for tuples, and text for paths."""
    return json.loads(json.dumps(value, default=str))


def best_model(job: Job, graph: Graph, state: State, kind: str | None) -> TrainedModel:
    weights = ParameterLayout(job.network.parameters).named(state.best_weights)
    unread = "unasked" in graph.feature_recipe and not job.network.reads_multigraph
    return TrainedModel(
        job.network,
        weights,
        kind,
        state.best_epoch,
        graph.class_names,
        graph.feature_recipe | ({"unread": True} if unread else {}),
        job.normalize_features,
        graph.task,
        graph.target_shifts,
        nodes=NodeIds.of(graph.for_training) if job.network.tables else None,
        given_names=(graph.feature_recipe["kind"] == "given" and graph.feature_names) or (),
    )


def summarise(
    job: Job,
    graph: Graph,
    state: State,
    history: Sequence[Record],
    settings: dict[str, Any],
    workers: int,
    recoveries: int,
) -> dict[str, Any]:
    return {
        "version": RUN_VERSION,
        "ending": state.ending or "stopped",
        "error": None,
        "epochs": state.epoch,
        "best_epoch": state.best_epoch,
        "metric": job.schedule.metric.replace("-", "_"),
        **_best_scores(job, graph, state, history),
        "recoveries": recoveries,
        "device": job.request.device,
        "workers": workers,
        "task": graph.task,
        **({"labelled": "edges"} if graph.unit == "edge" else {}),
        "classes": list(graph.class_names),
        "graph": {"nodes": graph.nodes, "edges": graph.edges, "fingerprint": graph.fingerprint},
        "settings": as_saved(settings),
        "versions": dict(_versions()),
    }


def describe_weights(summary: dict[str, Any]) -> str:
    """The saved weights' epochs and scores, as part of a sentence."""
    text, metric = f"the weights after epoch {summary['best_epoch']}", summary["metric"]
    if members := summary.get("members"):
        epochs = ", ".join(str(member["best_epoch"]) for member in members)
        text = f"the members' weights after epochs {epochs}"
    scores = [
        f"{split} {metric} {units.score(summary[split][metric], metric)}"
        for split in ("val", "test")
        if metric in summary.get(split, ())
    ]
    return f"{text} ({', '.join(scores)})" if scores else text


def _best_scores(job: Job, graph: Graph, state: State, history: Sequence[Record]) -> Record:
    found: Record = {}
    if len(job.network.members) > 1:
        epochs = state.best_epochs.tolist()
        lines = {line["epoch"]: line["members"] for line in history if line["epoch"] in epochs}
        found["members"] = [
            {"best_epoch": epoch}
            | {
                split: at[split]
                for split in SPLITS
                for at in lines.get(epoch, [])[k : k + 1]
                if split in at
            }
            for k, epoch in enumerate(epochs)
        ]
    if not state.best_tally.size:
        return found
    found |= split_scores(state.best_tally, state.best_roc_aucs, graph.task, job.schedule.metric)
    if graph.task == "links":
        return found
    splits = {name: split for split, name in enumerate(SPLITS) if name in found}
    found["per_class"] = {
        name: [
            {"name": output} | scores
            for output, scores in zip(
                graph.class_names,
                scores_by_output(state.best_tally[split], graph.task),
                strict=True,
            )
        ]
        for name, split in splits.items()
    }
    if len(cells := state.confusion):
        found["confusion"] = {
            name: cells[cells[:, 0] == split, 1:].tolist() for name, split in splits.items()
        }
    return found


@cache
def _versions() -> dict[str, str | None]:
    libraries = {
        name: next((found.version for found in distributions(name=name)), None)
        for name in ("numpy", "scipy", "numba", "distributed")
    }
    return {"gnndask": __version__, "python": platform.python_version(), **libraries}
