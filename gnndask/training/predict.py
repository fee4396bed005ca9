"""One pass of a trained model over a graph, in this process or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.neighbourhood import take
from gnndask.graph.node_ids import id_type_names, id_types
from gnndask.graph.reach import FAR, hops_to_training
from gnndask.graph.shifts import unshifted
from gnndask.graph.store import check_free, check_unchanged
from gnndask.graph.texts import Texts
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.passes import evaluation_forward
from gnndask.plan.request import GraphFacts, Request
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.prediction_parts import PartWriter, whole_folder, write_partition
from gnndask.runs.predictions import Predictions, refuse_overflow
from gnndask.runtime.job import Job
from gnndask.runtime.runner import Arguments, Runner
from gnndask.runtime.sharding import Sharding
from gnndask.runtime.single_pass import predict_partition
from gnndask.training.chosen_nodes import Neighbourhood, find_nodes
from gnndask.training.learned_rows import on_graph
from gnndask.training.runners import load_job, open_runner
from gnndask.training.settings import Placement, Settings


@dataclass(frozen=True)
class PredictionParts:
    """A folder of Parquet parts, from `Run.predict_parts`."""

    path: Path
    rows: int

    def to_dask(self) -> Any:
        """The parts as a Dask DataFrame, which reads nothing until it is computed."""
        from gnndask.cluster.frames import read_parts

        return read_parts(self.path)


@dataclass(frozen=True)
class Predictor:
    """A model, and a graph with its features. Give `trained_with` for the training graph."""

    model: TrainedModel
    graph: Graph
    trained_with: Settings | None
    placement: Placement
    client: object | None
    runner: Runner | None = None  # that of the run itself, to use in place of the client

    def gather(self, embeddings: bool, ids: Sequence[Any] | None = None) -> Predictions:
        """Bring outputs to this process: of every node in the input's order, or of these ids."""
        model, graph = self.model, self.graph
        if ids is None:
            results = self._outputs(embeddings, np.asarray(graph.input_rows))
            found = np.arange(graph.nodes) if graph.ids is None else np.array(graph.ids)
            types = id_types(graph, slice(None))
            types = None if types is None else types[np.argsort(graph.input_rows[:])]
        else:
            part, model, chosen, *_ = Neighbourhood.of(graph, model, find_nodes(graph, ids))
            trained_with = self.trained_with if part is graph else None
            around = replace(self, model=model, graph=part, trained_with=trained_with)
            results = {name: rows[chosen] for name, rows in around._outputs(embeddings).items()}
            rows, places = np.unique(np.asarray(part.input_rows)[chosen], return_inverse=True)
            found = (rows.astype(np.int64) if graph.ids is None else take(graph.ids, rows))[places]
            types = id_types(part, chosen)
        refuse_overflow(results["logits"], found)
        logits = unshifted(results.pop("logits"), model.target_shifts)
        meaning = results.get("embeddings"), model.task, model.thresholds
        return Predictions(found, model.class_names, logits, *meaning, types)

    def logits(self) -> np.ndarray:
        """Every node's logits or values, in the node order and with the members side by side."""
        graph, logits = self.graph, self._outputs(embeddings=False)["logits"]
        if not np.isfinite(logits).all():
            ids = np.arange(graph.nodes) if graph.ids is None else np.asarray(graph.ids)
            refuse_overflow(logits, ids[np.asarray(graph.input_rows)])
        return unshifted(logits, self.model.target_shifts)

    def write_parts(self, out: Path, embeddings: Path | None) -> PredictionParts:
        """Have each worker write its own nodes' outputs. A folder appears whole or not at all."""
        model, graph = self.model, self.graph
        check_part_folders(out, embeddings)
        paths = {"logits": out} | ({"embeddings": embeddings} if embeddings else {})
        parts: dict[str, list[Path]] = {name: [] for name in paths}
        ids = np.arange(graph.nodes) if graph.ids is None else np.asarray(graph.ids)
        with ExitStack() as stack:
            folders = {n: stack.enter_context(whole_folder(paths[n], parts[n])) for n in paths}
            meaning = model.class_names, model.task, model.target_shifts, model.thresholds
            writer = PartWriter(folders, *meaning, len(model.network.members), id_type_names(graph))

            def arguments(start: int, stop: int) -> tuple[Any, ...]:
                rows = np.array(graph.input_rows[start:stop])
                types = (
                    np.zeros(len(rows), np.uint8)
                    if graph.types is None
                    else graph.types[start:stop]
                )
                if ids.dtype != object:
                    return writer, rows, np.array(types), ids[rows]
                texts = Texts.of(ids[rows])
                return writer, rows, np.array(types), texts.offsets, texts.utf8

            for results in self._run(embeddings is not None, write_partition, arguments):
                for written in results:
                    if isinstance(written, InputError):
                        raise written
                    for name, files in written.items():
                        parts[name] += files
        return PredictionParts(out.resolve(), graph.nodes)

    def _outputs(self, embeddings: bool, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The outputs by name, with each node's in its place of `rows`, or in the node order."""
        rows = np.arange(self.graph.nodes) if rows is None else rows
        return {
            name: _in_input_order(parts, name, rows)
            for parts in self._run(embeddings, predict_partition, lambda *_: ())
            for name in list(parts[0])
        }

    def _run(
        self, embeddings: bool, function: Callable[..., Any], arguments: Arguments
    ) -> Iterator[list[Any]]:
        """Run each pass on a runner of its own, and give what `function` returns on each worker."""
        model = on_graph(self.model, self.graph, quiet=self.runner is not None)
        weights = ParameterLayout(model.network.parameters).flatten(model.weights)

        def given(sharding: Sharding, *nodes: int) -> tuple[Any, ...]:
            return sharding.cut(weights, *nodes), *arguments(*nodes)

        for request, hops, split in self._passes(embeddings):
            normalize = model.normalize_features
            job = Job(model.network, request, split=split, normalize_features=normalize)
            with self._open_runner() as runner:
                load_job(runner, job, self.graph, hops, self.placement)
                results = runner.call(function, partial(given, runner.sharding))
            del runner  # and its buffers, before the results are put in order
            yield results
        check_unchanged(self.graph)

    def _open_runner(self) -> AbstractContextManager[Runner]:
        return nullcontext(self.runner) if self.runner else open_runner(self.placement, self.client)

    def _passes(self, embeddings: bool) -> list[tuple[Request, np.ndarray, int]]:
        """Each pass's request, with the nodes' hops to a training node and the split."""
        model, graph, trained_with = self.model, self.graph, self.trained_with
        outputs = ("logits", "embeddings") if embeddings else ("logits",)
        far = np.full(graph.nodes, FAR, np.uint8)  # there is no loss to be near to
        plain = Request(GraphFacts.of(graph, 0, far), train=False, evaluate=False, outputs=outputs)
        evaluation_forward(model.network, plain)  # refuses an output before any worker starts
        passes = [(plain, far, 0)]
        if self.placement.precision != "float32":
            # Where rows are rounded depends on the plan. So the logits get a plan of their own,
            # which on the training graph is the one that gave the run's scores.
            passes = [(replace(plain, outputs=(name,)), far, 0) for name in outputs]
            # That pass scores the graph's own labels, which a loss of the user's may not have used.
            same = (graph.task, graph.class_names) == (model.task, model.class_names)
            if trained_with and same and not model.scores_pairs:
                split, alternate = trained_with.split, trained_with.eval_every == 1
                facts = GraphFacts.of(graph, split, hops := hops_to_training(graph, split))
                request = Request(
                    facts, outputs=("logits",), alternate=alternate, drop_training=True
                )
                passes[0] = request, hops, split
        return passes


def check_part_folders(out: Path, embeddings: Path | None) -> None:
    check_free(out)
    if embeddings is not None:
        check_free(embeddings)
        first, second = out.resolve(), embeddings.resolve()
        if first.is_relative_to(second) or second.is_relative_to(first):
            raise InputError(f"{out} and {embeddings} must be two separate folders.")


def _in_input_order(
    parts: Sequence[dict[str, np.ndarray]], name: str, input_rows: np.ndarray
) -> np.ndarray:
    """Join the workers' rows of an output in the input's order, freeing each part on the way."""
    whole = np.empty((len(input_rows), parts[0][name].shape[1]), np.float32)
    start = 0
    for part in parts:
        rows = part.pop(name)
        whole[input_rows[start : start + len(rows)]] = rows
        start += len(rows)
    return whole
