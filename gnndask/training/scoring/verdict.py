"""Whether a model beats the trivial one and, if it does not, what to try."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gnndask.graph.recipe import Recipe
from gnndask.nn.metrics import METRICS, Metric
from gnndask.runs.report import units
from gnndask.training.scoring.scorer import Scorer

LEAST_GAIN = 0.1  # of the way from the trivial score to 0 or 1, whichever is nearer
LEAST_ERROR_GAIN = 0.02  # of the trivial error
RARE = 0.3  # times an even share

log = logging.getLogger(__name__)


def shortfall(
    scorer: Scorer, scores: Mapping[str, Any], splits: Sequence[str] | None = None
) -> str | None:
    """A sentence on the first split, by default a held-out one, with about the trivial score."""
    metric = _judging(scorer)
    for split in splits or scorer.held_out:
        if _beats(scores, split, metric) is False:
            own, bar = scores[split][metric.key], _bar(scores, split, metric)
            guessed = metric.of_ranking or bar != scores["trivial"][split][metric.key]
            better = own < bar if metric.lower_is_better else own > bar
            return (
                f"The model is {'hardly' if better else 'no'} better than "
                f"{'chance' if guessed else 'predicting ' + _constant(scorer)}: its "
                f"{split.replace('all', 'overall')} {metric.title} is "
                f"{units.score(own, metric.key)}, against {units.score(bar, metric.key)}."
            )
    return None


def warning(scorer: Scorer, summary: Mapping[str, Any], recipe: Recipe) -> str | None:
    """The shortfall of a run, with the settings that may mend it."""
    if not (found := shortfall(scorer, summary)):
        return None
    advice = " ".join(_advice(scorer, summary, recipe))
    return f"{found} {advice}" + " gnndask tune searches such settings." * ("search" not in summary)


def warn(text: str | None) -> None:
    if text:
        log.warning("%s", text)


def _judging(scorer: Scorer) -> Metric:
    """A threshold trades accuracy and F1 away on purpose, so they do not judge the model then."""
    metric = METRICS[scorer.metric]
    moved = scorer.thresholds and not (metric.of_ranking or metric.lower_is_better)
    return METRICS["pr-auc"] if moved else metric


def _beats(scores: Mapping[str, Any], split: str, metric: Metric) -> bool | None:
    """None where there is no such score, or the trivial one leaves nothing to gain."""
    if not all(metric.key in each.get(split, ()) for each in (scores, scores["trivial"])):
        return None
    own, bar = scores[split][metric.key], _bar(scores, split, metric)
    if metric.lower_is_better:
        return own < bar * (1 - LEAST_ERROR_GAIN) if bar else None
    return own > bar + LEAST_GAIN * min(bar, 1 - bar) if bar < 1 else None


def _bar(scores: Mapping[str, Any], split: str, metric: Metric) -> float:
    """The score to beat: the trivial one or, if higher, the F1 of shuffled predictions."""
    trivial = scores["trivial"][split]
    if metric.name != "f1":
        return trivial[metric.key]
    # A class's F1 is its precision times a factor that no shuffling of the predictions changes.
    shuffled = [
        each["f1"] / each["precision"] * each["total"] / trivial["total"] if each["f1"] else 0
        for each in scores["per_class"][split]
        if each["total"]
    ]
    return max(trivial["f1"], sum(shuffled) / max(1, len(shuffled)))


def _constant(scorer: Scorer) -> str:
    if scorer.task.exclusive:
        return f"{scorer.names[int(scorer.means.argmax())]!r} for every {scorer.unit}"
    return "the mean" if scorer.task.continuous else "the usual labels for every node"


def _advice(scorer: Scorer, summary: Mapping[str, Any], recipe: Recipe) -> Iterator[str]:
    settings, metric, shares = summary["settings"], _judging(scorer), scorer.means
    even = 1 / len(shares) if scorer.task.exclusive else 0.5
    if not scorer.task.continuous and (rare := (shares > 0) & (shares < RARE * even)).any():
        at = min(rare.nonzero()[0].tolist(), key=shares.__getitem__)
        weighted = scorer.loss_weights is not None
        decides = scorer.is_binary or not scorer.task.exclusive
        flags = ["--metric pr-auc"] * (not METRICS[scorer.metric].of_ranking)
        flags += ["--balance-classes"] * (not weighted)
        flags += ["--threshold f1"] * (decides and not scorer.thresholds)
        if flags:
            yield (
                f"Only {shares[at]:.1%} of the training {scorer.unit}s have the "
                f"{scorer.task.output} {scorer.names[at]!r}, so try {' '.join(flags)}."
            )
    if _beats(summary, "train", metric):
        yield (
            f"It does fit the training {scorer.unit}s: try more --dropout or --weight-decay, and "
            "check that the splits are alike."
        )
        return
    numbers = [column for column in recipe.get("columns", ()) if "categories" not in column]
    unscaled = numbers and not any(column.keys() & {"mean", "quantiles"} for column in numbers)
    remedies = ["prepare --standardize"] * bool(unscaled)
    remedies += ["--model sage"] * (settings.get("model") in ("gcn", "gat", "gin"))
    remedies += ["--norm batch"] * (settings.get("norm") == "none")
    remedies += ["more --epochs"] * (summary["best_epoch"] > 0.9 * summary["epochs"])
    others = f"{', '.join(remedies)} or " * bool(remedies)
    yield f"It does not fit the training {scorer.unit}s either: try {others}another --lr."
