"""The scores that a page shows, out of a line of `metrics.jsonl` or a summary."""

from typing import Any, NamedTuple

from gnndask.graph.graph import SPLITS
from gnndask.runtime.scores import LOWER_IS_BETTER

SCORES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "micro_f1": "micro-F1",
    "roc_auc": "ROC-AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "loss": "loss",
}

Scores = dict[str, dict[str, float]]  # by split, then by name


class Evaluation(NamedTuple):
    epoch: int
    scores: Scores  # empty for an ensemble whose best weights were not evaluated together
    members: tuple["Evaluation", ...] = ()  # of an ensemble, each at its own best epoch


def scores_in(holder: dict[str, Any]) -> Scores:
    """A split with no nodes has none, and is left out."""
    found = {
        split: {key: float(value) for key in SCORES if (value := scores.get(key)) is not None}
        for split in SPLITS
        if (scores := holder.get(split))
    }
    return {split: scores for split, scores in found.items() if scores}


def merit(value: float, name: str) -> float:
    """A score with the sign that makes greater better."""
    return -value if name in LOWER_IS_BETTER else value
