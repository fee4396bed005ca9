"""Decides what is to be predicted: a class, several labels, or numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args
from unicodedata import normalize

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL
from gnndask.graph.kinds import TaskName
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import Labels, counted
from gnndask.readers.labels import BLANK_TEXTS, SEPARATORS, RowName

_ALL_OR_NONE = "A node has all of its targets or none."


def check_task(task: TaskName | None) -> None:
    if task is not None and task not in get_args(TaskName):
        raise InputError(
            f"The task is {task!r}; it should be classes, multi-label, regression or links."
        )


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(np.any(np.floor(values) < values))


def from_numbers(
    values: np.ndarray, names: Sequence[str], task: TaskName | None, origin: str, row_name: RowName
) -> Labels:
    """Labels from [nodes, names] one-hot rows, flags or amounts, with NaN for missing."""
    check_limit("targets", len(names), origin)
    notes: tuple[str, ...] = ()
    if task is None:
        task, note = _assume_task(values)
        notes = (f"{origin} {note}",)
    absent = np.isnan(values) if task == "regression" else np.isnan(values) | (values == -1)
    unlabelled = absent.all(axis=1)
    if len(rows := np.flatnonzero(absent.any(axis=1) & ~unlabelled)):
        row, column = int(rows[0]), absent[rows[0]].argmax()
        hint = " If -1 is a value, use --task regression." if values[row, column] == -1 else ""
        raise InputError(
            f"{origin} lacks {names[column]!r} in {row_name(row)}, and has others there "
            f"({counted(len(rows), 'such row')}). {_ALL_OR_NONE}{hint}"
        )
    with np.errstate(over="ignore"):
        targets = np.array(values, np.float32, order="C")
    targets[unlabelled] = 0
    wrong = ~np.isfinite(targets) if task == "regression" else (targets != 0) & (targets != 1)
    if len(rows := np.flatnonzero(wrong.any(axis=1))):
        row, column = int(rows[0]), wrong[rows[0]].argmax()
        rule = "a finite float32 number" if task == "regression" else f"0 or 1, for --task {task}"
        raise InputError(
            f"{origin} holds {values[row, column]:g} for {names[column]!r} in {row_name(row)} "
            f"({counted(len(rows), 'such row')}). It should be {rule}."
        )
    if task == "classes":
        return replace(_from_one_hot(targets, names, origin, row_name), notes=notes)
    if task == "regression":  # building the graph chooses their precision
        targets = np.array(values, np.promote_types(values.dtype, np.float32), order="C")
        targets[unlabelled] = 0
    codes = np.where(unlabelled, NO_LABEL, 0).astype(np.int32)
    return Labels(codes, tuple(names), task, targets, notes)


def from_label_lists(codes: np.ndarray, texts: list[str], origin: str, row_name: RowName) -> Labels:
    """Multi-label targets from `texts[codes]` such as `x;y`. Empty is unknown; `[]` is none."""
    separator = next((s for s in SEPARATORS if any(s in text for text in texts)), SEPARATORS[0])
    listings = {
        code: _items(text.strip(), separator)
        for code, text in enumerate(texts)
        if text.strip().lower() not in (*BLANK_TEXTS, "na", "-1")
    }
    for code, items in listings.items():
        if len(set(items)) < len(items) and set(items) <= {"0", "1", "0.0", "1.0"}:
            raise InputError(
                f"{origin} holds {texts[code][:60]!r} in {row_name(int(np.argmax(codes == code)))}."
                " List the names of a node's labels, or give each 0 or 1 a column of its own."
            )
    names = sorted({item for items in listings.values() for item in items})
    if all(name.isdecimal() for name in names):
        names.sort(key=lambda name: (len(name), name))
    check_limit("targets", len(names), origin)
    check_memory(4 * len(codes) * len(names), f"Holding the {len(names):,} labels of each node")
    index_of = {name: index for index, name in enumerate(names)}
    marks, known = np.zeros((len(texts), len(names)), bool), np.full(len(texts), NO_LABEL, np.int32)
    for code, items in listings.items():
        marks[code, [index_of[item] for item in items]], known[code] = True, 0
    note = f"{origin} lists {counted(len(names), 'label')}, separated by {separator!r}."
    targets = marks[codes].astype(np.float32)
    return Labels(known[codes], tuple(names), "multi-label", targets, (note,))


def are_flags(values: np.ndarray) -> bool:
    """Whether every value is 0, 1 or missing."""
    return bool(np.all((values == 0) | (values == 1) | (values == -1) | np.isnan(values)))


def _assume_task(values: np.ndarray) -> tuple[TaskName, str]:
    if not are_flags(values):
        found = "fractions" if has_fractions(values) else "several numbers for each node"
        minus_one = ", in which -1 is a value" if np.any(values == -1) else ""
        return "regression", f"holds {found}: took the task to be regression{minus_one}."
    if np.any((values == 1).sum(axis=1) > 1):
        return "multi-label", "holds several 1s in a row: took the task to be multi-label."
    return "classes", (
        "holds at most one 1 in a row: took it for one-hot classes, and a row of 0s for no label. "
        "If the labels are independent, use --task multi-label."
    )


def _from_one_hot(
    marks: np.ndarray, names: Sequence[str], origin: str, row_name: RowName
) -> Labels:
    counts = marks.sum(axis=1)
    if len(rows := np.flatnonzero(counts > 1)):
        raise InputError(
            f"{origin} has {len(names)} columns and {row_name(int(rows[0]))} is not one-hot. "
            "A node has one class at most; for several, use --task multi-label."
        )
    codes = np.where(counts == 1, marks.argmax(axis=1), NO_LABEL).astype(np.int32)
    return Labels(codes, tuple(names))


def _items(text: str, separator: str) -> list[str]:
    """Split `x;y`, or `['x', 'y']` as pandas and DuckDB write a list, into its items."""
    if text.startswith("[") and text.endswith("]"):
        items = [item.strip().strip("'\"") for item in text[1:-1].split(separator)]
    else:
        items = [item.strip() for item in text.split(separator)]
    return [normalize("NFC", item) for item in items if item]
