"""The scores that a page shows, out of a line of `metrics.jsonl` or a summary."""

from collections.abc import Collection
from typing import Any, NamedTuple

from gnndask.graph.graph import SPLITS
from gnndask.nn.metrics import METRICS

SCORES = {metric.key: metric.title for metric in METRICS.values()}
LOWER_IS_BETTER = {metric.key for metric in METRICS.values() if metric.lower_is_better}

Scores = dict[str, dict[str, float]]  # by split, then by name


class EpochScores(NamedTuple):
    epoch: int
    scores: Scores  # empty for an ensemble whose best weights were not evaluated together
    members: tuple["EpochScores", ...] = ()  # of an ensemble, each at its own best epoch


def score_keys(keys: Collection[str]) -> list[str]:
    """Those that name scores, in the order to show them. One with a K, as in hits@50, is first."""
    return [key for key in dict.fromkeys(keys) if "@" in key] + [k for k in SCORES if k in keys]


def scores_in(holder: dict[str, Any]) -> Scores:
    """A split with no nodes has none, and is left out."""
    found = {
        split: {
            key: float(value) for key in score_keys(scores) if (value := scores[key]) is not None
        }
        for split in SPLITS
        if (scores := holder.get(split))
    }
    return {split: scores for split, scores in found.items() if scores}


def merit(value: float, name: str) -> float:
    """A score with the sign that makes greater better."""
    return -value if name in LOWER_IS_BETTER else value
