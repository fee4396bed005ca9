"""The precision-recall and calibration plots, from a summary's `curves`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

Point = tuple[float, float]


class Trace(NamedTuple):
    """One class or label, in one split."""

    label: str
    split: str
    pr_auc: float
    share: float  # of the split's nodes that have it, which is the precision of chance
    precision_by_recall: list[Point]
    at_threshold: Point | None  # its recall and precision
    observed_by_predicted: list[Point]
    nodes: list[int]  # in each of those bins


@dataclass(frozen=True)
class ProbabilityPlots:
    subject: str
    traces: list[Trace]

    @property
    def top_precision(self) -> float:
        points = (p for each in self.traces for p in (*each.precision_by_recall, each.at_threshold))
        return _round_top(max(point[1] for point in points if point))

    @property
    def top_probability(self) -> float:
        return _round_top(max(max(p) for each in self.traces for p in each.observed_by_predicted))


def probability_plots(summary: dict[str, Any]) -> ProbabilityPlots | None:
    """Of two classes, a trace for each split. Of more, one for each class in the last split."""
    if not (curves := summary.get("curves")):
        return None
    if "positive" in summary:
        traces = [
            _trace(summary, split, curve, split) for split in curves for curve in curves[split]
        ]
        return ProbabilityPlots(f"of the class {summary['positive']}", traces)
    split = list(curves)[-1]
    traces = [_trace(summary, split, curve, curve["name"]) for curve in curves[split]]
    rarest = "of the rarest, " * (len(traces) < len(summary["classes"]))
    return ProbabilityPlots(f"{rarest}on the {split} {summary.get('labelled', 'nodes')}", traces)


def _trace(summary: dict[str, Any], split: str, curve: dict[str, Any], label: str) -> Trace:
    at_threshold = None
    if "threshold" in summary:
        own = summary["per_class"][split][summary["classes"].index(curve["name"])]
        at_threshold = own["recall"], own["precision"]
    return Trace(
        label,
        split,
        curve["pr_auc"],
        curve["share"],
        list(zip(curve["recall"], curve["precision"], strict=True)),
        at_threshold,
        list(zip(curve["predicted"], curve["observed"], strict=True)),
        curve["nodes"],
    )


def _round_top(most: float) -> float:
    """An axis's end that five steps divide evenly, so that a rare class fills the plot."""
    decade = 10 ** math.floor(math.log10(max(most, 1e-6)))
    return min(
        1, next(step * decade for step in (1, 1.5, 2.5, 5, 7.5, 10) if step * decade >= most)
    )
