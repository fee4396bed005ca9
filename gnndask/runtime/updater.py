"""Collects the gradients of passes, and takes the optimiser's steps."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gnndask.backends.epilogue import Code, EpilogueOp
from gnndask.backends.protocol import Array, Backend
from gnndask.nn.ops import Parameter
from gnndask.nn.optimizers import Optimizer
from gnndask.plan.parameters import ALIGNMENT, ParameterLayout
from gnndask.runtime.communicator import all_reduce_on_device
from gnndask.runtime.exchange import Exchange, all_reduce
from gnndask.runtime.executor import Executor


class Updater:
    """Holds the weights, gradient and moments on the device, and updates them."""

    def __init__(self, optimizer: Optimizer, executor: Executor, passes: int = 1) -> None:
        self._meter, self._backend, self._passes = executor.meter, executor.backend, passes
        space, plan, layout = executor.space, executor.plan, executor.space.parameters
        self.weights, self.gradient = space.weights, space.gradient
        self.moments = space.zeros((optimizer.slots, layout.trained_size))
        self._gather, self.move_running_statistics = (
            record_copies(
                self._backend,
                [
                    (space.array(buffer), layout.view(destination, result.name))
                    for result, buffer in plan.results.items()
                    if result.kind == kind and plan.gradients.get(buffer) != result.name
                ],
            )
            for kind, destination in (("gradient", self.gradient), ("update", self.weights))
        )
        self._earlier = space.zeros((layout.trained_size * (passes > 1),))  # passes' gradients
        self._descent = Descent(optimizer, layout, self._backend, space.zeros)
        self._summed_size = layout.summed_size
        arrays = self.weights, self.gradient, self.moments
        self._measure = self._backend.record(partial(self._descent.measure_tables, self.gradient))
        self._descend = self._backend.record(partial(self._descent.finish, *arrays))

    def collect(self, number: int = 0) -> None:
        """Add the gradients of pass `number`, from 0, to this worker's flat gradient."""
        self._gather()
        if self._passes > 1:
            backend = self._backend
            latest, earlier = (
                each.reshape(-1, ALIGNMENT) for each in (self.gradient, self._earlier)
            )
            add = backend.epilogue([EpilogueOp(Code.ADD, earlier)] if number else [])
            backend.map(latest, latest if number + 1 == self._passes else earlier, add, 0)

    def sum_over_workers(self, exchange: Exchange, *others: np.ndarray) -> list[np.ndarray]:
        """All-reduce the gradient in place, but for tables. Gives the sums of the other arrays."""
        if exchange.workers == 1:
            return list(others)
        if not self._summed_size:
            with self._meter.waiting():
                return all_reduce(exchange, *others) if others else []
        summed = self.gradient[: self._summed_size]
        return all_reduce_on_device(self._backend, self._meter, exchange, summed, summed, *others)

    def step(self, number: int, lr_factor: float, exchange: Exchange) -> None:
        """Take the optimiser's step `number`, counted from 1."""
        descent = self._descent
        descent.set_scalars(number, lr_factor, 1 / self._passes)
        if descent.clips_tables:
            self._measure()
            if exchange.workers > 1:
                squares = descent.squares.reshape(-1, ALIGNMENT)
                all_reduce_on_device(self._backend, self._meter, exchange, squares, squares)
        self._descend()


def record_copies(backend: Backend, pairs: Sequence[tuple[Array, Array]]) -> Callable[[], object]:
    """A function that copies each pair's first matrix to its second."""
    copy = backend.epilogue([])

    def copy_rows(source: Array, out: Array, first: int, last: int, *_: int) -> None:
        backend.map(source[first:last], out[first:last], copy, 0)

    def copy_all() -> None:
        for source, out in pairs:
            chunks = min(backend.chunks, 1 + len(out) // backend.batch_rows)
            cuts = [len(out) * chunk // chunks for chunk in range(chunks + 1)]
            backend.run_batches(partial(copy_rows, source, out), cuts, len(out) + 1, lambda _: None)

    return backend.record(copy_all)


class Descent:
    """An optimiser's step on flat arrays of any backend."""

    def __init__(
        self,
        optimizer: Optimizer,
        layout: ParameterLayout,
        backend: Backend,
        zeros: Callable[..., Array],
    ) -> None:
        self._optimizer, self._backend = optimizer, backend
        groups = {group.name: group[1:] for group in optimizer.groups}

        def settings(op: Parameter) -> tuple[int, bool, float, float] | None:
            member = (op.member or 0) if optimizer.clip else 0
            own = groups.get(op.name, (optimizer.lr, optimizer.weight_decay))
            return (member, bool(op.nodes), *own) if op.trained else None

        self._stretches = [(*same, span) for same, span in layout.runs(settings) if same]
        members = 1 + max((member for member, *_ in self._stretches), default=0)
        self.squares = zeros((members, 2, ALIGNMENT), np.float64)
        self.clips_tables = bool(optimizer.clip) and layout.summed_size < layout.trained_size
        width = len(optimizer.scalars(1, 0.0, 0.0, 1.0))
        self._scalars = zeros((len(self._stretches), width), backend.dtype)

    def set_scalars(self, number: int, lr_factor: float, gradient_scale: float) -> None:
        """Write the kernel's scalars for step `number`, counted from 1."""
        rows = [
            self._optimizer.scalars(number, lr * lr_factor, decay, gradient_scale)
            for *_, lr, decay, _ in self._stretches
        ]
        self._backend.write_scalars(self._scalars, np.reshape(rows, self._scalars.shape))

    def descend(self, weights: Array, gradient: Array, moments: Array) -> None:
        """The step, on arrays that have every row of the tables."""
        if self.clips_tables:
            self.measure_tables(gradient)
        self.finish(weights, gradient, moments)

    def measure_tables(self, gradient: Array) -> None:
        """Start `squares`, for clipping, with those of the tables' gradients."""
        self._backend.zero(self.squares)
        self._add_squares(gradient, of_tables=True)

    def finish(self, weights: Array, gradient: Array, moments: Array) -> None:
        """The step, once `squares` has all workers' rows of the tables, if it `clips_tables`."""
        backend, clip = self._backend, self._optimizer.clip
        if clip:  # each member's gradient, as PyTorch's `clip_grad_norm_` would
            if not self.clips_tables:
                backend.zero(self.squares)
            self._add_squares(gradient, of_tables=False)
        for at, (member, *_, span) in enumerate(self._stretches):
            scalars = self._scalars[at]
            if clip:
                backend.clip_scale(self.squares[member, 1], clip, scalars[:1])
            getattr(backend, self._optimizer.kernel)(
                weights[span], gradient[span], moments[:, span], scalars
            )

    def _add_squares(self, gradient: Array, of_tables: bool) -> None:
        for member, is_table, *_, span in self._stretches:
            if is_table == of_tables:
                rows = gradient[span].reshape(-1, ALIGNMENT)
                self._backend.add_column_sums(rows, rows, self.squares[member])
