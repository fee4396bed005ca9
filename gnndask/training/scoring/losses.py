"""The kernels' losses in NumPy, for outputs that are already on the host.

Each gives a node's loss. `outputs` has a row for each node, or one row for all of them. `weights`
and `form` are as in `backends/protocol.py`.
"""

import numpy as np
from scipy.special import log_expit, log_softmax

Form = tuple[float, float]


def _of_classes(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, form: Form
) -> np.ndarray:
    (gamma, smoothing), log_p = form, log_softmax(outputs, axis=1)
    own = np.take_along_axis(log_p, labels[:, None], axis=1)[:, 0]
    evenly = (weights * log_p).mean(axis=1)
    return -(1 - smoothing) * weights[labels] * _focal(own, gamma) - smoothing * evenly


def _of_labels(
    outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, form: Form
) -> np.ndarray:
    (gamma, smoothing), yes, no = form, log_expit(outputs), log_expit(-outputs)
    own = np.where(targets > 0, weights * _focal(yes, gamma), _focal(no, gamma))
    return (-(1 - smoothing) * own - smoothing * (weights * yes + no) / 2).mean(axis=1)


def _of_values(
    outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, form: Form
) -> np.ndarray:
    (delta, factor), errors = form, np.sqrt(weights) * (outputs - targets)
    pulls = np.clip(errors, -delta, delta)
    losses = factor * pulls * (2 * errors - pulls)
    return losses.mean(axis=1)


def _focal(log_p: np.ndarray, gamma: float) -> np.ndarray:
    return (-np.expm1(log_p)) ** gamma * log_p


NODE_LOSSES = {"classes": _of_classes, "multi-label": _of_labels, "regression": _of_values}
