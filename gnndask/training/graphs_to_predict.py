"""The graph to predict on, with its features made as they were for the model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.drift import note_on_drift, sample
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import listed
from gnndask.graph.relations import ONLY_RELATION
from gnndask.graph.shifts import without_target_shifts
from gnndask.graph.store import is_store
from gnndask.nn.tasks import TASKS
from gnndask.readers.load import fit_to_recipe, load, read_raw
from gnndask.readers.roc import load_roc
from gnndask.readers.tables.roles import TableOptions
from gnndask.runs.files import refusing_damage
from gnndask.runs.model_file import TrainedModel
from gnndask.training.jobs import open_graph
from gnndask.training.settings import Settings

_ADVICE = "Name the graph to predict on: DATA in the command, or run.predict(graph)."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingInfo:
    """What a run's summary says of the graph that it was trained on, and how."""

    origin: str | None  # None for a graph that was only in memory
    fingerprint: str
    by_roc: bool
    precision: str
    settings: Settings

    @classmethod
    def of(cls, summary: dict[str, Any]) -> "TrainingInfo":
        with refusing_damage("The run's summary.json is damaged"):
            given = summary["settings"]
            origin = given["data"] if given["data"] is None else str(given["data"])
            settings = Settings(split=given["split"], eval_every=given["eval_every"])
            fingerprint = summary["graph"]["fingerprint"]
            return cls(origin, fingerprint, "layers" in given, given["precision"], settings)

    def settings_on(self, graph: Graph) -> Settings | None:
        """The training settings if `graph` is the one that was trained on, else None."""
        same = graph.fingerprint == self.fingerprint and self.settings.split < graph.splits.shape[1]
        return self.settings if same else None


def training_graph(model: TrainedModel, trained: TrainingInfo) -> Graph:
    """Reload the graph that a run was trained on, and refuse it if it has changed."""
    origin = trained.origin
    if origin is None:
        raise InputError(f"The run was trained on a graph that was only in memory. {_ADVICE}")
    try:
        if trained.by_roc:  # its classes come from -layers, and not from the labels
            graph = load_roc(origin, classes=len(model.class_names), recipe=model.feature_recipe)
        else:
            graph = load(origin, recipe=model.feature_recipe)
    except InputError as error:
        raise InputError(f"The run's graph can no longer be read: {error} {_ADVICE}") from None
    if graph.fingerprint != trained.fingerprint:
        graph = without_target_shifts(graph)
    if graph.fingerprint != trained.fingerprint:
        raise InputError(
            f"{origin} has changed since the run was trained on it, or this version reads its "
            "labels or splits differently. To predict on it as it is now, name it: DATA in the "
            "command, or run.predict(graph)."
        )
    return _of_model_width(graph, model, origin)


def label_options(
    recipe: dict[str, Any], names: Sequence[str], data: str | Path | None
) -> dict[str, Any]:
    """What finds a model's labels in tables. A recipe names their column only if there is one."""
    tables = data is None or (not is_store(data) and Path(data).expanduser().is_dir())
    roles = recipe.get("node_roles", {}).values() or [recipe.get("roles")]
    several = all(each and "label" not in each for each in roles)
    return {"label": tuple(names)} if tables and several and "links" not in recipe else {}


def split_as_trained(
    read: Callable[..., Graph], recipe: dict[str, Any], task: TaskName, names: Sequence[str]
) -> Graph:
    """Read tables with the run's split by time, if it has one and they allow it.

    `read` takes table options, and `names` are the model's classes, labels or targets.
    """
    if "time" not in recipe:
        return read()
    val_from, test_from = recipe["time"]
    try:
        graph = read(time=_time_columns(recipe), val_from=val_from, test_from=test_from)
    except InputError as error:
        cause = str(error).partition(". ")[0].removesuffix(".")  # its advice is for `prepare`
    else:
        lacking = [name for name in names if name not in graph.class_names]
        if not (lacking and graph.class_names) or TASKS[task].continuous:
            return graph
        cause = f"No node before {val_from} has {listed(lacking)}"
    graph = read()  # which raises any error that the times did not cause
    log.warning("The run's split by time does not apply to this graph. %s.", cause)
    return graph


def _time_columns(recipe: dict[str, Any]) -> list[str]:
    """The `--time` of training, each after the name of its table if that has one."""
    roles = recipe.get("roles", {})
    tables = recipe.get("node_roles", {}) | recipe.get("edge_roles", {})
    found = {f"{name}.": own.get("time") for name, own in tables.items()}
    found |= {"": roles.get("time")}
    if "edge_time" in roles:
        found[f"{ONLY_RELATION.name}."] = roles["edge_time"]
    return [prefix + column for prefix, column in found.items() if column is not None]


def new_graph(model: TrainedModel, data: Graph | str | Path, labelled: bool = False) -> Graph:
    """Another graph. If it is to be `labelled`, tables are read for the model's task."""
    recipe = model.feature_recipe
    if isinstance(data, str | Path):
        origin = str(data)
        if labelled and not is_store(data):
            labels = label_options(recipe, model.class_names, data)

            def read(**options: Any) -> Graph:
                raw = read_raw(origin, TableOptions(**labels, **options), recipe, model.task)
                return build_graph(raw, recipe=recipe)

            graph = split_as_trained(read, recipe, model.task, model.class_names)
        else:
            graph = load(data, recipe=recipe)
    else:
        origin, graph = "The graph", open_graph(data, undirected=False)
        try:
            graph = fit_to_recipe(graph, recipe, origin)
        except InputError as error:
            if recipe["kind"] != "columns":
                raise
            advice = "gd.from_tables(edges, nodes, recipe=run.feature_recipe)"
            raise InputError(f"{error} To make the model's own features, use {advice}.") from None
    for note in graph.notes:
        log.info("%s", note)
    weights = recipe.get("roles", {}).get("weight")
    unweighted = not (graph.weighted or "weight" in graph.feature_recipe.get("roles", {}))
    if weights and unweighted and model.network.uses_edge_weights:
        log.warning("The model learned with the edge weights %r; this graph has none.", weights)
    _warn_of_drift(_of_model_width(graph, model, origin), model)
    return graph


def _warn_of_drift(graph: Graph, model: TrainedModel) -> None:
    if ranges := model.feature_ranges:
        sampled = sample(graph, [each.feature for each in ranges])
        names = model.feature_names or [*map(str, range(graph.features.shape[1]))]
        if note := note_on_drift(ranges, sampled, model.feature_recipe, names):
            log.warning("%s Check the units and the source; if the change is real, retrain.", note)


def _of_model_width(graph: Graph, model: TrainedModel, origin: str) -> Graph:
    """Check the features' real width: a recipe only claims one, and kernels check no bounds."""
    found, wanted = graph.features.shape[1], model.feature_recipe["width"]
    if found != wanted:
        raise InputError(
            f"{origin} has {found:,} features, but the model was trained on {wanted:,}."
        )
    return graph
