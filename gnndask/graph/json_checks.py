"""Strict tests of the JSON values in a saved file, which anyone may have written."""

from __future__ import annotations

import math
from typing import Any, get_args, get_origin


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def is_exactly(value: Any, kind: Any) -> bool:
    """True is not an integer, and NaN is not a number."""
    if get_origin(kind) is not None:
        return value in get_args(kind)
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is kind


def are_distinct_texts(names: Any) -> bool:
    texts = isinstance(names, list) and all(is_exactly(name, str) for name in names)
    return texts and len(set(names)) == len(names)
