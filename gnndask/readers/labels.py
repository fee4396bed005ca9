"""Turns labels of any kind into class numbers and class names."""

from __future__ import annotations

from collections.abc import Callable
from unicodedata import normalize

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import Labels

BLANK_TEXTS = ("", "nan", "<na>")
MISSING_TEXTS = (*BLANK_TEXTS, "-1", "-1.0")
MISSING_AMONG_NUMBERS = ("na", "n/a", "#n/a", "null", "none", "\\n", "?")
BLANK_AMONG_NUMBERS = (*BLANK_TEXTS, *MISSING_AMONG_NUMBERS)
SEPARATORS = (";", "|", ",")  # between the labels in one cell
MANY_CLASSES = 50

RowName = Callable[[int], str]


def name_classes(
    codes: np.ndarray, texts: list[str], origin: str, row_name: RowName, assumed: bool = False
) -> Labels:
    """Number the classes. `codes` index `texts`, the distinct labels as they were written.

    Empty, NaN and −1 mean that the node has no label. `assumed` says that no task was given.
    """
    names = {code: text.strip() for code, text in enumerate(texts)}
    names = {code: name for code, name in names.items() if name.lower() not in MISSING_TEXTS}
    numbers = _numbers(names)
    if numbers:
        spellings: dict[float, str] = {}
        for code, number in numbers.items():
            if number < 0 or not number.is_integer():
                raise InputError(
                    f"{origin} holds {names[code]} in {row_name(int(np.argmax(codes == code)))}. "
                    "A label is a class: a whole number from 0, or text; -1 or empty for none. "
                    "To predict numbers, use --task regression."
                )
            spellings.setdefault(number, names[code] if names[code].isdigit() else f"{number:.0f}")
        names = {code: spellings[number] for code, number in numbers.items()}
        class_names = tuple(spellings[number] for number in sorted(spellings))
    else:
        # An accent may be stored as one character or two, and looks the same.
        forms = {normalize("NFC", name): name for name in names.values()}
        names = {code: forms[normalize("NFC", name)] for code, name in names.items()}
        class_names = tuple(sorted(set(names.values())))
    check_limit("classes", len(class_names), origin, "For numbers, use --task regression.")
    class_of_name = {name: index for index, name in enumerate(class_names)}
    classes = np.full(len(texts), NO_LABEL, np.int32)
    classes[list(names)] = [class_of_name[name] for name in names.values()]
    doubt = None
    if numbers and len(class_names) > MANY_CLASSES:
        doubt = "If they are amounts, use --task regression."
    elif any(";" in name or "|" in name or name.startswith("[") for name in class_names):
        doubt = "If a cell lists several labels, use --task multi-label."
    note = f"{origin} was taken for {len(class_names):,} classes. {doubt}"
    return Labels(classes[codes], class_names, notes=(note,) if assumed and doubt else ())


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
