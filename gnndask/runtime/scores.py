"""Scores over the whole graph, from tallies that have been added up over its partitions."""

import math

import numpy as np

from gnndask.backends.protocol import TALLY_HEAD
from gnndask.graph.kinds import Task

LOSS, CORRECT, TOTAL = range(TALLY_HEAD)
LOWER_IS_BETTER = ("loss", "rmse", "mae")
Scores = dict[str, float]


def tally_width(task: Task, outputs: int) -> int:
    return TALLY_HEAD + _blocks(task) * outputs


def scores(tally: np.ndarray, task: Task, f1: bool = False, roc_auc: float = math.nan) -> Scores:
    """Of one split's row of a tally. A split with no nodes has no scores."""
    correct, total = int(tally[CORRECT]), int(tally[TOTAL])
    found: Scores = {"loss": float(tally[LOSS] / total)} if total else {}
    if task == "regression":
        return found | (_errors(_by_output(tally, task), total) if total else {}) | {"total": total}
    if total:
        found["accuracy"] = correct / total
    found |= {"correct": correct, "total": total}
    if total and (f1 or task == "multi-label"):
        found["f1"] = macro_f1(_by_output(tally, task))
    if total and task == "multi-label":
        found["micro_f1"] = macro_f1(_by_output(tally, task).sum(axis=1, keepdims=True))
    return found if math.isnan(roc_auc) else found | {"roc_auc": float(roc_auc)}


def scores_by_output(tally: np.ndarray, task: Task) -> list[Scores]:
    """For each class, label or target. A ratio of nothing to nothing is zero."""
    columns = _by_output(tally, task).T
    if task == "regression":
        return [_errors(column[:, None], int(tally[TOTAL])) for column in columns]
    return [
        {
            "precision": correct / max(1, predicted),
            "recall": correct / max(1, labelled),
            "f1": 2 * correct / max(1, predicted + labelled),
            "total": int(labelled),
        }
        for correct, predicted, labelled in columns.tolist()
    ]


def macro_f1(counts: np.ndarray) -> float:
    """The mean over the classes that are labelled or predicted, as in scikit-learn."""
    correct, predicted, labelled = counts
    seen = predicted + labelled > 0
    return float(np.mean(2 * correct[seen] / (predicted + labelled)[seen])) if seen.any() else 0.0


def _blocks(task: Task) -> int:
    return 4 if task == "regression" else 3


def _by_output(tally: np.ndarray, task: Task) -> np.ndarray:
    return tally[TALLY_HEAD:].reshape(_blocks(task), -1)


def _errors(sums: np.ndarray, nodes: int) -> Scores:
    """R² is the mean over the targets that vary."""
    absolute, squared, targets, squared_targets = sums
    found = {"rmse": math.sqrt(squared.mean() / nodes), "mae": float(absolute.mean() / nodes)}
    spread = squared_targets - targets**2 / nodes
    varies = spread > 1e-12 * squared_targets
    if varies.any():
        found["r2"] = float(np.mean(1 - squared[varies] / spread[varies]))
    return found


def missed_probability(logits: np.ndarray, labels: np.ndarray) -> float:
    """The sum of 1 − p(true class), which ROC prints as its loss."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    true = powers[np.arange(len(labels)), labels]
    return float(np.sum(1 - true / powers.sum(axis=1, dtype=np.float64)))
