"""How many edges and rows would cross between workers, estimated from a sample of the nodes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gnndask.graph.edges import check_neighbours, within
from gnndask.graph.graph import Adjacency, Graph
from gnndask.graph.partition import partition

DOUBLINGS = 9  # the sizes are for 1, 2, 4, … 512 ranges of nodes
RUNS = 64  # of consecutive nodes, since a remote store is read by ranges
SAMPLED_EDGES = 1 << 17


class CutSize(NamedTuple):
    """What a cut into ranges does to the edges into some targets, over the whole graph."""

    edges: float = 0.0  # cut or not
    cut_edges: float = 0.0
    sources: float = 0.0  # rows, if each source goes to each other range that reads it
    targets: float = 0.0  # rows, if each target gets one sum from each other range
    spread: float = 0.0  # of the degrees: the deviation of their logarithm, were they log-normal

    def reversed(self) -> "CutSize":
        return self._replace(sources=self.targets, targets=self.sources)


CutSizes = tuple[CutSize, ...]  # for 1, 2, 4, … ranges


def interpolate(sizes: CutSizes, ranges: int) -> CutSize:
    at, known = np.log2(ranges), range(len(sizes))
    return CutSize(*(float(np.interp(at, known, each)) for each in zip(*sizes, strict=True)))


def sample_cut_sizes(
    graph: Graph, hops: np.ndarray, subsets: Iterable[int]
) -> tuple[CutSizes, ...]:
    """The sizes for the targets in each of these subsets, and last for all nodes."""
    length = max(1, min(SAMPLED_EDGES * graph.nodes // max(graph.edges, graph.nodes), graph.nodes))
    length = -(-length // RUNS)
    starts = np.unique(np.linspace(0, graph.nodes - length, RUNS).astype(np.int64))
    per_node = graph.nodes / (len(starts) * length)
    bounds = partition(graph, 1 << DOUBLINGS).cuts
    pulled = _Sample(graph.incoming, starts, length, bounds)
    pushed = pulled if graph.symmetric else _Sample(graph.outgoing, starts, length, bounds)
    spread = min(map(_spread, {graph.incoming, graph.outgoing}))
    per_edge = graph.edges / max(1, len(pulled.nodes))  # whatever hubs the sample has or lacks

    def sizes(limit: int | None) -> CutSizes:
        into = within(hops[pulled.nodes], limit)
        cut, targets = pulled.count(into)
        _, sources = pushed.count(within(hops[pushed.neighbours], limit))
        edges = float(into.sum() * per_edge)
        table = np.stack([cut * per_edge, sources * per_node, targets * per_node], axis=1)
        return tuple(CutSize(edges, a, b, c, spread) for a, b, c in table.tolist())

    return tuple(map(sizes, [*subsets, None]))


def _spread(edges: Adjacency) -> float:
    degrees = np.diff(edges.offsets[:])
    beyond_chance = (degrees.var() - degrees.mean()) / (degrees.mean() or 1) ** 2
    return float(np.sqrt(np.log1p(max(0, beyond_chance))))


class _Sample:
    """The edges of some runs of nodes, or every `step`-th of them where there are hubs."""

    def __init__(
        self, edges: Adjacency, starts: np.ndarray, length: int, bounds: tuple[int, ...]
    ) -> None:
        runs = [edges.rows(start, start + length) for start in starts.tolist()]
        step = 1 + sum(len(run.neighbours) for run in runs) // (8 * SAMPLED_EDGES)
        rows = [
            np.searchsorted(run.offsets, np.arange(0, len(run.neighbours), step), "right") - 1
            for run in runs
        ]
        self.nodes = np.concatenate([at + each for at, each in zip(starts, rows, strict=True)])
        self.neighbours = np.concatenate([run.neighbours[::step] for run in runs])
        check_neighbours(self.neighbours, bounds[-1])
        self._own, self._other = (
            np.searchsorted(bounds, ends, "right") - 1 for ends in (self.nodes, self.neighbours)
        )

    def count(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By doubling: the chosen edges that are cut, and their pairs of node and other range."""
        nodes, own, other = self.nodes[chosen], self._own[chosen], self._other[chosen]
        # Two ranges differ from the doubling on that their numbers' highest unequal bit gives.
        cut_from = _first_doubling(own ^ other)
        # Neighbours ascend, so an edge opens a new pair if its range is not that of the one before.
        new_from = _first_doubling(other ^ np.roll(other, 1)) * (np.diff(nodes, prepend=-1) == 0)
        cut, pairs = (
            np.bincount(each, minlength=DOUBLINGS + 2).cumsum()[:-1]
            for each in (cut_from, np.maximum(cut_from, new_from))
        )
        return cut, pairs


def _first_doubling(differences: np.ndarray) -> np.ndarray:
    return DOUBLINGS + 1 - np.frexp(differences)[1]
