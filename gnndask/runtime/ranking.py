"""Metrics that rank all of a split's nodes, such as ROC-AUC, over the whole graph."""

from collections.abc import Sequence

import numpy as np

from gnndask.graph.graph import NO_SPLIT, SPLITS
from gnndask.nn.metrics import Metric
from gnndask.runtime.exchange import Exchange, all_gather, all_reduce


def mean_over_classes(sums: np.ndarray) -> np.ndarray:
    """Average a `Scorer`'s ratios over the classes, to [members, splits]. NaN for no class."""
    above, below = sums[:, :, 0], sums[:, :, 1]
    with np.errstate(invalid="ignore"):
        return (above / np.maximum(below, 1)).sum(axis=1) / np.count_nonzero(below, axis=1)


def ranked_scores(
    metric: Metric,
    exchange: Exchange,
    logits: np.ndarray,
    truth: np.ndarray,
    splits: np.ndarray,
    classes: Sequence[int],
) -> list[float]:
    """For each split, the mean over these classes of one against the rest, or NaN.

    A class counts where some of the split's nodes have it and some do not. `truth` is each node's
    class, or a column for each label. Classes go one at a time, so that no worker holds every
    node's scores, and each is ranked by one worker.
    """
    assert metric.of_ranking
    rows = np.flatnonzero(splits != NO_SPLIT)
    (splits,), truth, exclusive = all_gather(exchange, splits[rows]), truth[rows], truth.ndim == 1
    baseline: np.ndarray | float = 0.0
    if exclusive and logits.shape[1] == 2:  # the margin ranks alike, and never saturates
        baseline = logits[rows, 1 - classes[0]]
    elif exclusive:
        baseline = np.logaddexp.reduce(logits[rows], 1, np.float64)
    sums = np.zeros((len(SPLITS), 2))  # of the classes' scores, and how many
    for label in classes:
        has_it = truth == label if exclusive else truth[:, label] > 0
        ranking = logits[rows, label].astype(np.float64) - baseline
        ranking, has_it = all_gather(exchange, ranking, has_it.view(np.uint8))
        if label % exchange.workers != exchange.worker:
            continue
        for split in range(len(SPLITS)):
            inside, others = (ranking[(splits == split) & (has_it == side)] for side in (1, 0))
            if len(inside) and len(others):
                sums[split] += metric.of_ranking(np.sort(inside), np.sort(others)), 1
    (sums,) = all_reduce(exchange, sums)
    return [float(total / count) if count else np.nan for total, count in sums]
