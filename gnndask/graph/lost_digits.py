"""Notes on columns that lie far from zero but for a placeholder, and so can get no shift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gnndask.graph.graph import NO_LABEL
from gnndask.graph.raw import Labels, RawGraph, counted
from gnndask.graph.shifts import FAR, feature_shift_of, owner_rows

SAMPLED_ROWS = 256
FEWEST_STEPS = 1000  # of float32 across a column's usual values; with fewer, digits are lost


def notes_on_features(raw: RawGraph) -> list[str]:
    """Say which features float32 blurs, though they have no shift."""
    features: Any = raw.features
    if np.can_cast(features.dtype, np.float32):
        return []
    sample = features[np.arange(0, raw.nodes, max(1, raw.nodes // SAMPLED_ROWS))]
    rounded = np.ravel((sample != _rounded(sample)).sum(axis=0))
    return [
        note
        for at in np.flatnonzero(rounded > 1).tolist()
        if _usual(_column(sample, at)) is not None
        for note in notes_on_columns(
            _column(features, at)[owner_rows(raw, at), None],
            [raw.feature_names[at] if raw.feature_names else str(at)],
        )
    ]


def notes_on_targets(labels: Labels) -> list[str]:
    """Say which regression targets float32 blurs, though they have no shift."""
    if labels.targets is None or labels.task != "regression":
        return []
    return notes_on_columns(labels.targets[labels.codes != NO_LABEL], labels.names, "target")


def notes_on_columns(
    values: np.ndarray, names: Sequence[str], noun: str = "feature", unit: str = "node"
) -> list[str]:
    """One note for each column of `values` whose digits a few distant values cost it."""
    if np.can_cast(values.dtype, np.float32):
        return []
    notes = []
    for name, column in zip(names, values.T, strict=True):
        if _usual(column[:: max(1, len(column) // SAMPLED_ROWS)]) is None:
            continue
        if (usual := _usual(column)) is None:
            continue
        others = column[(column < usual[0]) | (column > usual[-1])]
        if not len(others):  # it gets a shift
            continue
        distinct, counts = np.unique(others, return_counts=True)
        commonest = [f"{value:.15g}" for value in distinct[np.argsort(-counts, kind="stable")[:3]]]
        remedy = "Leave it empty or NaN" if noun == "target" else "Replace it with a usual value"
        notes.append(
            f"The {noun} {name!r} loses its last digits in float32: it lies near "
            f"{feature_shift_of(usual):,.15g}, within a range of {usual[-1] - usual[0]:,.6g}, "
            f"but for {counted(len(others), unit)} with {', '.join(commonest)}"
            f"{' and others' * (len(distinct) > 3)}. Is that a placeholder for a missing value? "
            f"{remedy}, and the digits are kept."
        )
    return notes


def _usual(column: np.ndarray) -> np.ndarray | None:
    """Most of a column's distinct values, sorted, if they lie too close together for float32."""
    distinct = np.unique(column).astype(np.float64)
    distinct = distinct[abs(distinct) < np.finfo(np.float32).max]
    if not len(distinct):
        return None
    middle = distinct[len(distinct) // 2]
    usual = distinct[abs(distinct - middle) <= abs(middle) / FAR]
    blurred = usual[-1] - usual[0] < FEWEST_STEPS * float(np.spacing(np.float32(abs(middle))))
    return usual if blurred and 2 * len(usual) > len(distinct) and feature_shift_of(usual) else None


def _rounded(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _column(features: Any, at: int) -> np.ndarray:
    return features[:, [at]].toarray()[:, 0] if issparse(features) else np.asarray(features[:, at])
