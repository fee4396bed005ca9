"""Collects the gradients of passes, and takes the optimiser's steps."""

import math
from collections.abc import Callable

import numpy as np

from gnndask.backends.epilogue import Code, Stage
from gnndask.backends.protocol import Array, Backend
from gnndask.nn.ops import Parameter
from gnndask.nn.optimizers import SGD, Adam, Optimizer
from gnndask.plan.parameters import ALIGNMENT, ParameterLayout
from gnndask.plan.request import Rewrite
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor


class Updater:
    def __init__(self, optimizer: Optimizer, executor: Executor) -> None:
        self._executor, self._backend = executor, executor.backend
        space, layout = executor.space, executor.plan.parameters
        self.weights = space.weights
        self.gradient = space.zeros((layout.trained_size,))
        self.moments = space.zeros((optimizer.slots, layout.trained_size))
        self._copy = self._backend.epilogue([])
        self._gradients, self._running_statistics = (
            [
                (space.array(buffer), layout.view(destination, result.name))
                for result, buffer in executor.plan.results.items()
                if result.kind == kind
            ]
            for kind, destination in (("gradient", self.gradient), ("update", self.weights))
        )
        self._messages = [slice(0, layout.trained_size)]
        if Rewrite.CONTIGUOUS not in executor.plan.request.rewrites:
            self._messages = [at for at in layout.spans.values() if at.stop <= layout.trained_size]
        self._descent = Descent(optimizer, layout, self._backend, space.zeros)

    def collect(self, add: bool) -> None:
        """Take this worker's share of the gradient from the pass that has just run."""
        backend = self._backend
        for result, total in self._gradients:
            epilogue = backend.epilogue([Stage(Code.ADD, total)]) if add else self._copy
            backend.map(result, total, epilogue, 0)

    def move_running_statistics(self) -> None:
        for result, destination in self._running_statistics:
            self._backend.map(result, destination, self._copy, 0)

    def sum_over_workers(self, exchange: Exchange, *others: np.ndarray) -> list[np.ndarray]:
        """Makes the shares into the whole graph's gradient. Gives the sums of the other arrays."""
        sums = list(others)
        for span in self._messages if exchange.workers > 1 else ():
            sums = self._executor.sum_over_workers(self.gradient[span], exchange, *others)
        return sums

    def step(self, number: int, lr_factor: float, gradient_scale: float) -> None:
        """`number` counts the steps from 1."""
        arrays = self.weights, self.gradient, self.moments
        self._descent.step(*arrays, number, lr_factor, gradient_scale)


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

        def settings(op: Parameter) -> tuple[int, float, float] | None:
            member = (op.member or 0) if optimizer.clip else 0
            own = groups.get(op.name, (optimizer.lr, optimizer.weight_decay))
            return (member, *own) if op.trained else None

        self._stretches = [(*same, span) for same, span in layout.runs(settings) if same]
        self._squares = zeros((len(self._stretches), 2, ALIGNMENT), np.float64)

    def step(
        self,
        weights: Array,
        gradient: Array,
        moments: Array,
        number: int,
        lr_factor: float,
        gradient_scale: float,
    ) -> None:
        optimizer, scales = self._optimizer, self._clipped(gradient, gradient_scale)
        for member, lr, decay, span in self._stretches:
            arrays, lr = (weights[span], gradient[span]), lr * lr_factor
            if isinstance(optimizer, SGD):
                velocity = moments[0, span]
                self._backend.sgd(*arrays, velocity, lr, optimizer.momentum, decay, scales[member])
                continue
            assert isinstance(optimizer, Adam)
            beta1, beta2 = optimizer.beta1, optimizer.beta2
            self._backend.adam(
                *arrays,
                moments[:, span],
                lr / (1 - beta1**number),
                math.sqrt(1 - beta2**number),
                beta1,
                beta2,
                optimizer.epsilon,
                0.0 if optimizer.decoupled else decay,
                scales[member],
                1 - lr * decay if optimizer.decoupled else 1.0,
            )

    def _clipped(self, gradient: Array, scale: float) -> list[float]:
        """The scale of each member's gradient, as PyTorch's `clip_grad_norm_` would leave it."""
        backend, clip = self._backend, self._optimizer.clip
        if not (clip and self._stretches):
            return [scale]
        backend.zero(self._squares)
        for place, (*_, span) in enumerate(self._stretches):
            rows = gradient[span].reshape(-1, ALIGNMENT)
            backend.add_column_sums(rows, rows, self._squares[place])
        members = [member for member, *_ in self._stretches]
        squares = np.bincount(members, backend.read(self._squares)[:, 1].sum(axis=1))
        return (scale * np.minimum(1, clip / (scale * np.sqrt(squares) + 1e-6))).tolist()
