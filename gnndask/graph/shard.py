"""A shard is the range of nodes that one worker holds: all its partitions together."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gnndask.graph.graph import NO_LABEL, Adjacency, Graph

BLOCK_BYTES = 1 << 23


@dataclass(frozen=True, eq=False)
class Shard:
    """A `Graph`'s fields, cut to one worker's nodes.

    `splits` is one stored split, and `targets` are float32, less their shifts.
    """

    incoming: Adjacency
    outgoing: Adjacency
    loops: np.ndarray
    features: np.ndarray | csr_array
    labels: np.ndarray
    splits: np.ndarray
    input_rows: np.ndarray
    targets: np.ndarray | None = None
    types: np.ndarray | None = None
    feature_scales: np.ndarray | None = None  # still to be applied, so that no copy is made early

    @classmethod
    def cut(cls, graph: Graph, start: int, stop: int, split: int) -> Shard:
        incoming = graph.incoming.rows(start, stop)
        return cls(
            incoming,
            incoming if graph.symmetric else graph.outgoing.rows(start, stop),
            graph.loops[start:stop],
            graph.features[start:stop],
            graph.labels[start:stop],
            np.ascontiguousarray(graph.splits[start:stop][:, split]),
            graph.input_rows[start:stop],
            _targets(graph, slice(start, stop)),
            None if graph.types is None else graph.types[start:stop],
        )

    def normalized(self) -> Shard:
        """This shard with each node's features divided by their L1 norm, unless that is zero."""
        features = self.features
        if isinstance(features, csr_array):
            scales = np.repeat(_scales(features), np.diff(features.indptr))
            parts = features.data * scales, features.indices, features.indptr
            return replace(self, features=csr_array(parts, features.shape))
        scales = np.empty(len(features), np.float32)
        for rows in blocks_of(features, len(features)):
            scales[rows] = _scales(features[rows])
        return replace(self, feature_scales=scales)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The shard as bare arrays, which Dask sends without pickling."""
        arrays = {name: getattr(self, name) for name in _NODE_ARRAYS}
        for side in ("incoming",) if self.outgoing is self.incoming else ("incoming", "outgoing"):
            parts = vars(getattr(self, side)).items()
            arrays |= {f"{side}.{name}": part for name, part in parts if part is not None}
        if isinstance(self.features, csr_array):
            arrays |= {name: getattr(self.features, name) for name in _SPARSE_PARTS}
        else:
            arrays["features"] = self.features
        return {name: np.asarray(array) for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Shard:
        sides = [
            Adjacency(
                arrays[f"{side}.offsets"],
                arrays[f"{side}.neighbours"],
                arrays.get(f"{side}.weights"),
            )
            for side in ("incoming", "outgoing")
            if f"{side}.offsets" in arrays
        ]
        features = arrays.get("features")
        if features is None:
            *parts, shape = (arrays[name] for name in _SPARSE_PARTS)
            features = csr_array(tuple(parts), tuple(shape))
        nodes = {name: arrays[name] for name in _NODE_ARRAYS if name in arrays}
        return cls(sides[0], sides[-1], features=features, **nodes)


_NODE_ARRAYS = ("loops", "labels", "splits", "input_rows", "targets", "types")
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def _targets(graph: Graph, rows: slice) -> np.ndarray | None:
    if graph.targets is None:
        return None
    if not graph.target_shifts:
        return graph.targets[rows]
    targets = (graph.targets[rows] - graph.target_shifts).astype(np.float32)
    targets[graph.labels[rows] == NO_LABEL] = 0
    return targets


def _scales(features: np.ndarray | csr_array) -> np.ndarray:
    sums = np.asarray(abs(features).sum(axis=1, dtype=np.float64))
    return (1 / np.where(sums > 0, sums, 1)).astype(np.float32)


def blocks_of(features: Any, rows: int) -> Iterator[slice]:
    """Yield slices over the first `rows` rows, releasing the features' pages after each."""
    step = max(1, BLOCK_BYTES // (4 * features.shape[1]))
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))
        release_pages(features)


def mapping_of(array: Any) -> mmap.mmap | None:
    """The store's file that holds an array, if its pages can be let go."""
    while isinstance(array, np.ndarray):
        array = array.base
    if not (isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED")):
        return None
    with memoryview(array) as view:
        return array if view.readonly else None


def release_pages(array: Any) -> None:
    """Take a store's file out of the resident memory. It is read again if it is touched."""
    if (mapping := mapping_of(array)) is not None:
        mapping.madvise(mmap.MADV_DONTNEED)
