"""An MLP on the product of two rows, element by element. It takes a batch of pairs at a time.

For labels on edges, the product is followed by the source's row, the target's, and the edge's
features.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import Array
from gnndask.graph.partition import even_cuts
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE
from gnndask.nn.ops import Parameter
from gnndask.runtime.links.all_rows import AllRows, on_device
from gnndask.runtime.links.decoder import Examples, Work, lists_of, new_slabs

LEAST_PART = 1 << 15  # pairs whose gradients are held together, to be summed into rows at once
MOST_BATCH = 1 << 14  # pairs

# Given the first of some pairs, the last + 1, a thread, and the array for their outputs
Forward = Callable[[int, int, int, Array], None]
# Given some examples' outputs, any array for their gradient, the examples and a chunk
BatchLoss = Callable[[Array, Array | None, slice, int], None]


class Group(NamedTuple):
    """A run of examples with their loss, and the work that follows them."""

    examples: slice
    loss: BatchLoss
    finish: Work = lambda: None


class MlpDecoder:
    """The `Decoder` whose parameters are each layer's weight and bias. The last may have none."""

    def __init__(self, rows: AllRows, parameters: Sequence[Parameter], together: int = 1) -> None:
        """An example is `together` pairs that a loss compares, so they stay in one batch."""
        self._rows, self._together = rows, together
        space, backend = self._space, self._backend = rows.space, rows.backend
        arrays = {op.name: space.parameters.view(space.weights, op.name) for op in parameters}
        self._parameters = [op for op in parameters if op.name not in (TARGET_SCALE, TARGET_MEAN)]
        self._weights = [arrays[op.name] for op in self._parameters[::2]]
        self._reads_ends = len(self._weights[0]) > rows.width

        def by_column(code: Code, *names: str) -> list[EpilogueOp]:
            return [EpilogueOp(code, arrays[n], Spread.PER_COLUMN) for n in names if n in arrays]

        biases = [by_column(Code.ADD, op.name) for op in self._parameters[1::2]]
        *hidden, last = [*biases, []][: len(self._weights)]
        scale = by_column(Code.MULTIPLY, TARGET_SCALE)
        last = [*last, *scale, *by_column(Code.ADD, TARGET_MEAN)]
        chains = [*([*bias, EpilogueOp(Code.RELU)] for bias in hidden), last]
        self._finishes = list(map(backend.epilogue, chains))
        self._scale = backend.epilogue(scale) if scale else None
        self._batch = max(1, min(backend.batch_rows, MOST_BATCH) // together)  # examples
        self._inputs = self._for_each_layer()

    def scoring(
        self,
        pairs: np.ndarray,
        out: Array,
        features: np.ndarray | None = None,
        groups: Sequence[Group] = (),
    ) -> Work:
        """Any `groups` cover the pairs, and their losses are given the outputs."""
        forward, _ = self._forward(pairs, features)
        out = out.reshape(len(pairs), self._weights[-1].shape[1])

        def run_batch(loss: BatchLoss, first: int, last: int, chunk: int, thread: int) -> None:
            forward(first, last, thread, out[first:last])
            loss(out[first:last], None, slice(first, last), chunk)

        def run() -> None:
            for group in groups or [Group(slice(0, len(pairs)), lambda *_: None)]:
                self._in_batches(group.examples, partial(run_batch, group.loss))
                group.finish()

        return run

    def training(self, examples: Examples, gradient: Array) -> Work:
        backend, copy = self._backend, self._backend.epilogue([])

        def loss(scores: Array, of_scores: Array, some: slice, _: int) -> None:
            backend.map(scores, of_scores, copy, 0)
            examples.compare(of_scores.reshape(-1, self._together), some)

        group = Group(slice(0, len(examples.pairs)), loss)
        return self.learning(examples.pairs.reshape(-1, 2), None, [group], gradient)

    def learning(
        self,
        pairs: np.ndarray,
        features: np.ndarray | None,
        groups: Sequence[Group],
        gradient: Array,
    ) -> Work:
        """The work that writes the gradient of the groups' losses, of the table and parameters."""
        space, backend, partials = self._space, self._backend, self._partials
        most, works = self._slabs.shape[1] // 2 // self._together, []
        for examples, loss, finish in groups:
            for first in range(examples.start, examples.stop, most):
                own = slice(
                    first * self._together, min(first + most, examples.stop) * self._together
                )
                given = pairs[own], None if features is None else features[own]
                works.append(self._part(*given, first, loss, gradient))
            works.append(finish)
        trained = {
            at: space.parameters.view(space.gradient, op.name)
            for at, op in enumerate(self._parameters)
            if op.trained
        }

        def run() -> None:
            for array in (gradient, *partials):
                backend.zero(array)
            for work in works:
                work()
            for at, total in trained.items():
                backend.sum_partials(partials[at], total, False)

        return run

    def _forward(self, pairs: np.ndarray, features: np.ndarray | None) -> tuple[Forward, list[Any]]:
        """Also gives the ops that multiply by the rows of the sources, and of the targets."""
        backend, table, inputs, width = (
            self._backend,
            self._rows.table,
            self._inputs,
            self._rows.width,
        )
        ends = [on_device(self._space, end) for end in pairs.T]
        times = [EpilogueOp(Code.MULTIPLY, table, index=end) for end in ends]
        times_target, copy = backend.epilogue(times[1:]), backend.epilogue([])
        layers = list(zip(self._weights, self._finishes, strict=True))
        held = None
        if len(self._weights[0]) > 3 * width:
            assert features is not None
            held = on_device(self._space, features, backend.dtype)

        def forward(first: int, last: int, thread: int, out: Array) -> None:
            x, *results = (each[: last - first] for each in inputs[thread][:-1])
            backend.map(table, x[:, :width], times_target, first, ends[0][first:last])
            for at, end in enumerate(ends if self._reads_ends else (), 1):
                backend.map(table, x[:, at * width : (at + 1) * width], copy, 0, end[first:last])
            if held is not None:
                backend.map(held[first:last], x[:, 3 * width :], copy, 0)
            for (weight, finish), result in zip(layers, [*results, out], strict=True):
                backend.matmul(x, weight, result, False)
                backend.map(result, x := result, finish, 0)

        return forward, times

    def _part(
        self,
        pairs: np.ndarray,
        features: np.ndarray | None,
        start: int,
        loss: BatchLoss,
        gradient: Array,
    ) -> Work:
        """The work on some examples, of which the first has the number `start`."""
        backend, slabs, together, width = (
            self._backend,
            self._slabs,
            self._together,
            self._rows.width,
        )
        count, (forward, times) = len(pairs), self._forward(pairs, features)
        entries = np.column_stack([pairs.T.reshape(-1), np.arange(2 * count)])
        edges = backend.edges(lists_of(entries, len(gradient))[0], 2 * count)
        add = backend.epilogue([EpilogueOp(Code.ADD, gradient)])
        inputs, gradients, partials = self._inputs, self._gradients, self._partials
        masks = [
            [backend.epilogue([EpilogueOp(Code.RELU_GRADIENT, x, Spread.BATCH)]) for x in layers]
            for layers in inputs
        ]

        def to_end(end: int, of_input: Array) -> Any:
            own = of_input[:, (end + 1) * width : (end + 2) * width]
            direct = [EpilogueOp(Code.ADD, own, Spread.BATCH)] if self._reads_ends else []
            return backend.epilogue([times[1 - end], *direct])

        to_ends = [[to_end(end, layers[0]) for end in range(2)] for layers in gradients]

        def run_batch(first_example: int, last_example: int, chunk: int, thread: int) -> None:
            first, last = first_example * together, last_example * together
            outputs, above = (each[thread][-1][: last - first] for each in (inputs, gradients))
            forward(first, last, thread, outputs)
            loss(outputs, above, slice(start + first_example, start + last_example), chunk)
            if self._scale is not None:
                backend.map(above, above, self._scale, 0)
            for layer, weight in reversed(list(enumerate(self._weights))):
                x, below = (each[thread][layer][: last - first] for each in (inputs, gradients))
                backend.add_weight_gradient(x, above, partials[2 * layer][chunk])
                if 2 * layer + 1 < len(partials):
                    backend.add_column_sums(above, None, partials[2 * layer + 1][chunk])
                backend.matmul(above, weight, below, True)
                if layer:
                    backend.map(below, below, masks[thread][layer], 0)
                above = below
            for end, epilogue in enumerate(to_ends[thread]):
                own = slabs[:, end * count + first : end * count + last]
                backend.map(above[:, :width], own, epilogue, first)

        def run() -> None:
            self._in_batches(slice(0, count // together), run_batch)
            backend.aggregate(edges, slabs[:, : 2 * count], gradient, add, 0)

        return run

    def _in_batches(self, examples: slice, run: Callable[[int, int, int, int], None]) -> None:
        if count := examples.stop - examples.start:
            cuts = even_cuts(count, min(self._backend.chunks, 1 + count // self._batch))
            moved = [examples.start + cut for cut in cuts]
            self._backend.run_batches(run, moved, self._batch, lambda _: None)

    def _for_each_layer(self) -> list[list[Array]]:
        """For each thread, room for a batch of each layer's input, and of the outputs."""
        rows, threads = self._batch * self._together, range(self._backend.threads)
        widths = [*map(len, self._weights), self._weights[-1].shape[1]]
        return [[self._space.zeros((rows, width)) for width in widths] for _ in threads]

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
