"""The dot product of two rows. Its gradient is an aggregation, weighted by the scores' gradient."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from gnndask.backends.epilogue import Code, EpilogueOp
from gnndask.backends.protocol import Array
from gnndask.graph.links import Links
from gnndask.graph.partition import even_cuts
from gnndask.runtime.links.all_rows import AllRows, copy_rows, in_chunks, on_device
from gnndask.runtime.links.decoder import Examples, Work, lists_of, new_slabs

MOST_SOURCES = 8192  # in one product with a pool


class DotDecoder:
    """The `Decoder` with no parameters."""

    def __init__(self, rows: AllRows, pools: "Pools | None" = None) -> None:
        self._rows, self._pools, self._backend = rows, pools, rows.backend

    def scoring(self, pairs: np.ndarray, out: Array) -> Work:
        backend, table, held = self._backend, self._rows.table, on_device(self._rows.space, pairs)

        def run(some: slice) -> None:
            backend.pair_products(table, held[some], out[some])

        return partial(in_chunks, backend, len(pairs), run)

    def training(self, examples: Examples, gradient: Array) -> Work:
        backend, space, table = self._backend, self._rows.space, self._rows.table
        (links, width, _), pairs = examples.pairs.shape, examples.pairs.reshape(-1, 2)
        scores = space.zeros((len(pairs),))
        score, slabs = self.scoring(pairs, scores), self._slabs
        summed = slabs.shape[1]
        lists, order = lists_of(np.concatenate([pairs, pairs[:, ::-1]]), summed)
        edges = backend.edges(replace(lists, weights=np.zeros(len(order), backend.dtype)), summed)
        pair_of_edge = on_device(space, order % max(1, len(pairs)))

        def compare(some: slice) -> None:
            examples.compare(scores.reshape(links, width)[some], some)

        def weigh(some: slice) -> None:
            backend.set_edge_weights(edges, scores, pair_of_edge[some], some.start)

        loss: Work = partial(in_chunks, backend, links, compare)
        finish = backend.epilogue([])
        if self._pools:
            loss, from_pools = self._pools.bind(examples, scores, gradient[summed:])
            finish = backend.epilogue([from_pools])

        def run() -> None:
            score()
            loss()
            in_chunks(backend, len(pair_of_edge), weigh)
            copy_rows(backend, table, slabs)
            backend.aggregate(edges, slabs, gradient[:summed], finish, 0)

        return run

    @cached_property
    def _slabs(self) -> Array:
        """For the rows that the pairs name, which with pools are no slots."""
        rows = self._rows
        return new_slabs(rows.space, rows.nodes if self._pools else len(rows.table), rows.width)


class Pools:
    """Softmax over shared negatives. The slots are cut into pools, and the sources take turns.

    So every candidate is a negative in every step, and each pool is scored by dense products.
    """

    def __init__(self, rows: AllRows, links: Links, size: int, slot_of: Array) -> None:
        self._rows, self._sources, self._slot_of = rows, np.asarray(links.sources), slot_of
        space, backend, slots = rows.space, rows.backend, len(rows.slots)
        self._cuts = even_cuts(slots, -(-slots // size))
        own = np.diff(np.searchsorted(self._sources, (rows.own.start, rows.own.stop))).item()
        in_pool = own // (len(self._cuts) - 1) + 1
        self._batch = max(1, min(backend.batch_rows // 4, MOST_SOURCES, in_pool))
        self._scratch = [
            [space.zeros((self._batch, width)) for width in (rows.width, min(size, slots))]
            for _ in range(backend.threads)
        ]
        self._gradient = space.zeros((max(1, own), rows.width))  # of the sources, pool by pool

    def bind(self, examples: Examples, scores: Array, of_slots: Array) -> tuple[Work, EpilogueOp]:
        """The work of the loss, and the op that adds its gradient to the sources' rows."""
        rows, cuts, batch, gradient = self._rows, self._cuts, self._batch, self._gradient
        space, backend, table, slots = rows.space, rows.backend, rows.table, rows.slots
        nodes, firsts, counts = np.unique(
            examples.pairs[:, 0, 0], return_index=True, return_counts=True
        )
        pools = np.searchsorted(self._sources, nodes) % (len(cuts) - 1)
        order = np.argsort(pools, kind="stable")
        bounds = np.searchsorted(pools[order], range(len(cuts))).tolist()
        index = on_device(space, nodes[order])
        sources = on_device(space, np.column_stack([nodes, firsts, firsts + counts])[order])
        positions = np.full(rows.nodes, -1)
        positions[nodes[order]] = np.arange(len(nodes))
        copy, scratch, slot_of = backend.epilogue([]), self._scratch, self._slot_of

        def run_pool(pool: int, thread: int) -> None:
            span = slice(cuts[pool], cuts[pool + 1])
            backend.zero(of_slots[span])
            for first in range(bounds[pool], bounds[pool + 1], batch):
                some = slice(first, min(first + batch, bounds[pool + 1]))
                own, logits = (each[: some.stop - first] for each in scratch[thread])
                logits = logits[:, : span.stop - span.start]
                backend.map(table, own, copy, 0, index[some])
                backend.matmul(own, slots[span], logits, True)
                given = sources[some], slot_of, span.start, scores, examples.losses
                backend.pool_loss(logits, *given, examples.scale)
                backend.matmul(logits, slots[span], gradient[some], False)
                backend.add_weight_gradient(logits, own, of_slots[span])

        added = EpilogueOp(Code.ADD, gradient, index=on_device(space, positions))
        return partial(backend.run_chunks, run_pool, len(cuts) - 1), added
