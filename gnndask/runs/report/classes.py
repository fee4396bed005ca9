"""The part of a summary's per-class scores and confusion matrix that a page can show."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any

MOST_ROWS = 100
MOST_IN_MATRIX = 40
MOST_MISTAKES = 10


@dataclass(frozen=True)
class Confusion:
    names: list[str]
    counts: list[list[int]]  # by true class, then by predicted class
    others: list[int]  # of each true class, the nodes predicted as a class that is left out
    left_out: int
    mistakes: list[tuple[str, str, int]]  # the commonest, among all classes


@dataclass(frozen=True)
class ClassScores:
    rows: list[dict[str, Any]]  # the worst first
    left_out: int
    confusion: Confusion | None


def class_scores(summary: dict[str, Any]) -> dict[str, ClassScores]:
    """By split, the test split first. Where there are too many classes, the worst are kept."""
    per_class, cells = summary.get("per_class") or {}, summary.get("confusion") or {}
    found = {}
    for split in ("test", "val", "train"):
        rows = per_class.get(split, [])
        ranked = sorted(range(len(rows)), key=lambda at: _rank(rows[at]))
        kept = [_shown(rows[at]) for at in ranked[:MOST_ROWS]]
        confusion = None
        if cells.get(split):
            confusion = _confusion(cells[split], summary["classes"], ranked)
        if rows or confusion:
            found[split] = ClassScores(kept, len(rows) - len(kept), confusion)
    return found


def _rank(row: dict[str, Any]) -> tuple[float, float]:
    """The lowest F1 or R² first, and of equals the largest. What has no such score is last."""
    score = row.get("f1", row.get("r2"))
    return math.inf if score is None or row.get("total") == 0 else score, -row.get("total", 0)


def _shown(row: dict[str, Any]) -> dict[str, Any]:
    """The summary gives a class with no nodes scores of zero, which it has not earned."""
    return row | dict.fromkeys(("precision", "recall", "f1")) if row.get("total") == 0 else row


def _confusion(cells: list[list[int]], names: list[str], ranked: list[int]) -> Confusion | None:
    """All classes in their order or, of too many, those with mistakes, the worst first."""
    sizes: Counter[int] = Counter()
    for true, predicted, count in cells:
        sizes[true] += count
        sizes[predicted] += 0
    wrong = Counter({(true, predicted): n for true, predicted, n in cells if true != predicted})
    kept = sorted(sizes)
    if len(kept) > MOST_IN_MATRIX:
        taken_for = {true: predicted for (true, predicted), _ in reversed(wrong.most_common())}
        pairs = ((at, taken_for[at]) for at in ranked if at in taken_for)
        kept = list(dict.fromkeys(chain.from_iterable(pairs)))[:MOST_IN_MATRIX]
    if not kept:
        return None
    place = {index: at for at, index in enumerate(kept)}
    counts = [[0] * len(place) for _ in place]
    for true, predicted, count in cells:
        if true in place and predicted in place:
            counts[place[true]][place[predicted]] = count
    return Confusion(
        [names[index] for index in place],
        counts,
        [sizes[index] - sum(row) for index, row in zip(place, counts, strict=True)],
        len(sizes) - len(place),
        [(names[true], names[to], n) for (true, to), n in wrong.most_common(MOST_MISTAKES)],
    )
