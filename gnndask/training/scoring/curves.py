"""Precision-recall and calibration curves, small enough for `summary.json`."""

from typing import Any

import numpy as np

from gnndask.training.scoring.scorer import Scorer
from gnndask.training.scoring.thresholds import OperatingPoints

MOST_OUTPUTS = 4
RECALL_STEPS = 50
BINS = 10
DIGITS = 4


def curves(scorer: Scorer, outputs: np.ndarray) -> dict[str, list[dict[str, Any]]]:
    """By split, those of the positive class, or of the rarest classes or labels in training."""
    rarest = sorted(scorer.ranked_outputs, key=lambda at: scorer.means[at] or np.inf)
    found: dict[str, list[dict[str, Any]]] = {}
    for split in scorer.held_out:
        for at in rarest[:MOST_OUTPUTS]:
            probabilities, has_it = scorer.column(outputs, split, at)
            if has_it.any():
                curve = {"name": scorer.names[at], "share": float(has_it.mean())}
                curve |= _precision_recall(probabilities, has_it)
                found.setdefault(split, []).append(curve | _calibration(probabilities, has_it))
    return found


def _precision_recall(probabilities: np.ndarray, has_it: np.ndarray) -> dict[str, Any]:
    """The first threshold that reaches each step of recall."""
    points = OperatingPoints.of(probabilities, has_it)
    steps = np.arange(1, RECALL_STEPS + 1) / RECALL_STEPS
    kept = np.unique(np.searchsorted(points.recall, steps))
    return {
        "pr_auc": float(np.diff(points.recall, prepend=0) @ points.precision),
        "recall": _short(points.recall[kept]),
        "precision": _short(points.precision[kept]),
    }


def _calibration(probabilities: np.ndarray, has_it: np.ndarray) -> dict[str, Any]:
    """Bins with equal sums of probability. Equal widths would put a rare class into one."""
    rising = np.sort(probabilities)
    sums = np.cumsum(rising)
    edges = rising[np.searchsorted(sums, sums[-1] * np.arange(1, BINS) / BINS)]
    _, bins, nodes = np.unique(
        np.searchsorted(edges, probabilities), return_inverse=True, return_counts=True
    )
    return {
        "predicted": _short(np.bincount(bins, probabilities) / nodes),
        "observed": _short(np.bincount(bins, has_it) / nodes),
        "nodes": nodes.tolist(),
    }


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.{DIGITS}g}") for value in values]
