"""The loss on a worker's links, between the model's forward and backward passes.

Each pass deals the candidates out to the slots anew. A link's negatives are in fixed slots, so the
lists that gradients are summed over never change, and nothing is scattered. With `hashed` of
`graph/links.py`, and the nodes' numbers in the graph:

    the slots' order        that of hashed(seed, pass, candidate)
    a link's negative j     the slot hashed(source, target, j) mod candidates
    if uniform, its source  the one numbered hashed(hashed(source, target, j)) mod sources
    its step in an epoch    hashed(source, target) mod steps; with pools or mse, hashed(source)
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gnndask.backends.epilogue import Code, EpilogueOp
from gnndask.backends.protocol import Array
from gnndask.graph.graph import TRAIN
from gnndask.graph.links import hashed, starting_in
from gnndask.plan.program import Result
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import Job
from gnndask.runtime.links.all_pairs import AllPairs
from gnndask.runtime.links.all_rows import AllRows, in_chunks, on_device
from gnndask.runtime.links.decoder import Decoder, Examples, Work, lists_of
from gnndask.runtime.links.dot_decoder import DotDecoder, Pools
from gnndask.runtime.links.mlp_decoder import MlpDecoder
from gnndask.runtime.scores import LOSS


class LinkLoss:
    """Adds the links' losses to the readings, and hands their gradient to the plan."""

    def __init__(self, job: Job, executor: Executor) -> None:
        space, links = executor.space, executor.space.local_graph.shard.links
        assert job.links and links
        self._job, self._objective, self.links = job, job.links, links
        self._candidates = np.asarray(links.candidates)
        self.rows = rows = AllRows(executor, job.network.classes, len(self._candidates))
        self._slot_of = space.zeros((rows.nodes,), np.int32)  # −1 for a node that is no candidate
        self._gradient = space.zeros(rows.table.shape)
        self._sums = executor.readings.on_device.training[:, 0, TRAIN : TRAIN + 1, LOSS : LOSS + 1]
        handed = space.handed_gradient(executor.plan.results[Result("loss")])
        self._hand_over = rows.summing(self._gradient, handed)

        loss, negatives, pooled, uniform = job.links
        self._all_pairs = AllPairs(rows, job.network.decoder_parameters) if loss == "mse" else None
        self._known = None
        if uniform:
            loops = np.column_stack([links.sources, links.sources])
            known, _ = lists_of(np.concatenate([links.directed(links.train), loops]), rows.nodes)
            self._known = (
                on_device(space, known.offsets, np.int64),
                on_device(space, known.neighbours),
            )
        pools = Pools(rows, links, negatives, self._slot_of) if pooled else None
        self.decoder: Decoder = DotDecoder(rows, pools)
        if job.network.decoder:
            self.decoder = MlpDecoder(rows, job.network.decoder_parameters, 1 + negatives)
        own, steps = links.directed(links.train), job.schedule.steps_per_epoch
        own = own[starting_in(own, rows.own.start, rows.own.stop)]
        step_of = hashed(*own.T[: 1 if pooled or self._all_pairs else 2]) % np.uint64(steps)
        self._steps = [self._bind(own[step_of == step]) for step in range(steps)]

    def run(self, step: int, number: int, exchange: Exchange) -> None:
        """For the run's training pass `number`, which is in its step `step`, both from 0."""
        rows, candidates = self.rows, self._candidates
        rows.gather(Result("forward"), exchange)
        shuffled = candidates[np.argsort(hashed(self._job.seed, number, candidates))]
        slot_of = np.full(rows.nodes, -1, np.int32)
        slot_of[shuffled] = np.arange(len(shuffled))
        rows.backend.write(self._slot_of, slot_of)
        rows.fill_slots(shuffled)
        self._steps[step % len(self._steps)]()
        self._hand_over(exchange)

    def _sampled(self, links: np.ndarray, losses: Array, scale: float) -> Work:
        rows, (loss, negatives, pooled, uniform) = self.rows, self._objective
        backend = rows.backend
        pairs = np.repeat(links[:, None], 1 if pooled else 1 + negatives, axis=1)
        drawn = hashed(links[:, :1], links[:, 1:], np.arange(pairs.shape[1] - 1))
        pairs[:, 1:, 1] = drawn % np.uint64(len(rows.slots)) + np.uint64(rows.nodes)
        if uniform:
            sources = np.asarray(self.links.sources)
            pairs[:, 1:, 0] = sources[hashed(drawn) % np.uint64(len(sources))]
        known, held = self._known, on_device(rows.space, pairs if uniform else pairs[:0])

        def compare(scores: Array, some: slice) -> None:
            if known:
                backend.leave_out_links(scores, held[some].reshape(-1, 2), rows.in_slots, *known)
            backend.pair_loss(scores, losses[some], loss, scale)

        return self.decoder.training(Examples(pairs, losses, scale, compare), self._gradient)

    def _bind(self, links: np.ndarray) -> Callable[[], object]:
        job, rows, gradient, sums = self._job, self.rows, self._gradient, self._sums
        scale = job.schedule.steps_per_epoch / job.request.graph.training_nodes
        owners = np.unique(links[:, 0]) if self._all_pairs else links[:, 0]  # of each loss
        backend, losses = rows.backend, rows.space.zeros((len(owners), 1))
        if self._all_pairs:
            decode = self._all_pairs.training(links, losses, scale, gradient)
        else:
            decode = self._sampled(links, losses, scale)
        of_slots = EpilogueOp(Code.ADD, gradient[rows.nodes :], index=self._slot_of)
        add_slots, nodes = backend.epilogue([of_slots]), rows.nodes
        spans = list(pairwise(np.searchsorted(owners, rows.cuts).tolist()))

        def return_slots(some: slice) -> None:
            backend.map(gradient[some], gradient[some], add_slots, some.start)

        def run() -> None:
            decode()
            in_chunks(backend, nodes, return_slots)
            for partition, (first, last) in enumerate(spans):
                if first < last:
                    backend.add_column_sums(losses[first:last], None, sums[partition])

        return backend.record(run)
