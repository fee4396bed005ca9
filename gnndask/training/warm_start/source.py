"""The model to start from, and the graph with its features centred as that model's were."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.raw import listed
from gnndask.readers.load import by_recipe
from gnndask.runs.model_file import TrainedModel
from gnndask.training.run import Run
from gnndask.training.settings import Placement, Settings
from gnndask.training.warm_start.features import match_features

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
    if model is None or model.normalize_features or settings.normalize_features:
        return graph
    if not (match := match_features(model, graph)).moved:
        return graph
    recipe = graph.feature_recipe | {"shifts": [list(pair) for pair in match.shifts.items()]}
    cause = "It would be rebuilt in memory, beyond --memory-budget."
    if placement.budget_bytes is None or not graph.location:
        try:
            return replace(by_recipe(data, recipe), notes=graph.notes)
        except InputError as error:
            cause = str(error)
    log.warning(
        "This graph centres %s otherwise than %s did, so predictions will change. %s "
        "gd.from_tables(..., recipe=run.feature_recipe) scales the features alike.",
        listed([match.now[at] for at in match.moved]),
        settings.init_from,
        cause,
    )
    return graph
