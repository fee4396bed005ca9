"""R-GCN's products, for any backend: one relation at a time, and a batch of its rows at a time.

A row is a node that has edges of the relation. Its neighbours are summed, multiplied and added to
the node's result while they are in the cache. So the work follows the edges, however many
relations there are, and nothing is stored for a row.
"""

from collections.abc import Iterator, Sequence
from functools import partial, partialmethod
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gnndask.backends.protocol import Array, Backend, Edges, Side
from gnndask.graph.partition import even_cuts

ROWS_PER_CHUNK = 256
ROWS_PER_PARTIAL = 2048  # fewer are not worth a partial gradient of their own


class RelationLists(NamedTuple):
    """`RelationRows` on a device."""

    edges: Sequence[Edges]  # of each side
    nodes: Array
    nodes_on_host: np.ndarray
    bounds: Sequence[int]


class RelationScratch(NamedTuple):
    """The memory that these products work in."""

    batches: Array  # [threads, 2, rows, width]
    partials: Array  # [chunks, a weight matrix's size or more]


class RelationWeights(NamedTuple):
    """What these kernels take besides the rows. The sides' edges are those of `lists`."""

    weights: Array  # [relations · inputs, outputs]
    lists: RelationLists
    scratch: RelationScratch

    def spans(self, start: int, stop: int) -> Iterator[tuple[slice, int, int]]:
        """For each relation that these nodes have: its rows of the weights, and of the lists."""
        bounds, nodes = self.lists.bounds, self.lists.nodes_on_host
        each = len(self.weights) // (len(bounds) - 1)
        for number, (low, high) in enumerate(pairwise(bounds)):
            span = np.array([start, stop], nodes.dtype)  # or the search would copy the nodes
            first, last = (low + np.searchsorted(nodes[low:high], span)).tolist()
            if first < last:
                yield slice(number * each, (number + 1) * each), first, last

    def batch(self, thread: int, which: int, rows: int, width: int) -> Array:
        whole = self.scratch.batches[thread, which].reshape(-1)
        return whole[: rows * width].reshape(rows, width)


def multiply_by_relation(
    backend: Backend,
    sides: Sequence[Side],
    own: Sequence[Array],
    out: Array,
    start: int,
    how: RelationWeights,
    transposed: bool = False,
) -> None:
    """x | nothing.  out = Σ_r (Σ weight · x[u] over the edges of relation r) · W_r, or · W_rᵀ."""
    inner, width = sides[0].rows[0].shape[1], out.shape[1]

    def clear(first: int, last: int, *_: int) -> None:
        backend.zero(out[first:last])

    def run(weight: Array, first: int, last: int, _: int, thread: int) -> None:
        sums, products = (
            how.batch(thread, at, last - first, n) for at, n in enumerate((inner, width))
        )
        backend.sum_neighbours(sides, sums, first)
        backend.matmul(sums, weight, products, transposed)
        backend.add_to_rows(products, out, how.lists.nodes[first:last], start)

    backend.run_batches(clear, _cuts(0, len(out), backend.chunks), len(out), _nothing)
    for rows, first, last in how.spans(start, start + len(out)):
        cuts, batch = _cuts(first, last, backend.chunks), how.scratch.batches.shape[2]
        backend.run_batches(partial(run, how.weights[rows]), cuts, batch, _nothing)


def add_relation_gradients(
    backend: Backend,
    sides: Sequence[Side],
    own: Sequence[Array],
    out: Array,
    start: int,
    how: RelationWeights,
) -> None:
    """g | x.  Relation r's part of `out` += Σ_u x[u]ᵀ · (Σ weight · g[v] over u's edges of r)."""
    (x,), width, batch = own, out.shape[1], how.scratch.batches.shape[2]

    def run(totals: Array, first: int, last: int, chunk: int, thread: int) -> None:
        sums, rows = (
            how.batch(thread, at, last - first, n) for at, n in enumerate((width, x.shape[1]))
        )
        backend.sum_neighbours(sides, sums, first)
        backend.take_rows(x, rows, how.lists.nodes[first:last], start)
        backend.add_weight_gradient(rows, sums, totals[chunk])

    def clear(partials: Array, chunk: int) -> None:
        backend.zero(partials[chunk])

    for rows, first, last in how.spans(start, start + len(x)):
        total = out[rows]
        wanted = max(backend.threads, (last - first) // ROWS_PER_PARTIAL)
        cuts = _cuts(first, last, min(wanted, len(how.scratch.partials)))
        if len(cuts) == 2:
            backend.run_batches(partial(run, total[None]), cuts, batch, _nothing)
            continue
        shape = len(cuts) - 1, *total.shape
        partials = how.scratch.partials.reshape(-1)[: shape[0] * total.size].reshape(shape)
        backend.run_batches(partial(run, partials), cuts, batch, partial(clear, partials))
        backend.sum_partials(partials, total, True)


def _cuts(first: int, last: int, most: int) -> list[int]:
    chunks = min(most, -(-(last - first) // ROWS_PER_CHUNK))
    return [first + cut for cut in even_cuts(last - first, chunks)]


def _nothing(_: Any) -> None:
    pass


class RelationalKernels:
    """The methods that a backend gets for these products, by their ops' names."""

    relational_product = multiply_by_relation
    relational_gradient = partialmethod(multiply_by_relation, transposed=True)
    relational_weight_gradient = add_relation_gradients
