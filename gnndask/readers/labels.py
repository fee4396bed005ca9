"""Turns labels of any kind into class numbers and class names."""

from __future__ import annotations

from collections.abc import Callable
from unicodedata import normalize

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL
from gnndask.graph.limits import check_limit

MISSING_TEXTS = ("", "nan", "<na>", "-1", "-1.0")
MISSING_AMONG_NUMBERS = ("na", "n/a", "#n/a", "null", "none", "\\n", "?")

Classes = tuple[np.ndarray, tuple[str, ...]]


def encode_labels(values: np.ndarray, origin: str, row_name: Callable[[int], str]) -> Classes:
    """Numbers or text, one per node. Empty, NaN and −1 mean that the node has no label."""
    if values.dtype.kind == "O":
        values = np.array(["" if value is None else str(value) for value in values])
    elif values.dtype.kind not in "biufSU":
        raise InputError(f"{origin} holds {values.dtype}; labels are whole numbers or text.")
    distinct, codes = np.unique(values, return_inverse=True)
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in distinct]
    return name_classes(codes, texts, origin, row_name)


def name_classes(
    codes: np.ndarray, texts: list[str], origin: str, row_name: Callable[[int], str]
) -> Classes:
    """`codes` index `texts`, the distinct labels as they were written."""
    names = {code: text.strip() for code, text in enumerate(texts)}
    names = {code: name for code, name in names.items() if name.lower() not in MISSING_TEXTS}
    numbers = _numbers(names)
    if numbers:
        spellings: dict[float, str] = {}
        for code, number in numbers.items():
            if number < 0 or not number.is_integer():
                raise InputError(
                    f"{origin} holds {names[code]} in {row_name(int(np.argmax(codes == code)))}. "
                    "A label is a class: a whole number from 0, or text; -1 or empty for none."
                )
            spellings.setdefault(number, names[code] if names[code].isdigit() else f"{number:.0f}")
        names = {code: spellings[number] for code, number in numbers.items()}
        class_names = tuple(spellings[number] for number in sorted(spellings))
    else:
        # An accent may be stored as one character or two, and looks the same.
        forms = {normalize("NFC", name): name for name in names.values()}
        names = {code: forms[normalize("NFC", name)] for code, name in names.items()}
        class_names = tuple(sorted(set(names.values())))
    check_limit("classes", len(class_names), origin)
    class_of_name = {name: index for index, name in enumerate(class_names)}
    classes = np.full(len(texts), NO_LABEL, np.int32)
    classes[list(names)] = [class_of_name[name] for name in names.values()]
    return classes[codes], class_names


def from_one_hot(rows: np.ndarray, origin: str) -> Classes:
    """A row of zeros is a node with no label."""
    marks = (rows == 1).sum(axis=1)
    if len(bad := np.flatnonzero((marks > 1) | (marks != (rows != 0).sum(axis=1)))):
        raise InputError(
            f"{origin} has {rows.shape[1]} columns and row {bad[0]} is not one-hot. "
            "Each node has one class at most."
        )
    check_limit("classes", rows.shape[1], origin)
    labels = np.where(marks == 1, rows.argmax(axis=1), NO_LABEL).astype(np.int32)
    return labels, tuple(map(str, range(rows.shape[1])))


def _numbers(names: dict[int, str]) -> dict[int, float] | None:
    """The labels' values, if they are all numbers. Among text, 'NA' is a class like any other."""
    try:
        return {
            code: float(name.replace("_", " "))  # Python alone reads 1_0 as ten
            for code, name in names.items()
            if name.lower() not in MISSING_AMONG_NUMBERS
        }
    except ValueError:
        return None
