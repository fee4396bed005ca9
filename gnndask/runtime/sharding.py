"""Cuts a model's flat arrays for the workers, and joins their parts again."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from gnndask.graph.graph import Graph
from gnndask.nn.network import Network
from gnndask.nn.value import Nodes
from gnndask.plan.parameters import ParameterLayout


class Sharding:
    """A worker has its own nodes' learned rows, in the graph's order, and all other parameters.

    The whole arrays have every node's row, in the order of the input. An array is of weights, of
    gradients, or of several of those stacked, like the optimiser's moments.
    """

    def __init__(self, network: Network, graph: Graph) -> None:
        self.layout = ParameterLayout(network.parameters)
        self._members: dict[Nodes, np.ndarray] = {}  # by their numbers in the graph
        self._rows: dict[Nodes, np.ndarray] = {}  # each member's row in a whole table
        for nodes in self.layout.node_sets:
            members = np.arange(graph.nodes)
            if nodes.type is not None and graph.types is not None:
                members = np.flatnonzero(graph.types[:] == nodes.type)
            self._members[nodes] = members
            self._rows[nodes] = np.argsort(np.argsort(graph.input_rows[:][members]))

    def cut(self, whole: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The part of the worker that has the nodes from `start` to `stop`."""
        if not self.layout.node_sets:
            return whole
        own, rows = self._of_worker(start, stop)
        part = _zeros_like(whole, self.layout, own)
        for table, shard, at in self._pairs(whole, part, own, rows):
            shard[...] = table[at]
        return part

    def join(self, parts: Sequence[np.ndarray | None], bounds: Sequence[int]) -> np.ndarray:
        """The whole, from the workers' parts. With no learned rows, only the first is needed."""
        assert parts[0] is not None
        if not self.layout.node_sets:
            return parts[0]
        workers = [self._of_worker(*span) for span in pairwise(bounds)]
        whole = _zeros_like(parts[0], workers[0][0], self.layout)
        for part, (own, rows) in zip(parts, workers, strict=True):
            assert part is not None
            for table, shard, at in self._pairs(whole, part, own, rows):
                table[at] = shard
        return whole

    def _of_worker(self, start: int, stop: int) -> tuple[ParameterLayout, dict[Nodes, np.ndarray]]:
        """A worker's layout, and its rows of the tables of each set of nodes."""
        rows = {
            nodes: self._rows[nodes][slice(*np.searchsorted(members, [start, stop]))]
            for nodes, members in self._members.items()
        }
        return self.layout.of_worker(lambda nodes: len(rows[nodes])), rows

    def _pairs(
        self,
        whole: np.ndarray,
        part: np.ndarray,
        own: ParameterLayout,
        rows: dict[Nodes, np.ndarray],
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | slice]]:
        """Each parameter's view of the whole and of the part, and the rows that the part has."""
        for flat, own_flat in zip(np.atleast_2d(whole), np.atleast_2d(part), strict=True):
            for name, table in self.layout.named(flat).items():
                nodes = own.parameters[name].nodes
                yield table, own.view(own_flat, name), rows[nodes] if nodes else slice(None)


def _zeros_like(array: np.ndarray, layout: ParameterLayout, other: ParameterLayout) -> np.ndarray:
    """Zeros for the same parameters in another layout: all of them, or the trained ones."""
    size = other.size if array.shape[-1] == layout.size else other.trained_size
    return np.zeros((*array.shape[:-1], size), array.dtype)
