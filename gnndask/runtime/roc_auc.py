"""ROC-AUC over the whole graph. It ranks all of a split's nodes, so no tally can give it."""

import numpy as np

from gnndask.graph.graph import NO_SPLIT, SPLITS
from gnndask.runtime.exchange import Exchange, all_join, all_sum


def ranked_classes(classes: int, exclusive: bool) -> range:
    """Of two exclusive classes, the first would repeat the second's area."""
    return range(exclusive and classes == 2, classes)


def roc_aucs_from_pairs(pairs: np.ndarray) -> np.ndarray:
    """From a `Scorer`'s [members, classes, 2, splits] to [members, splits], as `roc_aucs` gives."""
    right, every = pairs[:, :, 0], pairs[:, :, 1]
    with np.errstate(invalid="ignore"):
        return (right / np.maximum(every, 1)).sum(axis=1) / np.count_nonzero(every, axis=1)


def roc_aucs(
    exchange: Exchange, logits: np.ndarray, truth: np.ndarray, splits: np.ndarray
) -> list[float]:
    """For each split, the mean over its classes of one against the rest; NaN if it has only one.

    `truth` is each node's class, or a column for each label. Classes go one at a time, so that no
    worker holds every node's scores, and each is ranked by one worker.
    """
    rows, classes = np.flatnonzero(splits != NO_SPLIT), logits.shape[1]
    (splits,), truth, exclusive = all_join(exchange, splits[rows]), truth[rows], truth.ndim == 1
    binary = exclusive and classes == 2
    # With two classes, the margin ranks as the probability does and never saturates.
    baseline = logits[rows, 0] if binary else 0.0
    if exclusive and not binary:
        baseline = np.logaddexp.reduce(logits[rows], 1, np.float64)
    areas = np.zeros((len(SPLITS), 2))  # their sum, and how many
    for label in ranked_classes(classes, exclusive):
        has_it = truth == label if exclusive else truth[:, label] > 0
        ranking = logits[rows, label].astype(np.float64) - baseline
        ranking, has_it = all_join(exchange, ranking, has_it.view(np.uint8))
        if label % exchange.workers != exchange.worker:
            continue
        for split in range(len(SPLITS)):
            inside, others = (ranking[(splits == split) & (has_it == side)] for side in (1, 0))
            if len(inside) and len(others):
                areas[split] += _area(inside, others), 1
    (areas,) = all_sum(exchange, areas)
    return [float(total / count) if count else np.nan for total, count in areas]


def _area(inside: np.ndarray, others: np.ndarray) -> float:
    """How often a node of the class outranks another, with ties counting half."""
    others = np.sort(others)
    beaten = np.searchsorted(others, inside, "left") + np.searchsorted(others, inside, "right")
    return float(np.mean(beaten) / 2 / len(others))
