"""The edges of a graph that has relations or edge features, with parallel edges kept apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class EdgeLists:
    """Each node's edges, by relation and then by neighbour. Self loops are edges like any other."""

    offsets: np.ndarray  # int64 [nodes + 1], from 0
    neighbours: np.ndarray  # int32 [edges]
    weights: np.ndarray | None  # float32 [edges]; None where every weight is 1
    relations: np.ndarray  # uint16 [edges]
    features: np.ndarray  # float32 [edges, width], where the width may be 0
    # int32 [edges]: how many in-edges of the same relation the edge's target has. A mean's gradient
    # needs it at the source, whose worker may not hold the target.
    target_degrees: np.ndarray

    def rows(self, start: int, stop: int) -> EdgeLists:
        """The nodes from `start` to `stop`. Neighbours keep their numbers in the whole graph."""
        offsets = np.asarray(self.offsets[start : stop + 1])
        return self.picked(offsets - offsets[0], slice(int(offsets[0]), int(offsets[-1])))

    def picked(self, offsets: np.ndarray, edges: slice | np.ndarray) -> EdgeLists:
        """Some of the edges, in the lists that `offsets` delimit."""
        _, *per_edge = (getattr(self, field.name) for field in fields(self))
        parts: list[Any] = [None if array is None else array[edges] for array in per_edge]
        return EdgeLists(offsets, *parts)


def owners_of(lists: Any) -> np.ndarray:
    """The row whose list each edge is in, for any lists with `offsets`."""
    offsets = np.asarray(lists.offsets)
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


@dataclass(frozen=True, eq=False)
class Multigraph:
    """Every edge in both orders. Each is also an edge or a self loop of the merged graph."""

    incoming: EdgeLists
    outgoing: EdgeLists
    relations: tuple[str, ...]  # none if the edges only have features; all are then of number 0
    feature_names: tuple[str, ...]
    # bool [edges], in the order of `incoming`: the reverses that building added, if it added any
    added: np.ndarray | None = None

    @classmethod
    def from_edges(
        cls,
        nodes: int,
        sources: np.ndarray,
        targets: np.ndarray,
        *,
        weights: np.ndarray | None = None,
        relations: np.ndarray | None = None,
        features: np.ndarray | None = None,
        relation_names: Sequence[str] = (),
        feature_names: Sequence[str] = (),
        added: np.ndarray | None = None,
    ) -> Multigraph:
        """Sort edges that are in the graph's node order. Parallel ones stay in the given order."""
        count = len(sources)
        kinds = np.zeros(count, np.uint16) if relations is None else relations.astype(np.uint16)
        values = np.empty((count, 0)) if features is None else features
        pairs = targets.astype(np.int64) << 16 | kinds
        _, pair_of, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        degrees = sizes.astype(np.int32)[pair_of]

        def lists(owners: np.ndarray, neighbours: np.ndarray) -> EdgeLists:
            order = np.lexsort((neighbours, kinds, owners))
            return EdgeLists(
                np.append(0, np.cumsum(np.bincount(owners, minlength=nodes))).astype(np.int64),
                neighbours[order].astype(np.int32),
                None if weights is None else weights[order].astype(np.float32),
                kinds[order],
                values[order].astype(np.float32, copy=False),
                degrees[order],
            )

        sides = lists(targets, sources), lists(sources, targets)
        marks = None if added is None else added[np.lexsort((sources, kinds, targets))]
        return cls(*sides, tuple(relation_names), tuple(feature_names), marks)

    @property
    def edges(self) -> int:
        return len(self.incoming.neighbours)

    def rows(self, start: int, stop: int) -> Multigraph:
        """The edges into and out of the nodes from `start` to `stop`."""
        sides = (side.rows(start, stop) for side in (self.incoming, self.outgoing))
        return Multigraph(next(sides), next(sides), self.relations, self.feature_names)
