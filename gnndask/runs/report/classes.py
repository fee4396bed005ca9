"""The part of a summary's per-class scores and confusion matrix that a page can show."""

from collections import Counter
from dataclasses import dataclass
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
    rows: list[dict[str, Any]]
    left_out: int
    confusion: Confusion | None


def class_scores(summary: dict[str, Any]) -> dict[str, ClassScores]:
    """By split, the test split first. Where there are too many classes, the largest are kept."""
    per_class, cells = summary.get("per_class") or {}, summary.get("confusion") or {}
    found = {}
    for split in ("test", "val", "train"):
        rows = per_class.get(split, [])
        kept = _largest({at: row.get("total", 0) for at, row in enumerate(rows)}, MOST_ROWS)
        confusion = _confusion(cells[split], summary["classes"]) if cells.get(split) else None
        if rows or confusion:
            found[split] = ClassScores([rows[at] for at in kept], len(rows) - len(kept), confusion)
    return found


def _confusion(cells: list[list[int]], names: list[str]) -> Confusion:
    sizes: Counter[int] = Counter()
    for true, predicted, count in cells:
        sizes[true] += count
        sizes[predicted] += 0
    place = {index: at for at, index in enumerate(_largest(sizes, MOST_IN_MATRIX))}
    counts = [[0] * len(place) for _ in place]
    for true, predicted, count in cells:
        if true in place and predicted in place:
            counts[place[true]][place[predicted]] = count
    wrong = Counter({(true, predicted): n for true, predicted, n in cells if true != predicted})
    return Confusion(
        [names[index] for index in place],
        counts,
        [sizes[index] - sum(row) for index, row in zip(place, counts, strict=True)],
        len(sizes) - len(place),
        [(names[true], names[to], n) for (true, to), n in wrong.most_common(MOST_MISTAKES)],
    )


def _largest(sizes: dict[int, int], most: int) -> list[int]:
    """In their own order."""
    return sorted(sorted(sizes, key=lambda index: -sizes[index])[:most])
