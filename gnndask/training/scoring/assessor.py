"""Adds to a run's summary and model what its epochs do not measure."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gnndask.graph.drift import FeatureRange, feature_ranges
from gnndask.graph.graph import Graph
from gnndask.nn.metrics import METRICS
from gnndask.runs.model_file import TrainedModel
from gnndask.runtime.job import Job
from gnndask.runtime.scores import Scores
from gnndask.training.predict import Predictor
from gnndask.training.scoring import thresholds, verdict
from gnndask.training.scoring.curves import curves
from gnndask.training.scoring.outputs import outputs_of
from gnndask.training.scoring.scorer import Scorer, scorer_of
from gnndask.training.scoring.threshold_rule import ThresholdRule


class Assessor:
    """Gives a run its trivial scores, warning, feature ranges, threshold and curves."""

    def __init__(self, job: Job, graph: Graph, threshold: str | float | None = None) -> None:
        self._job, self._graph = job, graph
        self._rule = None if threshold is None else ThresholdRule.read(threshold)
        self._thresholds: dict[str, float] = {}
        self._measured: dict[str, Any] = {}

    def measure(self, predictor: Predictor) -> None:
        """Run the best weights once more, if the run is to have a threshold or curves."""
        job, scorer = self._job, self._scorer
        if not job.evaluates:
            if self._rule:
                self._thresholds = thresholds.choose(scorer, np.empty(0), self._rule)
            return
        ranked = self._rule or scorer.is_binary or METRICS[scorer.metric].of_ranking
        uncounted = job.links and scorer.task.exclusive  # a decoder keeps no predictions
        if not (ranked or uncounted):
            return
        outputs = outputs_of(predictor)
        measured: dict[str, Any] = {"curves": curves(scorer, outputs)} if ranked else {}
        if uncounted:
            measured["confusion"] = scorer.score(outputs)["confusion"]
        if self._rule:
            scorer = replace(scorer, thresholds=thresholds.choose(scorer, outputs, self._rule))
            measured |= scorer.score(outputs) | {"trivial": scorer.trivial()}
        self._measured, self._thresholds = measured, dict(scorer.thresholds)

    def completed(
        self, model: TrainedModel, summary: dict[str, Any]
    ) -> tuple[TrainedModel, dict[str, Any]]:
        model = replace(model, thresholds=self._thresholds, feature_ranges=self._feature_ranges)
        scorer = replace(self._scorer, thresholds=self._thresholds)
        if not self._job.evaluates:
            return model, summary | described(scorer)
        added = {"trivial": self._trivial} | described(scorer) | self._measured
        for split in scorer.splits.keys() & summary.keys() & added.keys():
            kept = summary[split].keys() & {"loss", "roc_auc", "pr_auc"}  # no threshold moves them
            added[split] = added[split] | {key: summary[split][key] for key in kept}
        summary = summary | added
        finished = summary["ending"] in ("epochs", "patience")
        warning = verdict.warning(scorer, summary, model.feature_recipe) if finished else None
        return model, summary | {"warning": warning}

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(self._job, self._graph)

    @cached_property
    def _feature_ranges(self) -> tuple[FeatureRange, ...]:
        return feature_ranges(self._graph.for_training)

    @cached_property
    def _trivial(self) -> dict[str, Scores]:
        return self._scorer.trivial()


def described(scorer: Scorer) -> dict[str, Any]:
    """The summary's `positive` and `threshold`, where they apply."""
    found: dict[str, Any] = {"threshold": dict(scorer.thresholds)} if scorer.thresholds else {}
    if not scorer.is_binary:
        return found
    positive = scorer.names[scorer.positive]
    return {"positive": positive} | {key: value[positive] for key, value in found.items()}
