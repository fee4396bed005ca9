"""The edges whose classes or values a model learns, in place of those of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gnndask.graph.store_files import StoreFiles, Values

_PREFIX = "links.labelled."
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class LabelledEdges:
    """A row for each edge that has a label. The last three fields are as a `Graph` has them."""

    pairs: np.ndarray  # int32 [edges, 2]: a source and a target
    features: np.ndarray  # float32 [edges, those of their relation]
    labels: np.ndarray
    splits: np.ndarray
    targets: np.ndarray | None = None

    def rows(self, picked: np.ndarray) -> LabelledEdges:
        return replace(self, **{n: a[picked] for n, a in vars(self).items() if a is not None})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {_PREFIX + name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> LabelledEdges | None:
        if f"{_PREFIX}pairs" not in arrays:
            return None
        found: dict[str, Any] = {each.name: arrays.get(_PREFIX + each.name) for each in fields(cls)}
        return cls(**found)


def open_labelled_edges(
    files: StoreFiles, nodes: int, width: int, classes: int, target_dtype: str | None
) -> LabelledEdges:
    """A store's labelled edges. All that a kernel takes for an index is checked."""

    def read(name: str, shape: Any, dtype: str, values: Values | None = None) -> np.ndarray:
        return np.asarray(files.array(_PREFIX + name, shape, dtype, values))

    count = len(pairs := read("pairs", (None, 2), "i4", Values(0, nodes - 1)))
    finite = Values(-_LARGEST, _LARGEST)
    return LabelledEdges(
        pairs,
        read("features", (count, width), "f4"),
        read("labels", (count,), "i4", Values(0, classes - 1)),
        read("splits", (count, 1), "u1", Values(0, 2)),
        read("targets", (count, 1), target_dtype, finite) if target_dtype else None,
    )
