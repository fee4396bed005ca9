"""A model's outputs, for the nodes that a `Scorer` of the same graph has."""

from dataclasses import replace

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp

from gnndask.graph.rows import row_blocks
from gnndask.nn.tasks import TASKS, Task
from gnndask.training.predict import Predictor
from gnndask.training.scoring.scorer import periods


def outputs_of(predictor: Predictor) -> np.ndarray:
    model = predictor.model
    logits = [replace(predictor, graph=graph).logits() for graph, _ in periods(predictor.graph)]
    joined = np.concatenate(logits) if len(logits) > 1 else logits[0]
    return _pooled(joined, len(model.network.members), TASKS[model.task])


def _pooled(logits: np.ndarray, members: int, task: Task) -> np.ndarray:
    """The outputs of an ensemble's mean prediction, from its members' side by side."""
    if members == 1:
        return logits
    outputs = np.empty((len(logits), logits.shape[1] // members))
    for rows in row_blocks(logits.shape):
        each = logits[rows].astype(np.float64).reshape(-1, members, outputs.shape[1])
        if task.continuous:
            outputs[rows] = each.mean(axis=1)
        elif task.exclusive:
            outputs[rows] = logsumexp(log_softmax(each, axis=2), axis=1)
        else:
            outputs[rows] = logsumexp(log_expit(each), axis=1) - logsumexp(log_expit(-each), axis=1)
    return outputs
