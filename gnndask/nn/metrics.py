"""The scores of a split of the graph. It imports no NumPy, so `--help` is instant.

Most follow from `MetricSums`, which the loss's kernel fills and which add up over partitions. Those
that rank all of a split's nodes cannot, and are given the scores of one class at a time.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from gnndask.nn.tasks import CLASSIFICATION, LINKS, REGRESSION, MultiLabel


class MetricSums(NamedTuple):
    """The sums over a split's nodes that its metrics are computed from."""

    loss: float
    correct: float
    total: float
    # [blocks, outputs]: of each class or label, its correct, predicted and labelled nodes; or of
    # each target, Σ|error|, Σ error², Σ target and Σ target²
    by_output: Any


@dataclass(frozen=True)
class Metric:
    """A score of a split, computed from its metric sums or by ranking its nodes."""

    name: str  # as in --metric
    title: str
    tasks: tuple[str, ...]
    of_sums: Callable[[MetricSums], float] | None = None  # NaN where there is none
    # From the sorted scores of a class's nodes and those of the others. The classes are averaged.
    of_ranking: Callable[[Any, Any], float] | None = None
    lower_is_better: bool = False
    always: tuple[str, ...] = ()  # the tasks for which it is reported without being asked for
    selects: bool = True  # whether it can choose the best epoch
    top: int = 0  # the K of a metric of links; see `runtime/links/scores.py`

    @property
    def ranks_candidates(self) -> bool:
        """Whether it needs each source's best targets, among all the candidates."""
        return self.name.startswith(("recall@", "ndcg@"))

    @property
    def key(self) -> str:
        """Its name in `metrics.jsonl` and `summary.json`."""
        return self.name.replace("-", "_")


def macro_f1(counts: Any) -> float:
    """F1, averaged over the classes that are labelled or predicted, as in scikit-learn."""
    correct, predicted, labelled = counts
    seen = predicted + labelled > 0
    return (2 * correct[seen] / (predicted + labelled)[seen]).mean() if seen.any() else 0.0


def _micro_f1(sums: MetricSums) -> float:
    return macro_f1(sums.by_output.sum(axis=1, keepdims=True))


def _rmse(sums: MetricSums) -> float:
    return math.sqrt(sums.by_output[1].mean() / sums.total)


def _mae(sums: MetricSums) -> float:
    return sums.by_output[0].mean() / sums.total


def _r2(sums: MetricSums) -> float:
    """R², averaged over the targets that vary."""
    _, squared, targets, squared_targets = sums.by_output
    spread = squared_targets - targets**2 / sums.total
    varies = spread > 1e-12 * squared_targets
    return (1 - squared[varies] / spread[varies]).mean() if varies.any() else math.nan


def _roc_auc(inside: Any, others: Any) -> float:
    """How often a node of the class outranks another, with ties counting half."""
    beaten = others.searchsorted(inside, "left") + others.searchsorted(inside, "right")
    return beaten.mean() / 2 / len(others)


def _average_precision(inside: Any, others: Any) -> float:
    """The mean, over the class's nodes, of the precision with each one's score as the threshold."""
    right, wrong = (len(each) - each.searchsorted(inside, "left") for each in (inside, others))
    return (right / (right + wrong)).mean()


class _Metrics(dict[str, Metric]):
    """By name. Those with a K, such as hits@50, are made when they are asked for."""

    def __missing__(self, name: str) -> Metric:
        if not (found := re.fullmatch(r"(?:hits|recall|ndcg)@([1-9][0-9]{0,8})", name)):
            raise KeyError(name)
        return Metric(name, name, LINKS, top=int(found[1]))


_ALL, _LABELS = CLASSIFICATION + REGRESSION, (MultiLabel.name,)
_ERROR: dict[str, Any] = {"lower_is_better": True, "always": REGRESSION}
METRICS = _Metrics(
    (metric.name, metric)
    for metric in (
        Metric(
            "accuracy",
            "accuracy",
            CLASSIFICATION,
            lambda t: t.correct / t.total,
            always=CLASSIFICATION,
        ),
        Metric("f1", "F1", CLASSIFICATION, lambda t: macro_f1(t.by_output), always=_LABELS),
        Metric("micro-f1", "micro-F1", _LABELS, _micro_f1, always=_LABELS, selects=False),
        Metric("roc-auc", "ROC-AUC", CLASSIFICATION + LINKS, of_ranking=_roc_auc),
        Metric("pr-auc", "PR-AUC", CLASSIFICATION, of_ranking=_average_precision),
        Metric("rmse", "RMSE", REGRESSION, _rmse, **_ERROR),
        Metric("mae", "MAE", REGRESSION, _mae, **_ERROR),
        Metric("r2", "R²", REGRESSION, _r2, always=REGRESSION, selects=False),
        Metric("mrr", "MRR", LINKS),
        Metric("loss", "loss", _ALL, lambda t: t.loss / t.total, lower_is_better=True, always=_ALL),
    )
)
SELECTING = [name for name, metric in METRICS.items() if metric.selects]
WITH_K = ("hits@K", "recall@K", "ndcg@K")


def metric_name(given: Any) -> str:
    """The name of a metric that can choose the best epoch. Raises a ValueError for any other."""
    name = str(given).lower()
    with suppress(KeyError):
        if METRICS[name].selects:
            return name
    raise ValueError(name)
