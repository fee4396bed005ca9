"""The nodes of a graph by type and id, to find them again in another graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gnndask.graph.graph import Graph
from gnndask.graph.texts import Texts

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class NodeIds:
    """Each node's id and type, in the order of the input."""

    ids: np.ndarray | Texts | None  # None means row numbers
    types: np.ndarray  # uint8: an index into `type_names`, or zeros
    type_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, graph: Graph) -> NodeIds:
        types = np.zeros(graph.nodes, np.uint8)
        if graph.types is not None:
            types[graph.input_rows[:]] = graph.types[:]
        return cls(graph.ids, types, tuple(kind.name for kind in graph.node_types))

    def rows_of(self, node_type: int | None) -> np.ndarray:
        """The input rows of the nodes of a type, or of all nodes."""
        if node_type is None:
            return np.arange(len(self.types))
        return np.flatnonzero(self.types == node_type)

    def places_in(self, node_type: int | None) -> np.ndarray:
        """For each input row, its place in `rows_of` that type, or UNKNOWN."""
        places, rows = np.full(len(self.types), UNKNOWN), self.rows_of(node_type)
        places[rows] = np.arange(len(rows))
        return places

    def find(self, others: NodeIds) -> np.ndarray:
        """For each of the other nodes, the input row of the same node here, or UNKNOWN.

        Ids are matched as text, so 7 and "7" are the same. Types count only if both have them.
        If neither has ids, a node is known by its place among those of its type.
        """
        pairs: list[tuple[int | None, int | None]] = [(None, None)]
        if self.type_names and others.type_names:
            shared = set(self.type_names) & set(others.type_names)
            pairs = [(self.type_names.index(n), others.type_names.index(n)) for n in shared]
        found = np.full(len(others.types), UNKNOWN)
        ids = [None if each.ids is None else np.asarray(each.ids) for each in (self, others)]
        for own, other in pairs:
            rows = self.rows_of(own), others.rows_of(other)
            keys = [at if each is None else each[at] for each, at in zip(ids, rows, strict=True)]
            if self.ids is None and others.ids is None:  # new nodes of one type move no others
                keys = [np.arange(len(at)) for at in rows]
            if keys[0].dtype != keys[1].dtype:
                keys = [np.fromiter(map(str, each), object, len(each)) for each in keys]
            if np.array_equal(keys[0], keys[1]):
                found[rows[1]] = rows[0]
            else:
                _, here, there = np.intersect1d(keys[0], keys[1], return_indices=True)
                found[rows[1][there]] = rows[0][here]
        return found


def id_type_names(graph: Graph) -> tuple[str, ...]:
    """The names of the node types if each has ids of its own, as with a table for each."""
    return tuple(kind.name for kind in graph.node_types if "node_roles" in graph.feature_recipe)


def id_types(graph: Graph, nodes: np.ndarray | slice) -> np.ndarray | None:
    """These nodes' types by name, where an id does not say enough without; otherwise None."""
    if graph.types is None or not (names := id_type_names(graph)):
        return None
    return np.array(names, object)[graph.types[:][nodes]]


def numbers_in(graph: Graph, other: Graph) -> np.ndarray:
    """For each node of the other graph, the number of the same node in this one, or UNKNOWN."""
    rows = NodeIds.of(graph).find(NodeIds.of(other))[other.input_rows[:]]
    return np.append(np.argsort(graph.input_rows[:]), UNKNOWN)[rows].astype(np.int32)
