"""A graph that is known only by its size, and what cutting it would be likely to cost.

Degrees are taken to be log-normal, and training nodes to lie anywhere. A share of the edges go to
any node, by its degree, and the rest stay within their worker. `benchmarks/scaling.py halos` fits
the spread and the share to the benchmark graphs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from gnndask.errors import InputError
from gnndask.forecast.assumptions import GraphSize
from gnndask.forecast.meta_graph import meta_array, meta_edges
from gnndask.graph.cut_sizes import DOUBLINGS, CutSize, CutSizes
from gnndask.graph.graph import TRAIN, VAL, Adjacency, Graph
from gnndask.graph.reach import LARGEST_SUBSET, MAX_HOPS
from gnndask.nn.models import GINE, RGCN, SimpleHGN
from gnndask.nn.network import Model
from gnndask.plan.request import GraphFacts
from gnndask.runtime.job import Job
from gnndask.runtime.rates import ROWS, SAMPLED_EDGES
from gnndask.training.jobs import make_job
from gnndask.training.settings import Settings

DEGREE_SPREAD = 1.1  # the deviation of a degree's logarithm
QUANTILES = 512
COMMUNITY = 8  # its nodes, for each edge of a node


@dataclass(frozen=True)
class GraphModel:
    """A random graph model, for a forecast from a graph's size alone."""

    nodes: int
    edges: int
    features: int
    classes: int
    train_share: float
    far_share: float
    symmetric: bool
    spread: float = DEGREE_SPREAD

    @classmethod
    def of(cls, size: GraphSize, undirected: bool) -> "GraphModel":
        nodes, edges, features, classes = size.counts()
        edges = min(edges * (1 + undirected), nodes * (nodes - 1))
        return cls(nodes, edges, features, classes, size.train_share, size.far_share, undirected)

    def job(self, model: Model, settings: Settings) -> Job:
        """The job for this graph, traced on two nodes of each class and given the real size."""
        if isinstance(model, RGCN | GINE | SimpleHGN) or getattr(model, "edge_attention", None):
            raise InputError("A size says nothing of relations or edge features. Give DATA.")
        count, split = 2 * self.classes, np.repeat(np.array([TRAIN, VAL], np.uint8), self.classes)
        edges, rows = meta_edges(count, 0), np.arange(count, dtype=np.int32)
        features = meta_array(count, self.features, dtype=np.float32)
        labels, names = rows % self.classes, tuple(map(str, range(self.classes)))
        small = Graph(
            edges, edges, meta_array(count), features, labels, split[:, None], rows, names, ""
        )
        job, _ = make_job(model, small, settings)
        subsets = tuple(self._count(chances) for chances in self._subsets)
        training = max(1, round(self.nodes * self.train_share))
        cuts = tuple(map(self.cut_sizes, [*range(len(subsets)), None]))
        facts = GraphFacts(self.nodes, training, subsets, self.symmetric, False, cut_sizes=cuts)
        return replace(job, request=replace(job.request, graph=facts))

    def cut_sizes(self, hops: int | None) -> CutSizes:
        """The expected sizes for the edges into the nodes within so many hops."""
        targets = self._within(hops)
        mass = self._mass(targets)

        def size(ranges: int) -> CutSize:
            far = self._degrees * self.far_share / ranges  # a node's edges to one other range
            pairs, edges = self.nodes * (ranges - 1), self.edges * mass
            sources, sums = -np.expm1(-far * mass), -np.expm1(-far) * targets
            cut = edges * self.far_share * (1 - 1 / ranges)
            rows = pairs * float(sources.mean()), pairs * float(sums.mean())
            return CutSize(edges, cut, *rows, self.spread)

        return tuple(size(1 << doubling) for doubling in range(DOUBLINGS + 1))

    def sample(self) -> Adjacency:
        """Random edges for the first nodes, with the model's locality, to time aggregation on."""
        degree = min(max(1, round(self.edges / self.nodes)), SAMPLED_EDGES)
        rows, community = min(self.nodes, ROWS, SAMPLED_EDGES // degree), COMMUNITY * degree
        random = np.random.default_rng(0)
        sources = random.integers(self.nodes, size=(rows, degree), dtype=np.int32)
        near = random.random(sources.shape, np.float32) >= self.far_share
        firsts = np.arange(rows, dtype=np.int32)[:, None] // community * community
        np.copyto(sources, (firsts + sources % community) % self.nodes, where=near)
        sources.sort()
        return Adjacency(degree * np.arange(rows + 1), sources.reshape(-1), None)

    @cached_property
    def _degrees(self) -> np.ndarray:
        """The degree at each quantile. A node set is each quantile's chance of being in it."""
        normal = [NormalDist().inv_cdf((at + 0.5) / QUANTILES) for at in range(QUANTILES)]
        weights = np.exp(self.spread * np.array(normal))
        return weights * (self.edges / self.nodes / weights.mean())

    @cached_property
    def _subsets(self) -> list[np.ndarray]:
        """The nodes within 0, 1, … hops of a training node, as far as `reach.py` would count."""
        found: list[np.ndarray] = []
        chances = np.full(QUANTILES, self.train_share)
        while chances.mean() <= LARGEST_SUBSET and len(found) <= MAX_HOPS:
            found.append(chances)
            chances = 1 - (1 - self.train_share) * np.exp(-self._degrees * self._mass(chances))
        return found

    def _within(self, hops: int | None) -> np.ndarray:
        return np.ones(QUANTILES) if hops is None else self._subsets[hops]

    def _count(self, chances: np.ndarray) -> int:
        return max(1, round(self.nodes * chances.mean()))

    def _mass(self, chances: np.ndarray) -> float:
        """The share of all edges that end in a set."""
        return float(chances @ self._degrees / self._degrees.sum()) if self.edges else 0.0
