"""Turns each node's type, as it was written, into an index among sorted names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from unicodedata import normalize

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import counted

NO_TYPE = ("", "nan", "<na>")


def type_name(written: object) -> str:
    """A type's canonical name: 7, 7.0 and ' 7' are one type."""
    text = written.decode(errors="replace") if isinstance(written, bytes) else str(written)
    return re.sub(r"^(-?[0-9]+)\.0*$", r"\1", normalize("NFC", text.strip()))


def name_types(
    codes: np.ndarray, texts: Sequence[str], origin: str, row_name: Callable[[int], str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each node's type index, and the sorted names, from `texts[codes]`. Integers sort by value."""
    written = [type_name(text) for text in texts]
    if len(rows := np.flatnonzero(np.array([w.lower() in NO_TYPE for w in written], bool)[codes])):
        raise InputError(
            f"{origin} is empty in {row_name(int(rows[0]))} ({counted(len(rows), 'such row')}). "
            "Every node needs a type."
        )
    names = sorted(set(written))
    check_limit("node types", len(names), origin)
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
        names.sort(key=int)
    return np.array([names.index(name) for name in written], np.uint8)[codes], tuple(names)
