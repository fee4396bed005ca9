"""A row for each relation and node that has edges of it: never more rows than edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnndask.graph.graph import Adjacency
from gnndask.graph.multigraph import owners_of
from gnndask.graph.views import AttributedEdges


class RelationRows(NamedTuple):
    """Some nodes' lists of edges, split by relation. Rows are by relation, and then by node."""

    nodes: np.ndarray  # int32 [rows]
    bounds: np.ndarray  # [relations + 1]: where each relation's rows begin
    sides: Sequence[Adjacency]  # each row's edges, from each of the lists that were split


def split_by_relation(sides: Sequence[AttributedEdges], relations: Sequence[int]) -> RelationRows:
    """Split lists of the same nodes, whose edges all have one of these ascending relations."""
    keys = [side.relations.astype(np.int64) << 32 | owners_of(side) for side in sides]
    rows = np.unique(np.concatenate(keys))
    lists = []
    for side, own in zip(sides, keys, strict=True):
        order = np.argsort(side.relations.astype(np.uint16), kind="stable")  # a radix sort
        offsets = np.append(np.searchsorted(own[order], rows), len(order))
        weights = None if side.weights is None else side.weights[order]
        lists.append(Adjacency(offsets, side.neighbours[order], weights))
    bounds = np.append(np.searchsorted(rows >> 32, relations), len(rows))
    return RelationRows((rows & 0xFFFFFFFF).astype(np.int32), bounds, lists)
