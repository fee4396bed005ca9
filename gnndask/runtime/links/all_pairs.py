"""The squared error of every pair of a source and a candidate, with no pair ever formed.

With C the candidates' rows, y a source's row times the decoder's weights, and p the sum of the rows
that it is linked to, its pairs' errors add up to y·CᵀC·y − 2 y·p + its links.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import Array
from gnndask.nn.ops import Parameter
from gnndask.runtime.links.all_rows import AllRows, copy_rows, in_chunks, on_device
from gnndask.runtime.links.decoder import Work, lists_of, new_slabs


class AllPairs:
    """The loss of a dot product, in which the decoder may give each column a weight."""

    def __init__(self, rows: AllRows, decoder: Sequence[Parameter]) -> None:
        self._rows, space, width = rows, rows.space, rows.width
        self._weigh: list[EpilogueOp] = []
        self._of_weights: Array | None = None
        for op in decoder:
            weights = space.parameters.view(space.weights, op.name).reshape(1, width)
            self._weigh = [EpilogueOp(Code.MULTIPLY, weights, Spread.PER_COLUMN)]
            if op.trained:
                self._of_weights = space.parameters.view(space.gradient, op.name).reshape(width)
        self._gram, self._sums = space.zeros((width, width)), space.zeros((2, width), np.float64)
        self._slabs = new_slabs(space, rows.nodes, width)

    def training(self, links: np.ndarray, losses: Array, scale: float, gradient: Array) -> Work:
        """The work that writes the loss of each of the links' sources, and the gradients."""
        rows, gram, sums, of_weights = self._rows, self._gram, self._sums, self._of_weights
        space, backend, nodes, width = rows.space, rows.backend, rows.nodes, rows.width
        sources, places, degrees = np.unique(links[:, 0], return_inverse=True, return_counts=True)
        if not (count := len(sources)):
            cleared = [gradient] if of_weights is None else [gradient, of_weights]
            return partial(_clear, rows, cleared)
        entries = np.column_stack([places, links[:, 1]])
        to_sources = backend.edges(lists_of(entries, count)[0], nodes)
        to_targets = backend.edges(lists_of(entries[:, ::-1], nodes)[0], count)
        positions = np.full(nodes, -1)
        positions[sources] = np.arange(count)
        index, ones = (
            on_device(space, sources),
            on_device(space, np.ones((width, 1)), backend.dtype),
        )
        z, y, p, of_y = (space.zeros((count, width)) for _ in range(4))
        own_slabs, all_slabs, of_slots = (
            new_slabs(space, count, width),
            self._slabs,
            gradient[nodes:],
        )

        def chain(*ops: EpilogueOp) -> object:
            return backend.epilogue(ops)

        def times(factor: float) -> EpilogueOp:
            return EpilogueOp(Code.SCALE, constant=factor)

        copy, weigh, negate, double = (
            chain(),
            chain(*self._weigh),
            chain(times(-1)),
            chain(times(2 * scale)),
        )
        less_linked = chain(EpilogueOp(Code.ADD, p))
        terms = chain(EpilogueOp(Code.ADD, of_y), EpilogueOp(Code.MULTIPLY, y))
        add_links = chain(EpilogueOp(Code.ADD, on_device(space, degrees[:, None], backend.dtype)))
        as_source = EpilogueOp(Code.ADD, of_y, index=on_device(space, positions))
        finish = chain(times(-2 * scale), as_source)

        def of_sources(some: slice) -> None:
            backend.map(rows.table, z[some], copy, 0, index[some])
            backend.map(z[some], y[some], weigh, 0)
            backend.matmul(y[some], gram, of_y[some], False)
            backend.map(of_y[some], of_y[some], less_linked, some.start)
            backend.map(p[some], p[some], terms, some.start)
            backend.matmul(p[some], ones, losses[some], False)
            backend.map(losses[some], losses[some], add_links, some.start)
            backend.map(of_y[some], of_y[some], double, 0)

        def of_candidates(some: slice) -> None:
            backend.matmul(rows.slots[some], gram, of_slots[some], False)
            backend.map(of_slots[some], of_slots[some], double, 0)

        def run() -> None:
            copy_rows(backend, rows.table[:nodes], all_slabs)
            backend.aggregate(to_sources, all_slabs, p, negate, 0)
            backend.add_weight_gradient(rows.slots, rows.slots, gram, True)
            in_chunks(backend, count, of_sources)
            if of_weights is not None:
                backend.add_column_sums(of_y, z, sums, True)
                backend.sum_partials(sums[1:], of_weights, False)
            in_chunks(backend, count, lambda some: backend.map(of_y[some], of_y[some], weigh, 0))
            backend.add_weight_gradient(y, y, gram, True)
            in_chunks(backend, len(of_slots), of_candidates)
            copy_rows(backend, y, own_slabs)
            backend.aggregate(to_targets, own_slabs, gradient[:nodes], finish, 0)

        return run


def _clear(rows: AllRows, arrays: Sequence[Array]) -> None:
    for array in arrays:
        rows.backend.zero(array)
