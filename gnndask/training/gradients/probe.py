"""Backward passes of a trained model, as it is evaluated, on the neighbourhood of a few nodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.neighbourhood import take
from gnndask.graph.node_ids import UNKNOWN, NodeIds, id_types
from gnndask.graph.reach import FAR, LARGEST_SUBSET, subset_sizes
from gnndask.graph.shifts import unshifted
from gnndask.graph.store import check_unchanged
from gnndask.nn.tasks import TASKS
from gnndask.options import no_such
from gnndask.plan.parameters import ParameterLayout
from gnndask.plan.passes import training_only
from gnndask.plan.request import GraphFacts, Request
from gnndask.runs.model_file import TrainedModel
from gnndask.runtime import single_pass
from gnndask.runtime.job import Job
from gnndask.runtime.runner import Runner
from gnndask.training.chosen_nodes import Neighbourhood
from gnndask.training.runners import load_job, open_runner
from gnndask.training.settings import Placement


def find_output(model: TrainedModel, name: Any, flag: str) -> int:
    if str(name) not in model.class_names:
        kind = TASKS[model.task].output
        raise InputError(no_such(flag, kind, str(name), model.class_names))
    return model.class_names.index(str(name))


class Probe:
    """Differentiates some nodes' logits. *Neighbours* are all that reach them, in input order."""

    def __init__(
        self, model: TrainedModel, graph: Graph, nodes: np.ndarray, parameters: Sequence[str] = ()
    ) -> None:
        """`parameters` names those whose gradients are wanted too."""
        whole = graph
        graph, model, nodes, reached, hops = Neighbourhood.of(graph, model, nodes)
        input_rows = take(graph.input_rows, reached)
        order = np.argsort(input_rows)
        rows = input_rows[order]
        self.ids: np.ndarray = rows.astype(np.int64) if graph.ids is None else take(graph.ids, rows)
        self.types, self.hops = id_types(graph, reached[order]), hops[order]
        self._tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for op in model.network.tables:
            places = NodeIds.of(whole).places_in(op.node_type)[rows]
            own = np.flatnonzero(places != UNKNOWN)
            self._tables[op.name] = own, places[own] if graph is whole else np.arange(len(own))
        self._graph, self._neighbours = graph, reached[order]
        self._hops = np.full(graph.nodes, FAR, np.uint8)
        self._hops[reached] = np.minimum(hops, FAR)

        sizes = tuple(n for n in subset_sizes(self._hops) if n <= LARGEST_SUBSET * graph.nodes)
        self._seeded = np.unique(nodes) if sizes else np.arange(graph.nodes)
        self._chosen = np.searchsorted(self._seeded, nodes)
        facts = replace(GraphFacts.of(graph, 0, self._hops), subset_sizes=sizes)
        request = Request(facts, evaluate=False, alternate=False, handed_gradient=True, probe=True)
        network, normalize = training_only(model.network, parameters), model.normalize_features
        self._job = Job(network, request, normalize_features=normalize)
        self._layout = ParameterLayout(network.parameters)
        self._weights = self._layout.flatten(model.weights)
        self._shifts = model.target_shifts

    @contextmanager
    def running(self, placement: Placement, client: object | None) -> Iterator[np.ndarray]:
        """Gives the chosen nodes' logits, as [nodes, members, outputs]."""
        with open_runner(placement, client) as runner:
            self._runner: Runner = runner
            load_job(runner, self._job, self._graph, self._hops, placement)
            cut = self._cut = partial(runner.sharding.cut, self._weights)
            parts = runner.call(single_pass.forward_partition, lambda *own: (cut(*own), 0))
            logits = np.concatenate(parts)[self._chosen]
            if not np.isfinite(logits).all():
                raise InputError(
                    "The model's output is NaN or infinite. Are the features far larger than in "
                    "training?"
                )
            yield unshifted(logits, self._shifts)
        check_unchanged(self._graph)

    def backward(self, node: int, gradient: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """From the gradient of one chosen node's logits, as [members, outputs]: those of the
        neighbours' `inputs`, and of the parameters. A table's has a row for each neighbour."""
        handed = np.zeros((len(self._seeded), *gradient.shape), np.float32)
        handed[self._chosen[node]] = gradient

        def arguments(*nodes: int) -> tuple[Any, ...]:
            return self._cut(*nodes), 0, handed[slice(*np.searchsorted(self._seeded, nodes))]

        parts = self._runner.call(single_pass.backward_partition, arguments)
        features = np.concatenate([part for *_, part in parts if part is not None])
        bounds = self._runner.partitioning.bounds
        flat = self._runner.sharding.join([part for part, *_ in parts], bounds)
        return features[self._neighbours], self._named(flat)

    def weights(self) -> dict[str, np.ndarray]:
        """The parameters, in the shapes of their gradients."""
        return self._named(self._weights)

    def _named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        named = self._layout.named(flat)
        for name in named.keys() & self._tables:
            table, (neighbours, rows) = named[name], self._tables[name]
            named[name] = np.zeros((len(self.ids), table.shape[1]), table.dtype)
            named[name][neighbours] = table[rows]
        return named

    def relations(self, neighbour: int) -> list[str]:
        """The relations by which a neighbour's messages set out on their shortest ways."""
        node, graph = self._neighbours[neighbour], self._graph.multigraph
        assert graph is not None
        edges = graph.outgoing.rows(node, node + 1)
        nearer = self._hops[edges.neighbours] < self._hops[node]
        return [graph.relations[number] for number in np.unique(edges.relations[nearer])]

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' features as the model sees them, and what each row was divided by."""
        order = np.argsort(self._neighbours)
        rows = take(self._graph.features, self._neighbours[order])[np.argsort(order)]
        features = rows.toarray() if issparse(rows) else rows
        sums = np.ones((len(features), 1), np.float32)
        if self._job.normalize_features:
            sums = np.abs(features).sum(axis=1, keepdims=True)
            sums[sums == 0] = 1
        return features / sums, sums
