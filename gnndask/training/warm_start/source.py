"""The model to start from, and the graph with its features centred as that model's were."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.raw import listed
from gnndask.graph.recipe import Recipe
from gnndask.readers.load import by_recipe
from gnndask.runs.model_file import TrainedModel
from gnndask.training.run import Run
from gnndask.training.settings import Placement, Settings
from gnndask.training.warm_start.features import FeatureMatch, match_edge_features, match_features

IN_MEMORY = Path("RUN")  # stands for a run that has no folder, in messages and the summary

log = logging.getLogger(__name__)


def without_run(options: Mapping[str, Any]) -> tuple[dict[str, Any], TrainedModel | None]:
    """The options with a path in place of any `Run` as `init_from`, and that run's model."""
    if isinstance(run := options.get("init_from"), Run):
        return {**options, "init_from": run.path or IN_MEMORY}, run._model
    return dict(options), None


def centred_like(
    model: TrainedModel | None,
    graph: Graph,
    data: Graph | str | Path,
    settings: Settings,
    placement: Placement,
) -> Graph:
    """The graph with each feature's zero where the model had it. `data` is what it was opened from.

    A weight can take up a feature's scale. No bias can take up its offset, since a sum over
    neighbours multiplies that by the degree. So the offset stays in the recipe, as a shift.
    """
    if model is None:
        return graph
    nodes, edges = match_features(model, graph), match_edge_features(model, graph)
    recipe, moved = dict(graph.feature_recipe), [edges.now[at] for at in edges.moved]
    if moved:
        recipe["edge_features"] = _with_shifts(recipe["edge_features"], edges)
    if nodes.moved and not (model.normalize_features or settings.normalize_features):
        recipe, moved = _with_shifts(recipe, nodes), [nodes.now[at] for at in nodes.moved] + moved
    if not moved:
        return graph
    cause = "It would be rebuilt in memory, beyond --memory-budget."
    if placement.budget_bytes is None or not graph.location:
        try:
            return replace(by_recipe(data, recipe), notes=graph.notes)
        except InputError as error:
            cause = str(error)
    log.warning(
        "This graph centres %s otherwise than %s did, so predictions will change. %s "
        "gd.from_tables(..., recipe=run.feature_recipe) scales the features alike.",
        listed(moved),
        settings.init_from,
        cause,
    )
    return graph


def _with_shifts(recipe: Recipe, match: FeatureMatch) -> Recipe:
    others = {key: value for key, value in recipe.items() if key != "shifts"}
    return others | ({"shifts": [*map(list, match.shifts.items())]} if match.shifts else {})
