"""Turns labels of any kind into class numbers and class names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from unicodedata import normalize

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import Labels, listed

BLANK_TEXTS = ("", "nan", "<na>")
MISSING_TEXTS = (*BLANK_TEXTS, "-1", "-1.0")
MISSING_AMONG_NUMBERS = ("na", "n/a", "#n/a", "null", "none", "\\n", "?")
BLANK_AMONG_NUMBERS = (*BLANK_TEXTS, *MISSING_AMONG_NUMBERS, "nat")
SEPARATORS = (";", "|", ",")  # between the labels in one cell
MANY_CLASSES, FEWEST_FOR_DOUBT = 50, 10
# Among numbers these mean no label. Among text they may as well be classes.
PLACEHOLDERS = (
    *MISSING_AMONG_NUMBERS,
    *("unknown", "unk", "unlabeled", "unlabelled", "missing", "undefined", "tbd", "-", "--", "."),
)
_AMOUNT = re.compile(r"[-+]?[$€£]\s?[\d.,]+|[-+]?[\d.,]+\s?[$€£%]|\d{1,3}(,\d{3})+|\d+")

RowName = Callable[[int], str]


def name_classes(
    codes: np.ndarray,
    texts: list[str],
    origin: str,
    row_name: RowName,
    assumed: bool = False,
    told: bool = False,
) -> Labels:
    """Number the classes. `codes` index `texts`, the distinct labels as they were written.

    Empty, NaN and −1 mean that the node has no label. `assumed` says that no task was given, and
    `told` that the user has said which other cells mean no label.
    """
    names = {code: text.strip() for code, text in enumerate(texts)}
    names = {code: name for code, name in names.items() if name.lower() not in MISSING_TEXTS}
    numbers, notes = _numbers(names, MISSING_AMONG_NUMBERS), []
    if numbers is None and not told and (numbers := _numbers(names, PLACEHOLDERS)):
        words = sorted({name for code, name in names.items() if code not in numbers})
        notes.append(
            f"{origin} holds {listed(words)} among numbers: took that for no label. If it is a "
            "class, pass --unlabelled ''."
        )
    if numbers:
        spellings: dict[float, str] = {}
        for code, number in numbers.items():
            if number < 0 or not number.is_integer():
                raise InputError(
                    f"{origin} holds {names[code]} in {row_name(int(np.argmax(codes == code)))}. "
                    "A label is a class: a whole number from 0, or text; -1 or empty for none. "
                    "To predict numbers, use --task regression; for a placeholder, --unlabelled."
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
    labels = classes[codes]
    if assumed:
        notes += _note_on_task(class_names, bool(numbers), origin)
    if not told and (doubtful := _placeholders(class_names, bool(numbers))):
        notes.append(
            f"{origin} has the class {listed(doubtful)}. If that means no label, list it in "
            "prepare --unlabelled."
        )
    if len(class_names) == 1 and any(text.strip() in ("-1", "-1.0") for text in texts):
        notes.append(
            f"{origin} holds -1, which means no label, and so has one class. If -1 is the other "
            "class, write it as 0."
        )
    return Labels(labels, class_names, notes=tuple(notes))


def has_placeholder_among_numbers(names: Sequence[str]) -> bool:
    """Whether reading these classes again would, unless it is told, take one for no label."""
    texts = dict(enumerate(names))
    return _numbers(texts, ()) is None and bool(_numbers(texts, PLACEHOLDERS))


def _numbers(names: dict[int, str], missing: tuple[str, ...]) -> dict[int, float] | None:
    """The labels' values, if all are numbers or `missing`."""
    try:
        return {
            code: float(name.replace("_", " "))  # Python alone reads 1_0 as ten
            for code, name in names.items()
            if name.lower() not in missing
        }
    except ValueError:
        return None


def refuse_amounts(classes: Labels, origin: str) -> None:
    """Refuse numbers of which most occur only once, and many prices or percentages."""
    labels, names = classes.codes, classes.names
    if len(names) < FEWEST_FOR_DOUBT or not all(map(_AMOUNT.fullmatch, names)):
        return
    sizes = np.bincount(labels[labels != NO_LABEL], minlength=len(names))
    scattered = 2 * np.count_nonzero(sizes == 1) > len(names) > sizes.sum() / 10
    with_units = any(sign in name for name in names for sign in "$€£%")
    if scattered or (with_units and len(names) > MANY_CLASSES):
        raise InputError(
            f"{origin} has {len(names):,} distinct values in {sizes.sum():,} nodes, such as "
            f"{listed(names[:3])}. For amounts, write plain numbers and pass --task regression; "
            "if they are classes, pass --task classes."
        )


def _note_on_task(names: tuple[str, ...], are_numbers: bool, origin: str) -> list[str]:
    if are_numbers and len(names) > MANY_CLASSES:
        doubt = "If they are amounts, use --task regression."
    elif any(";" in name or "|" in name or name.startswith("[") for name in names):
        doubt = "If a cell lists several labels, use --task multi-label."
    else:
        return []
    return [f"{origin} was taken for {len(names):,} classes. {doubt}"]


def _placeholders(names: tuple[str, ...], are_numbers: bool) -> list[str]:
    """The classes that look like no label: words such as unknown, or 999 far above the rest."""
    if are_numbers:
        nines = len(names) > 1 and re.fullmatch("99+", names[-1])
        return [names[-1]] if nines and int(names[-1]) > 2 * int(names[-2]) else []
    return [name for name in names if name.lower() in PLACEHOLDERS]
