"""A run, as of its end or its last checkpoint."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.store import check_unchanged
from gnndask.link_options import Recommending
from gnndask.nn.tasks import TASKS
from gnndask.options import pick, refuse_unknown
from gnndask.runs.folder import RunFolder
from gnndask.runs.link_tables import PairScores, Recommendations
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.predictions import Predictions
from gnndask.runs.pyg import write_pyg
from gnndask.runtime.records import Record
from gnndask.training.gradients.explain import explain
from gnndask.training.graphs_to_predict import TrainingInfo, new_graph, training_graph
from gnndask.training.links.answers import LinkPredictor
from gnndask.training.predict import PredictionParts, Predictor
from gnndask.training.scoring.evaluate import (
    choose_thresholds,
    evaluate,
    fixed_thresholds,
    positive_class,
)
from gnndask.training.scoring.threshold_rule import ThresholdRule
from gnndask.training.scoring.thresholds import check_task
from gnndask.training.settings import Placement

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Run:
    """A trained model with its summary and history, from `gd.train` or `gd.load_run`."""

    _model: TrainedModel = field(repr=False)
    summary: dict[str, Any]  # as in `summary.json`
    _history: list[Record] | InputError = field(repr=False)
    path: Path | None
    _graph: Graph | None = field(default=None, repr=False)

    @property
    def history(self) -> list[Record]:
        """The lines of `metrics.jsonl`. If that is missing or damaged, the rest still works."""
        if isinstance(self._history, InputError):
            raise self._history
        return self._history

    @property
    def feature_recipe(self) -> dict[str, Any]:
        """How the features were made. As `recipe`, it makes another graph's in the same way."""
        return deepcopy(self._model.feature_recipe)

    @property
    def scores_pairs(self) -> bool:
        """Whether the model predicts links or labels on edges, and so needs `pairs`."""
        return self._model.scores_pairs

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Copies of the best weights, by name. A linear map's is [inputs, outputs]."""
        return {name: array.copy() for name, array in self._model.weights.items()}

    def predict(
        self,
        graph: Graph | str | Path | None = None,
        *,
        pairs: Any = None,
        embeddings: bool = False,
        ids: Iterable[Any] | None = None,
        threshold: str | float | None = None,
        client: object | None = None,
        **options: Any,
    ) -> Predictions | PairScores:
        """Each node's class and probabilities, or the scores of pairs, by the best weights.

        Args:
            graph: a graph, or anything that `gd.load` takes; by default, the one trained on.
            pairs: for links or edge labels, a table of sources and targets, or a list of
                such pairs of ids.
            embeddings: keep the last hidden layer too; for links, the rows that are scored.
            ids: only these nodes, in this order. Only their neighbourhood is computed.
            threshold: in place of the model's own, and as in `gd.train`.
            client: a `distributed.Client` to predict on. By default, this process does it.
            options: those of `gnndask train` in its Place group. `precision` is the run's own
                by default.
        """
        if pairs is not None or self.scores_pairs:
            if ids is not None or (threshold is not None and self._model.task == "links"):
                self._refuse_pairs("--threshold" if ids is None else "--ids")
            predictor = self._link_predictor("--pairs", graph, threshold, client, options)
            two = len(self._model.class_names) == 2
            return predictor.score(
                pairs, embeddings, two and positive_class(self._model, self.summary)
            )
        chosen = _id_list(ids)
        return self._predictor(graph, threshold, client, options).gather(embeddings, chosen)

    def evaluate(
        self,
        graph: Graph | str | Path | None = None,
        *,
        split: int | None = None,
        metric: str | None = None,
        ids: Iterable[Any] | None = None,
        threshold: str | float | None = None,
        client: object | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The best weights' scores on a graph with labels, as in `gnndask evaluate --json`.

        Args:
            split: which of several stored splits; by default, the run's.
            metric: a score to give in place of the run's `metric`.
            ids: score only these nodes, as `all`.
            graph, threshold, client, options: as for `predict`.
        """
        if self._model.task == "links":
            raise InputError(
                "evaluate needs labels on nodes or edges, and this run's task is links. Its "
                "summary.json has its scores, and predict --pairs scores other pairs."
            )
        if ids is not None:
            self._refuse_pairs("--ids")
        chosen = _id_list(ids)
        predictor = self._predictor(graph, threshold, client, options, labelled=True)
        return evaluate(predictor, self.summary, split, metric, chosen)

    def recommend(
        self,
        graph: Graph | str | Path | None = None,
        *,
        sources: Any = None,
        client: object | None = None,
        **options: Any,
    ) -> Recommendations:
        """Each source's best targets, apart from itself and those that it is linked to.

        Args:
            sources: a table or a list of their ids; by default, all.
            options: `top` and `known`, as in `gnndask recommend`, and those of `predict`.
            graph, client: as for `predict`.
        """
        refuse_unknown(options, Recommending, Placement)
        how, place = Recommending.among(options), pick(options, Placement)
        return self._link_predictor("recommend", graph, None, client, place).recommend(sources, how)

    def predict_parts(
        self,
        out: str | Path,
        graph: Graph | str | Path | None = None,
        *,
        embeddings: str | Path | None = None,
        threshold: str | float | None = None,
        client: object | None = None,
        **options: Any,
    ) -> PredictionParts:
        """Have the workers write their predictions as Parquet, so that no process holds them all.

        Args:
            out: a new folder that the workers share. The result's `to_dask()` reads it.
            embeddings: another such folder, for the last hidden layer.
            graph, threshold, client, options: as for `predict`.
        """
        self._refuse_pairs("--parts")
        hidden = None if embeddings is None else Path(os.path.expanduser(embeddings))  # noqa: PTH111
        predictor = self._predictor(graph, threshold, client, options)
        return predictor.write_parts(Path(os.path.expanduser(out)), hidden)  # noqa: PTH111

    def explain(
        self,
        node: Any,
        output: Any = None,
        *,
        top: int = 10,
        graph: Graph | str | Path | None = None,
        client: object | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The neighbours and features that most move a prediction, as in `gnndask explain --json`.

        Args:
            node: its id; with a table for each type, like "user:7".
            output: the name of a class, label or target; by default the likeliest, or the first
                target.
            top: how many neighbours, and how many features.
            graph, client, options: as for `predict`.
        """
        self._refuse_pairs("explain")
        refuse_unknown(options, Placement)
        placement = Placement(**options)
        return explain(self._model, self._graph_for(graph), node, output, top, placement, client)

    def save(self, path: str | Path) -> None:
        """Write a new run folder for `gd.load_run` and the commands. It has no checkpoint."""
        folder = RunFolder(Path(os.path.expanduser(path)))  # noqa: PTH111  # it cannot raise
        history = self.history
        folder.check_free()
        with closing(folder):
            folder.claim()
            folder.truncate(0)
            folder.append(history)
            folder.save_result(self._model, self.summary)

    def export_pyg(self, path: str | Path) -> None:
        """Write the best weights as safetensors, named for PyG's model of the same name."""
        self._refuse_pairs("export")
        write_pyg(self._model, Path(path))

    def _predictor(
        self,
        given: Graph | str | Path | None,
        threshold: str | float | None,
        client: object | None,
        options: dict[str, Any],
        labelled: bool = False,
    ) -> Predictor:
        refuse_unknown(options, Placement)
        trained, model = TrainingInfo.of(self.summary), self._model
        options.setdefault("precision", trained.precision)
        placement = Placement(**options)
        if threshold is None and not model.thresholds:  # a run chooses its own as it finishes
            threshold = self.summary["settings"].get("threshold")
        if rule := None if threshold is None else ThresholdRule.read(threshold):
            check_task(TASKS[model.task], len(model.class_names))
        graph = self._graph_for(given, labelled)
        if model.scores_pairs and 2 * graph.edges < self.summary["graph"]["edges"]:
            log.warning(
                "This graph has under half the edges of the one that was trained on, which changes "
                "every node's row. Give the earlier edges with the new ones."
            )
        kind = LinkPredictor if model.scores_pairs else Predictor
        predictor = kind(model, graph, trained.settings_on(graph), placement, client)
        if not rule:
            return predictor
        chosen = fixed_thresholds(model, self.summary, rule)
        chosen = chosen or choose_thresholds(self._as_trained(predictor, rule), self.summary, rule)
        return replace(predictor, model=replace(model, thresholds=chosen))

    def _link_predictor(self, what: str, *given: Any) -> LinkPredictor:
        if not self.scores_pairs:
            task = self._model.task
            raise InputError(f"{what} is for the task links, and this run's task is {task}.")
        return cast("LinkPredictor", self._predictor(*given))

    def _refuse_pairs(self, what: str) -> None:
        if self.scores_pairs:
            own = "task is links" if self._model.task == "links" else "labels are on edges"
            raise InputError(f"{what} is for predictions on nodes, and this run's {own}.")

    def _as_trained(self, predictor: Predictor, rule: ThresholdRule) -> Predictor:
        """The predictor on the training graph, whose validation nodes choose a threshold."""
        if predictor.trained_with:
            return predictor
        try:
            graph = self._graph_for(None)
        except InputError:
            raise InputError(
                f"--threshold {rule} is chosen on the graph that the run was trained on, which is "
                "gone or has changed. Give --threshold as a number."
            ) from None
        settings = TrainingInfo.of(self.summary).settings_on(graph)
        return replace(predictor, graph=graph, trained_with=settings)

    def _graph_for(self, given: Graph | str | Path | None, labelled: bool = False) -> Graph:
        if given is not None:
            return new_graph(self._model, given, labelled)
        if self._graph:
            check_unchanged(self._graph)
        return self._graph or training_graph(self._model, TrainingInfo.of(self.summary))


def _id_list(ids: Iterable[Any] | None) -> list[Any] | None:
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable | None):
        raise InputError(f"ids is a list of ids, not {ids!r:.60}.")
    if (chosen := None if ids is None else list(ids)) == []:
        raise InputError("There are no ids to predict for.")
    return chosen


def load_run(path: str | Path) -> Run:
    """Open the folder of a run."""
    folder = RunFolder(Path(os.path.expanduser(path)))  # noqa: PTH111  # it cannot raise
    summary = folder.read_summary()
    history: list[Record] | InputError
    try:
        history = folder.read_history(summary)
    except InputError as error:
        history = error
    return Run(folder.read_model(), summary, history, folder.path)
