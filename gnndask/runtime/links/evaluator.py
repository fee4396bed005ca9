"""Scores the held-out links. Each belongs to its source's partition."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gnndask.graph.graph import SPLITS, VAL
from gnndask.graph.links import HeldOut, Links, starting_in
from gnndask.nn.metrics import METRICS, Metric
from gnndask.plan.plan import Phase
from gnndask.plan.program import Result
from gnndask.runtime.evaluator import Evaluator
from gnndask.runtime.exchange import Exchange, all_reduce
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Evaluation, Job
from gnndask.runtime.links.all_rows import AllRows
from gnndask.runtime.links.loss import LinkLoss
from gnndask.runtime.links.scores import SUMS, link_terms, source_terms
from gnndask.runtime.links.top_targets import TopTargets
from gnndask.runtime.readings import EpochSums


class HeldOutLinks:
    """The held-out links that start in some partitions: what to score, and the sums of that."""

    def __init__(self, links: Links, cuts: tuple[int, ...], metric: Metric) -> None:
        self._cuts, self._top, span = cuts, metric.top, (cuts[0], cuts[-1])
        self._compared = [_compared(each, *span) for each in links.held_out]
        self.pairs = np.concatenate([p.reshape(-1, 2) for both in self._compared for p in both])
        wanted = (links.directed(each.pairs) for each in links.held_out)
        self._wanted = [pairs[starting_in(pairs, *span)] for pairs in wanted]
        self.sources = np.unique(np.concatenate(self._wanted)[:, 0])  # whose best targets count

    def sums(self, scores: np.ndarray, best: np.ndarray | None) -> np.ndarray:
        """[partitions, splits, SUMS], from the scores of `pairs` and any lists of `sources`."""
        sums = np.zeros((len(self._cuts) - 1, len(SPLITS), SUMS))
        for split, (pairs, negatives) in enumerate(self._compared, VAL):
            own, others, scores = np.split(scores, np.cumsum([len(pairs), negatives.size // 2]))
            terms = link_terms(own, others.reshape(negatives.shape[:-1]), self._top)
            sums[:, split] = self._by_partition(pairs[:, 0], terms)
            if best is not None:
                terms = source_terms(self.sources, best, self._wanted[split - VAL])
                sums[:, split] += self._by_partition(self.sources, terms)
        return sums

    def _by_partition(self, sources: np.ndarray, terms: np.ndarray) -> list[np.ndarray]:
        return [terms[a:b].sum(axis=0) for a, b in pairwise(np.searchsorted(sources, self._cuts))]


def _compared(held_out: HeldOut, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Some sources' links, and their negatives: shared pairs, or a row of pairs for each."""
    rows = starting_in(pairs := np.asarray(held_out.pairs), start, stop)
    if not held_out.own_negatives.shape[1]:
        return pairs[rows], np.asarray(held_out.negatives)
    ends = np.broadcast_arrays(pairs[rows, :1], np.asarray(held_out.own_negatives)[rows])
    return pairs[rows], np.stack(ends, axis=2)


class PairEvaluator(Evaluator):
    """An `Evaluator` that gathers all nodes' rows, and has a decoder score pairs of them."""

    _rows: AllRows
    _score_pairs: Callable[[], object]

    def start_evaluation(self, exchange: Exchange) -> None:
        self._executor.run(Phase.SHARED, exchange)
        self._executor.run(Phase.EVALUATE, exchange)
        self._rows.gather(Result("output", "logits"), exchange)
        self._score_pairs()

    def try_scores(self) -> None:
        """All that it needs of the device has been allocated."""


class LinkEvaluator(PairEvaluator):
    """The `Evaluator` of a run on links. It scores no training link."""

    def __init__(self, job: Job, executor: Executor, loss: LinkLoss) -> None:
        super().__init__(job, executor)
        links, rows, decoder = loss.links, loss.rows, loss.decoder
        self._rows, self._top, metric = rows, None, METRICS[job.schedule.metric]
        self._held_out = held_out = HeldOutLinks(links, rows.cuts, metric)
        self._pair_scores = executor.space.zeros((len(held_out.pairs),))
        self._score_pairs = rows.backend.record(decoder.scoring(held_out.pairs, self._pair_scores))
        if metric.ranks_candidates:
            known = links.directed(links.train)
            self._top = TopTargets(rows, links.candidates, held_out.sources, known, metric.top)

    def finish_evaluation(self, sums: EpochSums, exchange: Exchange) -> Evaluation:
        meter, scores = self._executor.meter, self._backend.read(self._pair_scores)
        meter.start()
        own = self._held_out.sums(scores, self._top.find()[0] if self._top else None)[:, None]
        if not np.isfinite(scores).all():
            own[:] = np.nan
        with meter.waiting():
            (totals,) = all_reduce(exchange, own.sum(axis=0))
        return Evaluation(own, totals, np.full(totals.shape[:2], np.nan))
