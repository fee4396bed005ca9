"""The scores of rules that need no training, on the same held-out links."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from gnndask.backends.cpu.pairs import PairKernels
from gnndask.graph.graph import SPLITS
from gnndask.graph.links import Links, starting_in
from gnndask.nn.metrics import METRICS
from gnndask.runtime.links.evaluator import HeldOutLinks
from gnndask.runtime.links.scores import LINKS, link_scores
from gnndask.runtime.scores import Scores

BLOCK = 1 << 22  # counts that are held at a time
MOST_PATHS = 1 << 31  # that are followed, in some seconds
CELLS_PER_PATH = 16  # of a dense block, which take as long


class Rivals:
    """Scores pairs from the training links alone."""

    def __init__(self, links: Links, nodes: int, metric: str) -> None:
        self._links, self._nodes, self._metric = links, nodes, METRICS[metric]
        self._held_out = HeldOutLinks(links, (0, nodes), self._metric)
        ends = tuple(links.directed(links.train).T)
        self._linked = csr_array((np.ones(len(ends[0]), np.float32), ends), (nodes, nodes))
        self._known = self._linked + eye_array(nodes, dtype=np.float32, format="csr")
        self._known.sort_indices()

    def popularity(self) -> dict[str, Scores]:
        """By the target's links or, where a link has no direction, the product of both ends'."""
        degrees, (sources, targets) = self._linked.sum(axis=0), self._held_out.pairs.T
        scores = degrees[targets] * (degrees[sources] if self._links.undirected else 1)
        if not self._metric.ranks_candidates:
            return self._summed(scores, None)
        row, ranked = degrees[self._links.candidates], self._held_out.sources
        return self._summed(
            scores, self._best(ranked, np.broadcast_to(row, (len(ranked), len(row))))
        )

    def common_neighbours(self) -> dict[str, Scores] | None:
        """By the paths of two links, or of three between two types. None if that takes too long."""
        links, pairs, ranked = self._links, self._held_out.pairs, self._held_out.sources
        joined, sources = self._linked.maximum(self._linked.T), np.union1d(pairs[:, 0], ranked)
        two_types = not np.array_equal(links.sources, links.candidates)
        paths = joined @ (joined @ (joined.sum(axis=1) if two_types else np.ones(self._nodes)))
        if paths[sources].sum() + len(sources) * self._nodes / CELLS_PER_PATH > MOST_PATHS:
            return None
        scores, order, lists = np.zeros(len(pairs)), starting_in(pairs, 0, self._nodes), []
        ascending, step = pairs[order, 0], max(1, BLOCK // self._nodes)
        for some in (sources[first : first + step] for first in range(0, len(sources), step)):
            reached = joined[some] @ joined
            counts = (reached @ joined if two_types else reached).toarray()
            own = order[ascending.searchsorted(some[0]) : ascending.searchsorted(some[-1], "right")]
            scores[own] = counts[some.searchsorted(pairs[own, 0]), pairs[own, 1]]
            if self._metric.ranks_candidates:
                lists.append(self._best(some, counts.take(links.candidates, axis=1)))
        best = np.concatenate(lists)[sources.searchsorted(ranked)] if lists else None
        return self._summed(scores, best)

    def _best(self, sources: np.ndarray, scores: np.ndarray) -> np.ndarray:
        known, candidates = self._known[sources], np.ascontiguousarray(self._links.candidates)
        shape = len(sources), min(self._metric.top, len(candidates))
        kept, best = np.full(shape, -np.inf, scores.dtype), np.full(shape, -1, np.int32)
        offsets, nodes = known.indptr.astype(np.int64), known.indices.astype(np.int32)
        PairKernels().keep_best(scores, candidates, offsets, nodes, kept, best)
        return best

    def _summed(self, scores: np.ndarray, best: np.ndarray | None) -> dict[str, Scores]:
        by_split = zip(SPLITS, self._held_out.sums(scores, best)[0], strict=True)
        return {name: link_scores(row, self._metric.name) for name, row in by_split if row[LINKS]}
