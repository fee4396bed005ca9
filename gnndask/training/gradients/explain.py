"""Which neighbours and features move one prediction: gradient times input."""

from collections import defaultdict
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp, softmax

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.nn.tasks import TASKS, Task
from gnndask.runs.model_file import TrainedModel
from gnndask.training.chosen_nodes import find_nodes
from gnndask.training.gradients.probe import Probe, find_output
from gnndask.training.settings import Placement

EXPLANATION_VERSION = 1


def explain(
    model: TrainedModel,
    graph: Graph,
    node: Any,
    output: Any,
    top: int,
    placement: Placement,
    client: object | None,
) -> dict[str, Any]:
    if not (isinstance(top, Integral) and int(top) >= 1):
        raise InputError(f"--top is a whole number, at least 1, not {top!r}.")
    column = None if output is None else find_output(model, output, "--output")
    tables, task = model.network.tables, TASKS[model.task]
    probe = Probe(model, graph, find_nodes(graph, [node]), [op.name for op in tables])
    with probe.running(placement, client) as (logits,):
        logits = logits.astype(np.float64)
        means = task.outputs(logits).mean(axis=0)
        if column is None:
            column = 0 if task.continuous else int(means.argmax())
        by_inputs, by_tables = probe.backward(0, _gradient(logits, column, task))
    effects = by_inputs * probe.inputs()[0]

    names = graph.feature_names or tuple(map(str, range(effects.shape[1])))
    learned: dict[str, Any] = defaultdict(float)  # a table counts as one more feature
    for op in tables:
        learned[op.own_name] += (by_tables[op.name] * probe.weights()[op.name]).sum(axis=1)
    effects, names = np.column_stack([effects, *learned.values()]), (*names, *learned)
    ids, own = probe.ids.tolist(), probe.hops.argmin()
    by_node, by_feature = (effects.sum(axis=axis, dtype=np.float64) for axis in (1, 0))

    def typed(row: Any) -> dict[str, str]:
        return {} if probe.types is None else {"type": probe.types[row]}

    return {
        "version": EXPLANATION_VERSION,
        "node": ids[own],
        **typed(own),
        "task": model.task,
        "output": model.class_names[column],
        "value": float(means[column]),
        "nodes_in_reach": len(ids),
        "neighbours": [
            {
                "id": ids[row],
                **typed(row),
                "hops": int(probe.hops[row]),
                **({"relations": probe.relations(row)} if graph.relations else {}),
                "effect": float(by_node[row]),
                "feature": names[np.abs(effects[row]).argmax()],
            }
            for row in _largest(by_node, top)
        ],
        "features": [
            {"name": names[at], "effect": float(by_feature[at]), "own": float(effects[own, at] + 0)}
            for at in _largest(by_feature, top)
        ],
    }


def _gradient(logits: np.ndarray, column: int, task: Task) -> np.ndarray:
    """The gradient, by each member's logits, of the mean value or mean probability's log-odds.

    A probability would have no gradient left where the model is sure.
    """
    gradient = np.zeros_like(logits)
    if task.continuous:
        gradient[:, column] = 1 / len(logits)
        return gradient
    odds, gradient[:, column] = logits[:, column], 1
    if task.exclusive:
        others = np.arange(logits.shape[1]) != column
        odds = odds - logsumexp(logits[:, others], axis=1)
        gradient[:, others] = -softmax(logits[:, others], axis=1)
    # With p = expit(odds) and q = 1 − p, log(Σp / Σq) has the derivatives pq / Σp + pq / Σq.
    log_p, log_q = log_expit(odds), log_expit(-odds)
    shares = np.exp(log_softmax(log_p) + log_q) + np.exp(log_softmax(log_q) + log_p)
    return gradient * shares[:, None]


def _largest(effects: np.ndarray, top: int) -> np.ndarray:
    order = np.argsort(-np.abs(effects), kind="stable")[:top]
    return order[effects[order] != 0]
