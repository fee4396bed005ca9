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


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Ranks nodes as each class's probability does, and does not saturate with two classes."""
    logits = logits.astype(np.float64)
    if logits.shape[1] == 2:
        return logits - logits[:, ::-1]
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def roc_auc(ranking: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes of one against the rest; NaN unless two classes are present."""
    classes = np.unique(labels)
    if len(classes) < 2:
        return np.nan
    areas = []
    for label in classes[1:] if ranking.shape[1] == 2 else classes:
        column, positive = ranking[:, label], labels == label
        others = np.sort(column[~positive])
        beaten = sum(np.searchsorted(others, column[positive], side) for side in ("left", "right"))
        areas.append(np.mean(beaten) / 2 / len(others))
    return float(np.mean(areas))
