"""Turns each node's type or edge's relation, as written, into an index among sorted names."""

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
    places, names = _sorted(codes, texts, origin, row_name, "node types", "node needs a type")
    return places.astype(np.uint8)[codes], names


def name_relations(
    codes: np.ndarray, texts: Sequence[str], origin: str, row_name: Callable[[int], str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """As `name_types`, for the edges' relations."""
    places, names = _sorted(codes, texts, origin, row_name, "relations", "edge needs a relation")
    return places.astype(np.uint16)[codes], names


def _sorted(
    codes: np.ndarray,
    texts: Sequence[str],
    origin: str,
    row_name: Callable[[int], str],
    limit: str,
    rule: str,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each text's index among the sorted names, and those."""
    written = [type_name(text) for text in texts]
    if len(rows := np.flatnonzero(np.array([w.lower() in NO_TYPE for w in written], bool)[codes])):
        raise InputError(
            f"{origin} is empty in {row_name(int(rows[0]))} ({counted(len(rows), 'such row')}). "
            f"Every {rule}."
        )
    names = sorted(set(written))
    check_limit(limit, len(names), origin)
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
        names.sort(key=int)
    places = {name: index for index, name in enumerate(names)}
    return np.array([places[name] for name in written], int), tuple(names)
