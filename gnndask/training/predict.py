"""One pass of a trained model over a graph, in this process or on a cluster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.raw import counted
from gnndask.graph.reach import FAR, hops_to_training
from gnndask.graph.shifts import unshifted
from gnndask.graph.store import check_unchanged
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.passes import evaluation_forward
from gnndask.plan.request import GraphFacts, Request
from gnndask.runs.model_file import TrainedModel
from gnndask.runs.predictions import Predictions
from gnndask.runtime.job import Job
from gnndask.runtime.single_pass import predict_partition
from gnndask.training.runners import load_job, open_runner
from gnndask.training.settings import Placement, Settings


def predict(
    model: TrainedModel,
    graph: Graph,
    trained_with: Settings | None,
    placement: Placement,
    client: object | None,
    embeddings: bool,
) -> Predictions:
    """Predict on a graph with the model's features. Give `trained_with` for the training graph."""

    def run(request: Request, hops: np.ndarray, split: int) -> list[dict[str, np.ndarray]]:
        """Run one pass on a runner of its own, and return each worker's outputs."""
        job = Job(model.network, request, split=split, normalize_features=model.normalize_features)
        with open_runner(placement, client) as runner:
            load_job(runner, job, graph, hops, placement)
            return runner.call(predict_partition, lambda *_: (weights,))

    outputs = ("logits", "embeddings") if embeddings else ("logits",)
    far = np.full(graph.nodes, FAR, np.uint8)  # there is no loss to be near to
    plain = Request(GraphFacts.of(graph, 0, far), train=False, evaluate=False, outputs=outputs)
    evaluation_forward(model.network, plain)  # refuses an output before any worker starts
    passes = [(plain, far, 0)]
    if placement.precision != "float32":
        # Where rows are rounded depends on the plan. So the logits get a plan of their own,
        # which on the training graph is the one that gave the run's scores.
        passes = [(replace(plain, outputs=(name,)), far, 0) for name in outputs]
        # That pass scores the graph's own labels, which a loss of the user's may not have used.
        if trained_with and (graph.task, graph.class_names) == (model.task, model.class_names):
            split, alternate = trained_with.split, trained_with.eval_every == 1
            facts = GraphFacts.of(graph, split, hops := hops_to_training(graph, split))
            request = Request(facts, outputs=("logits",), alternate=alternate, drop_training=True)
            passes[0] = request, hops, split

    results: dict[str, np.ndarray] = {}
    rows = np.asarray(graph.input_rows)
    weights = ParameterLayout(model.network.parameters).flatten(model.weights)
    for request, hops, split in passes:
        parts = run(request, hops, split)
        results |= {name: _in_input_order(parts, name, rows) for name in request.outputs}
    ids = np.arange(graph.nodes) if graph.ids is None else np.array(graph.ids)
    check_unchanged(graph)
    _refuse_overflow(results["logits"], ids)
    logits = unshifted(results.pop("logits"), model.target_shifts)
    return Predictions(ids, model.class_names, logits, results.get("embeddings"), model.task)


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


def _refuse_overflow(logits: np.ndarray, ids: np.ndarray) -> None:
    if len(rows := np.flatnonzero(~np.isfinite(logits).all(axis=1))):
        raise InputError(
            f"The model's output is NaN or infinite for node {str(ids[rows[0]])!r} "
            f"({counted(len(rows), 'such node')}). Are the features far larger than in training?"
        )
