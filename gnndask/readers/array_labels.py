"""The classes, labels or numbers in an array `y`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL
from gnndask.graph.kinds import TaskName
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import Labels, counted
from gnndask.readers.coercion import as_numbers, as_strings, distinct_texts, most_common
from gnndask.readers.labels import BLANK_AMONG_NUMBERS, name_classes
from gnndask.readers.targets import are_flags, from_label_lists, from_numbers, has_fractions

_row_name = "row {}".format


def read_y(y: np.ndarray, task: TaskName | None, given_names: Any, origin: str) -> Labels:
    if y.ndim > 2 or (y.ndim == 2 and y.shape[1] == 0):
        raise InputError(
            f"{origin} has shape {y.shape}; it should be (nodes,) or (nodes, targets)."
        )
    if y.dtype.kind not in "biufOSU":
        raise InputError(f"{origin} holds {y.dtype}; labels are real numbers or text.")
    names = None if given_names is None else _checked_names(given_names, origin)
    y = y[:, None] if y.ndim == 1 else y
    width = y.shape[1]
    try:
        numbers = _numbers(y, origin)
    except InputError:
        if width > 1 or task == "regression":
            raise
        numbers = None

    if width == 1:
        if task == "multi-label" and (numbers is None or not are_flags(numbers)):
            listed = from_label_lists(*distinct_texts(y[:, 0]), origin, _row_name)
            return listed if names is None else _named(listed, names, origin)
        if task == "classes" or numbers is None or (task is None and not has_fractions(numbers)):
            classes = name_classes(*distinct_texts(y[:, 0]), origin, _row_name, task is None)
            return classes if names is None else _named(classes, names, origin)
    assert numbers is not None
    if names is not None and len(names) != width:
        raise InputError(
            f"{origin} has {counted(width, 'column')} for {counted(len(names), 'name')}."
        )
    return from_numbers(numbers, names or tuple(map(str, range(width))), task, origin, _row_name)


def _numbers(y: np.ndarray, origin: str) -> np.ndarray:
    """`y` as numbers, with NaN for None, empty text and the like."""
    if y.dtype.kind in "biuf":
        return y
    codes, texts = distinct_texts(y.reshape(-1))
    spellings = {"true": "1", "false": "0", **dict.fromkeys(BLANK_AMONG_NUMBERS, "nan")}
    cells = np.array([spellings.get(text.strip().lower(), text) for text in texts], object)
    return as_numbers(cells[codes].reshape(y.shape), origin)


def _checked_names(given: Any, origin: str) -> tuple[str, ...]:
    names = tuple(as_strings([given] if isinstance(given, str) else given))
    check_limit("classes", len(names), origin)
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: the name {most_common(names)!r} is given twice.")
    return names


def _named(labels: Labels, names: tuple[str, ...], origin: str) -> Labels:
    """Give numbered labels the user's `names`, of which some may not occur."""
    if unnamed := [n for n in labels.names if not n.isdecimal() or int(n) >= len(names)]:
        raise InputError(
            f"{origin} holds the label {unnamed[0]}, but there are {len(names)} classes, "
            "numbered from 0."
        )
    indices = [*map(int, labels.names)]
    if labels.targets is None:
        return Labels(np.array([*indices, NO_LABEL], np.int32)[labels.codes], names)
    targets = np.zeros((len(labels.codes), len(names)), np.float32)
    targets[:, indices] = labels.targets
    return replace(labels, names=names, targets=targets)
