"""`gd.jacobian`."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.limits import check_memory
from gnndask.nn import ops
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE, Network
from gnndask.nn.value import in_order
from gnndask.options import refuse_unknown
from gnndask.training.chosen_nodes import find_nodes
from gnndask.training.gradients.probe import Probe, find_output
from gnndask.training.parameters import named_by
from gnndask.training.run import Run
from gnndask.training.settings import Placement


@dataclass(frozen=True, eq=False)
class Jacobian:
    """Derivatives of logits. Arrays start with [nodes, outputs], or [nodes, members, outputs]."""

    logits: np.ndarray  # what was differentiated; for a regression, the predicted values
    neighbours: np.ndarray  # the ids of all nodes that can matter, in the input's order
    features: np.ndarray | None  # […, neighbours, features]
    weights: dict[str, np.ndarray]  # […, the parameter's rows or neighbours, its columns]
    types: np.ndarray | None = None  # of the neighbours, where each type has ids of its own


def jacobian(
    run: Run,
    nodes: Any,
    outputs: Any = None,
    *,
    wrt: str | Iterable[str] = "features",
    graph: Graph | str | Path | None = None,
    client: object | None = None,
    **options: Any,
) -> Jacobian:
    """The derivatives of some nodes' logits, by one backward pass for each.

    Args:
        nodes: an id, or several. With a table for each type, write them like "user:7".
        outputs: the name of a class, label or target, or several; by default, all.
        wrt: "features", a pattern of parameters such as "convs.0" or "*", or several of these.
        graph, client, options: as for `Run.predict`.
    """
    if not isinstance(run, Run):
        raise InputError(f"Expected a run from gd.train or gd.load_run, not {run!r}.")
    refuse_unknown(options, Placement)
    run._refuse_pairs("jacobian")
    model, placement, patterns = run._model, Placement(**options), _listed(wrt, "wrt")
    columns = [
        find_output(model, name, "outputs")
        for name in _listed(model.class_names if outputs is None else outputs, "outputs")
    ]
    shapes = _shapes(model.network, [str(each) for each in patterns if each != "features"])
    graph = run._graph_for(graph)
    chosen = find_nodes(graph, _listed(nodes, "nodes"))
    probe = Probe(model, graph, chosen, list(shapes))
    shapes = {name: array.shape for name, array in probe.weights().items() if name in shapes}

    members, classes = len(model.network.members), model.network.classes
    passes = (len(chosen), members, len(columns))
    cells = (len(probe.ids) * ("features" in patterns), graph.features.shape[1])
    check_memory(4 * prod(passes) * sum(map(prod, [cells, *shapes.values()])), "This Jacobian")
    features = np.empty(passes + cells, np.float32)
    weights = {name: np.empty(passes + shape, np.float32) for name, shape in shapes.items()}
    inputs, sums = probe.inputs()
    with probe.running(placement, client) as logits:
        for at in np.ndindex(passes):
            unit = np.zeros((members, classes))
            unit[at[1], columns[at[2]]] = 1
            by_inputs, by_weights = probe.backward(at[0], unit)
            if model.normalize_features:  # inputs = x / Σ|x|
                along = (by_inputs * inputs).sum(axis=1, keepdims=True)
                by_inputs = (by_inputs - np.sign(inputs) * along) / sums
            features[at] = by_inputs[: cells[0]]
            for name, array in weights.items():
                array[at] = by_weights[name]

    kept = np.s_[:, 0] if members == 1 else np.s_[:, :]
    return Jacobian(
        logits[..., columns][kept],
        probe.ids,
        features[kept] if "features" in patterns else None,
        {name: array[kept] for name, array in weights.items()},
        probe.types,
    )


def _listed(given: Any, argument: str) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise InputError(f"{argument} is empty.")
    return items


def _shapes(network: Network, patterns: list[str]) -> dict[str, tuple[int, ...]]:
    """The shapes of the parameters that the patterns name: frozen ones too, but no statistics."""
    norms = (value for value in in_order([network.logits]) if isinstance(value.op, ops.BatchNorm))
    running = {source.op for norm in norms for source in norm.inputs[3:]}
    shapes: dict[str, tuple[int, ...]] = {}
    for pattern in patterns:
        found = {
            op.name: (op.rows, op.width)
            for op in named_by(network, pattern, "wrt")
            if op not in running and op.name not in (TARGET_MEAN, TARGET_SCALE)
        }
        if not found:
            raise InputError(f"wrt names {pattern!r}, which is a statistic and has no gradient.")
        shapes |= found
    return shapes
