"""An MLP on the product of two rows, element by element. It takes a batch of pairs at a time."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import Array
from gnndask.graph.partition import even_cuts
from gnndask.nn.ops import Parameter
from gnndask.runtime.links.all_rows import AllRows, on_device
from gnndask.runtime.links.decoder import Examples, Work, lists_of, new_slabs

LEAST_PART = 1 << 15  # pairs whose gradients are held together, to be summed into rows at once
MOST_BATCH = 1 << 14  # pairs

# Given the first of some pairs, the last + 1 and a thread
Forward = Callable[[int, int, int], None]


class MlpDecoder:
    """The `Decoder` whose parameters are each layer's weight and bias. The last may have none."""

    def __init__(self, rows: AllRows, parameters: Sequence[Parameter], together: int = 1) -> None:
        """A loss compares `together` pairs, so they stay in one batch."""
        self._rows, self._parameters, self._together = rows, parameters, together
        space, backend = self._space, self._backend = rows.space, rows.backend
        arrays = [space.parameters.view(space.weights, op.name) for op in parameters]
        self._weights = arrays[::2]
        biases = [[EpilogueOp(Code.ADD, bias, Spread.PER_COLUMN)] for bias in arrays[1::2]]
        *hidden, last = [*biases, []][: len(self._weights)]
        chains = [*([*bias, EpilogueOp(Code.RELU)] for bias in hidden), last]
        self._finishes = list(map(backend.epilogue, chains))
        self._batch = max(1, min(backend.batch_rows, MOST_BATCH) // together)  # links
        self._inputs = self._for_each_layer()

    def scoring(self, pairs: np.ndarray, out: Array) -> Work:
        forward, _ = self._forward(pairs, out)
        return partial(self._in_batches, len(pairs), lambda a, b, _, thread: forward(a, b, thread))

    def training(self, examples: Examples, gradient: Array) -> Work:
        space, backend, partials = self._space, self._backend, self._partials
        most = self._slabs.shape[1] // 2 // self._together
        parts = [
            self._part(examples, slice(first, first + most), gradient)
            for first in range(0, len(examples.pairs), most)
        ]
        trained = {
            at: space.parameters.view(space.gradient, op.name)
            for at, op in enumerate(self._parameters)
            if op.trained
        }

        def run() -> None:
            for array in (gradient, *partials):
                backend.zero(array)
            for part in parts:
                part()
            for at, total in trained.items():
                backend.sum_partials(partials[at], total, False)

        return run

    def _forward(self, pairs: np.ndarray, out: Array) -> tuple[Forward, list[Any]]:
        """Also gives the epilogues that multiply by the rows of the sources, and of the targets."""
        backend, table, inputs = self._backend, self._rows.table, self._inputs
        ends = [on_device(self._space, end) for end in pairs.T]
        times = [backend.epilogue([EpilogueOp(Code.MULTIPLY, table, index=end)]) for end in ends]
        layers = list(zip(self._weights, self._finishes, strict=True))

        def forward(first: int, last: int, thread: int) -> None:
            x, *results = (each[: last - first] for each in inputs[thread])
            backend.map(table, x, times[1], first, ends[0][first:last])
            results.append(out[first:last].reshape(-1, 1))
            for (weight, finish), result in zip(layers, results, strict=True):
                backend.matmul(x, weight, result, False)
                backend.map(result, x := result, finish, 0)

        return forward, times

    def _part(self, examples: Examples, links: slice, gradient: Array) -> Work:
        backend, slabs, width = self._backend, self._slabs, self._together
        pairs, losses = examples.pairs[links].reshape(-1, 2), examples.losses[links]
        count, scores = len(pairs), self._space.zeros((len(pairs),))
        forward, (times_source, times_target) = self._forward(pairs, scores)
        entries = np.column_stack([pairs.T.reshape(-1), np.arange(2 * count)])
        edges = backend.edges(lists_of(entries, len(gradient))[0], 2 * count)
        add = backend.epilogue([EpilogueOp(Code.ADD, gradient)])
        inputs, gradients, partials = self._inputs, self._gradients, self._partials
        masks = [
            [backend.epilogue([EpilogueOp(Code.RELU_GRADIENT, x, Spread.BATCH)]) for x in layers]
            for layers in inputs
        ]

        def run_batch(first_link: int, last_link: int, chunk: int, thread: int) -> None:
            first, last = first_link * width, last_link * width
            forward(first, last, thread)
            own = scores[first:last].reshape(-1, width), losses[first_link:last_link]
            backend.pair_loss(*own, examples.loss, examples.scale)
            above = scores[first:last].reshape(-1, 1)
            for layer, weight in reversed(list(enumerate(self._weights))):
                x, below = (each[thread][layer][: last - first] for each in (inputs, gradients))
                backend.add_weight_gradient(x, above, partials[2 * layer][chunk])
                if 2 * layer + 1 < len(partials):
                    backend.add_column_sums(above, None, partials[2 * layer + 1][chunk])
                backend.matmul(above, weight, below, True)
                if layer:
                    backend.map(below, below, masks[thread][layer], 0)
                above = below
            backend.map(above, slabs[:, first:last], times_target, first)
            backend.map(above, slabs[:, count + first : count + last], times_source, first)

        def run() -> None:
            self._in_batches(count // width, run_batch)
            backend.aggregate(edges, slabs[:, : 2 * count], gradient, add, 0)

        return run

    def _in_batches(self, count: int, run: Callable[[int, int, int, int], None]) -> None:
        backend = self._backend
        if count:
            cuts = even_cuts(count, min(backend.chunks, 1 + count // self._batch))
            backend.run_batches(run, cuts, self._batch, lambda _: None)

    def _for_each_layer(self) -> list[list[Array]]:
        """For each thread, room for a batch of each layer's input."""
        rows, threads = self._batch * self._together, range(self._backend.threads)
        return [[self._space.zeros((rows, len(each))) for each in self._weights] for _ in threads]

    @cached_property
    def _gradients(self) -> list[list[Array]]:
        return self._for_each_layer()

    @cached_property
    def _partials(self) -> list[Array]:
        """Each parameter's gradient, by chunk. A bias's is a sum of columns, and so in float64."""
        chunks, dtypes = self._backend.chunks, (self._backend.dtype, np.float64)
        return [
            self._space.zeros((chunks, op.rows, op.width), dtypes[at % 2])
            for at, op in enumerate(self._parameters)
        ]

    @cached_property
    def _slabs(self) -> Array:
        """The gradients of a part's sources and targets. Each part goes over the whole table."""
        pairs = max(LEAST_PART, len(self._rows.table), self._together)
        return new_slabs(self._space, 2 * pairs, self._rows.width)
