"""Adds to the summary of a run on links what its rivals score."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from gnndask.runs.model_file import TrainedModel
from gnndask.runs.report import units
from gnndask.runtime.scores import Scores
from gnndask.training.links.rivals import Rivals
from gnndask.training.predict import Predictor
from gnndask.training.scoring.assessor import Assessor


class LinkAssessor(Assessor):
    """Popularity is known from the start, and common neighbours once the run has finished."""

    def measure(self, predictor: Predictor) -> None:
        if self._job.schedule.eval_every and (found := self._new_rivals().common_neighbours()):
            self._measured = {"common_neighbours": found}

    def completed(
        self, model: TrainedModel, summary: dict[str, Any]
    ) -> tuple[TrainedModel, dict[str, Any]]:
        model = replace(model, feature_ranges=self._feature_ranges)
        if not (self._job.schedule.eval_every and self._trivial):
            return model, summary
        rivals = {"popularity": self._trivial} | self._measured
        split, metric, warning = next(iter(self._trivial)), summary["metric"], None
        name = max(rivals, key=lambda name: rivals[name][split][metric])
        own, bar = summary.get(split, {}).get(metric), rivals[name][split][metric]
        if summary["ending"] in ("epochs", "patience") and own is not None and own <= bar:
            featureless = model.feature_recipe["kind"] == "degrees" and not model.network.tables
            lightgcn = "--model lightgcn, as the nodes have no features; or " * featureless
            warning = (
                f"The model is no better than ranking by {name.replace('_', ' ')}: its {split} "
                f"{metric} is {units.score(own, metric)}, against {units.score(bar, metric)}. "
                f"Try {lightgcn}another --lr, more --epochs or gnndask tune."
            )
        return model, summary | {"rivals": rivals, "trivial": rivals[name], "warning": warning}

    @cached_property
    def _trivial(self) -> dict[str, Scores]:
        return self._new_rivals().popularity()

    def _new_rivals(self) -> Rivals:
        assert self._graph.links
        return Rivals(self._graph.links, self._graph.nodes, self._job.schedule.metric)
