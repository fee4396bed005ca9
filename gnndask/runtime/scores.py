"""Scores over the whole graph, from tallies that have been added up over its partitions."""

import numpy as np

from gnndask.backends.protocol import TALLY_HEAD

LOSS, CORRECT, TOTAL = range(TALLY_HEAD)
Scores = dict[str, float]


def scores(tally: np.ndarray, f1: bool = False) -> Scores:
    """Of one split's row of a tally. A split with no nodes has no scores."""
    correct, total = int(tally[CORRECT]), int(tally[TOTAL])
    counts: Scores = {"correct": correct, "total": total}
    if not total:
        return counts
    return {
        "loss": float(tally[LOSS] / total),
        "accuracy": correct / total,
        **counts,
        **({"f1": macro_f1(tally)} if f1 else {}),
    }


def macro_f1(tally: np.ndarray) -> float:
    """The mean over the classes that are labelled or predicted, as in scikit-learn."""
    correct, predicted, labelled = tally[TALLY_HEAD:].reshape(3, -1)
    seen = predicted + labelled > 0
    return float(np.mean(2 * correct[seen] / (predicted + labelled)[seen]))


def missed_probability(logits: np.ndarray, labels: np.ndarray) -> float:
    """The sum of 1 − p(true class), which ROC prints as its loss."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    true = powers[np.arange(len(labels)), labels]
    return float(np.sum(1 - true / powers.sum(axis=1, dtype=np.float64)))
