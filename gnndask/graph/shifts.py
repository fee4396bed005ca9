"""Numbers that lie far from zero for their spread, such as times, are held less a round number.

Float32 keeps seven digits, so near 1.7e9 it cannot tell values apart that differ by under 64. The
number that is taken off a column is its *shift*.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from gnndask.graph.features import copied_matrix
from gnndask.graph.fingerprint import fingerprint
from gnndask.graph.graph import NO_LABEL, Graph
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import Labels, RawGraph, listed
from gnndask.validation import Finite, checked, require

FAR = 1024  # times a column's range; at that distance, float32 errs by 6e-5 of the range
NOISE = 1e-14  # of their size; values within it differ only by float64's rounding
SAMPLED_ROWS = 64


def shift_of(values: np.ndarray) -> float:
    """A round number amid a column's values if they are far from zero, and otherwise 0."""
    least, most = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    spread, size = most - least, min(abs(least), abs(most))
    if not (NOISE * size < spread < size / FAR and size < float(np.finfo(np.float32).max)):
        return 0.0
    return round((least + most) / 2, -math.floor(math.log10(spread)))


def feature_shift_of(values: np.ndarray) -> float:
    """The shift for a column of features: as `shift_of`, but 0 if float32 holds them exactly."""
    shift = shift_of(values)
    return shift if shift and np.any(values.astype(np.float32) != values) else 0.0


def may_be_far(values: np.ndarray) -> np.ndarray:
    """For each column, whether `shift_of` could be non-zero, given only some or rounded values."""
    least, most = values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        return FAR / 2 * (most - least) < np.minimum(abs(least), abs(most))


def settle_targets(labels: Labels) -> tuple[np.ndarray | None, tuple[float, ...]]:
    """The targets and their shifts: float32 and none, unless some column is far from zero."""
    if labels.targets is None or labels.task != "regression":
        return labels.targets, labels.shifts or ()
    labelled = labels.codes != NO_LABEL
    if (shifts := labels.shifts) is None:
        shifts = tuple(shift_of(column[labelled]) for column in labels.targets.T)
    if any(shifts):
        return labels.targets.astype(np.float64, copy=False), shifts
    return labels.targets.astype(np.float32, copy=False), ()


def without_target_shifts(graph: Graph) -> Graph:
    """The graph with unshifted float32 targets, as a model of version 1 was trained on."""
    if not graph.target_shifts or graph.targets is None:
        return graph
    rounded = np.asarray(graph.targets, np.float32)
    graph = replace(graph, targets=rounded, target_shifts=(), location=None)
    return replace(graph, fingerprint=fingerprint(graph))


def check_target_shifts(shifts: tuple[Any, ...], task: TaskName, outputs: int) -> None:
    """Raises a ValueError unless a saved file has no shifts, or one for each regression target."""
    checked(shifts, tuple[Finite, ...], "list of target shifts")
    sound = task == "regression" and len(shifts) == outputs
    require(sound or not shifts, "its targets' shifts are unusable")


def find_feature_shifts(raw: RawGraph) -> dict[int, float]:
    """The non-zero shifts by feature column, each from the nodes whose type has that column."""
    features: Any = raw.features
    if np.can_cast(features.dtype, np.float32):
        return {}
    sampled = np.zeros(features.shape[1], bool)
    for kind in range(max(1, len(raw.node_types))):
        rows = np.arange(raw.nodes) if raw.types is None else np.flatnonzero(raw.types == kind)
        if len(rows):
            sampled |= may_be_far(_dense(features[rows[:: max(1, len(rows) // SAMPLED_ROWS)]]))
    columns = np.flatnonzero(sampled).tolist()
    shifts = {
        column: feature_shift_of(values[owner_rows(raw, column)])
        for column, values in zip(columns, _dense(features[:, columns]).T, strict=True)
    }
    return {column: shift for column, shift in shifts.items() if shift}


def shifted(raw: RawGraph, shifts: Mapping[int, float]) -> RawGraph:
    """The graph with its features in float64, less the shifts."""
    if not shifts:
        return raw
    given: Any = raw.features
    features: Any = (
        given.astype(np.float64)
        if issparse(given)
        else copied_matrix(given, np.float64, f"Shifting the features of {raw.origin}")
    )
    for column, shift in shifts.items():
        rows = owner_rows(raw, column)
        if issparse(features):
            cells = rows, np.full(len(rows), column)
            features = features - csr_array((np.full(len(rows), shift), cells), features.shape)
        else:
            features[rows, column] -= shift
    return replace(raw, features=features)


def note_on_shifts(raw: RawGraph, shifts: Mapping[int, float]) -> str:
    first, *others = (raw.feature_names[at] if raw.feature_names else str(at) for at in shifts)
    return (
        f"Subtracted {next(iter(shifts.values())):,.15g} from the feature {first!r}, whose last "
        "digits float32 would lose." + f" Likewise for {listed(others)}." * bool(others)
    )


def owner_rows(raw: RawGraph, column: int) -> np.ndarray:
    """The rows of the nodes that have this feature."""
    if raw.types is None:
        return np.arange(raw.nodes)
    return np.flatnonzero(np.array([column in kind.columns for kind in raw.node_types])[raw.types])


def _dense(features: Any) -> np.ndarray:
    return features.toarray() if issparse(features) else features


def unshifted(outputs: np.ndarray, shifts: tuple[float, ...]) -> np.ndarray:
    """A network's outputs in the user's units. Members may lie side by side in the last axis."""
    return outputs + np.tile(shifts, outputs.shape[-1] // len(shifts)) if shifts else outputs
