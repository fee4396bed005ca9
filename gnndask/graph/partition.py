"""Partitions are ranges of the node order, and each worker holds a run of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnndask.graph.graph import Graph

# A node's share of the dense work takes about as long as aggregating this many edges.
EDGES_PER_NODE = 50


@dataclass(frozen=True)
class Partitioning:
    """The node ranges of the partitions, and the partitions of each worker."""

    cuts: tuple[int, ...]  # partition p holds the nodes from cuts[p] up to cuts[p + 1]
    firsts: tuple[int, ...]  # worker w holds the partitions from firsts[w] up to firsts[w + 1]

    @property
    def workers(self) -> int:
        return len(self.firsts) - 1

    @property
    def bounds(self) -> tuple[int, ...]:
        """Worker w holds the nodes from bounds[w] up to bounds[w + 1]."""
        return tuple(self.cuts[first] for first in self.firsts)

    def nodes_of(self, worker: int, group: int = 1) -> tuple[int, int]:
        """The range of nodes of a worker, or of its group of so many consecutive workers."""
        first = worker - worker % group
        return self.cuts[self.firsts[first]], self.cuts[self.firsts[first + group]]

    def partitions_of(self, worker: int) -> range:
        return range(self.firsts[worker], self.firsts[worker + 1])

    def cuts_of(self, worker: int) -> tuple[int, ...]:
        return self.cuts[self.firsts[worker] : self.firsts[worker + 1] + 1]


def even_cuts(count: int, parts: int) -> tuple[int, ...]:
    return tuple(count * part // parts for part in range(parts + 1))


def edges_before(graph: Graph) -> np.ndarray:
    """For each node and the end, the mean of the in-edges and the out-edges of earlier nodes."""
    return (np.asarray(graph.incoming.offsets) + np.asarray(graph.outgoing.offsets)) / 2


def partition(graph: Graph, partitions: int, workers: int = 1) -> Partitioning:
    """Cut so that the workers have equal work, and so have the partitions of each."""
    work = _work_before(graph)
    firsts = [partitions * worker // workers for worker in range(workers + 1)]
    return _cut(work, firsts, np.linspace(0, work[-1], workers + 1))


def with_bounds(graph: Graph, firsts: Sequence[int], bounds: Sequence[int]) -> Partitioning:
    """Each worker gets the nodes between its bounds, in partitions of equal work."""
    work = _work_before(graph)
    return _cut(work, firsts, work[list(bounds)])


def in_same_shares(graph: Graph, like: Graph, partitioning: Partitioning) -> Partitioning:
    """Give each worker the share of the work that a partitioning of another graph gives it."""
    work, other = _work_before(graph), _work_before(like)
    return _cut(work, partitioning.firsts, other[list(partitioning.bounds)] / other[-1] * work[-1])


def _work_before(graph: Graph) -> np.ndarray:
    return edges_before(graph) + EDGES_PER_NODE * np.arange(graph.nodes + 1)


def _cut(work: np.ndarray, firsts: Sequence[int], at_bounds: np.ndarray) -> Partitioning:
    shares = np.interp(np.arange(firsts[-1] + 1), firsts, at_bounds)
    cuts = np.searchsorted(work, shares - EDGES_PER_NODE / 2)
    return Partitioning(tuple(cuts.tolist()), tuple(firsts))
