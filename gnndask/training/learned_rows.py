"""A trained model's learned rows, on another graph or on a part of one."""

import logging
from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.limits import check_memory
from gnndask.graph.node_ids import UNKNOWN, NodeIds
from gnndask.graph.raw import counted
from gnndask.nn import ops
from gnndask.nn.value import in_order
from gnndask.plan.passes import with_parameters
from gnndask.runs.model_file import TrainedModel

log = logging.getLogger(__name__)


def on_graph(
    model: TrainedModel, graph: Graph, nodes: np.ndarray | None = None, quiet: bool = False
) -> TrainedModel:
    """The model with a learned row for each node of the graph, or for each of these `nodes`.

    The graph has been fitted to the model's recipe. Nodes that training did not see get zeros.
    Unless `quiet`, that is reported, or refused if the model has nothing else to go on.
    """
    if model.nodes is None:
        return model
    new, tables = NodeIds.of(graph), model.network.tables
    found = model.nodes.find(new)
    rows = new.rows_of(None) if nodes is None else np.sort(graph.input_rows[:][nodes])
    weights, unseen = dict(model.weights), np.zeros(graph.nodes, bool)
    for op in tables:
        own = rows[new.places_in(op.node_type)[rows] != UNKNOWN]
        weights[op.name] = rows_at(model, op, found[own])
        unseen[own] = found[own] == UNKNOWN
    if unseen.any() and not quiet:
        _tell_of_unseen(model, graph, np.flatnonzero(unseen), bool((found != UNKNOWN).any()))
    network = with_parameters(model.network, lambda op: replace(op, rows=len(weights[op.name])))
    return replace(model, network=network, weights=weights, nodes=None)


def rows_at(model: TrainedModel, table: ops.Parameter, input_rows: np.ndarray) -> np.ndarray:
    """A table's rows for these nodes of the training graph, and zeros for any that it lacks."""
    assert model.nodes is not None
    places = np.append(model.nodes.places_in(table.node_type), UNKNOWN)[input_rows]
    saved = model.weights[table.name]
    if np.array_equal(places, np.arange(len(saved))):
        return saved
    check_memory(4 * len(places) * table.width, f"Holding {table.name}")
    rows = np.zeros((len(places), table.width), np.float32)
    rows[places != UNKNOWN] = saved[places[places != UNKNOWN]]
    return rows


def _tell_of_unseen(model: TrainedModel, graph: Graph, rows: np.ndarray, any_seen: bool) -> None:
    used = [value.op for value in in_order([model.network.logits])]
    sources = ["features"] * any(isinstance(op, ops.Features) for op in used)
    sources += ["neighbours"] * any(op.through_edges for op in used)
    first = rows[0] if graph.ids is None else graph.ids[int(rows[0])]
    problem = f"Training did not see {counted(len(rows), 'node')} here, such as {str(first)!r}."
    if "features" not in sources and not (sources and any_seen):
        raise InputError(
            f"{problem} The model knows a node only by the rows that it learned, which are found "
            "by type and id. Train on a graph that has these nodes: --init-from keeps the others."
        )
    log.warning(
        "%s Their learned rows are zeros, so the model has only their %s to go on.",
        problem,
        " and ".join(sources),
    )
