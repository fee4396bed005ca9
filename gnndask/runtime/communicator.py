"""Collective operations on a backend's own arrays: over its link, or else through the host."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gnndask.backends.protocol import Array, Backend, ByWorker, Staged
from gnndask.runtime.exchange import Exchange, Messages, all_reduce
from gnndask.runtime.meter import Meter


class AllToAll:
    """Sends each worker its `outgoing` arrays, and fills the `incoming` ones from each.

    Several may be under way at once. All workers start theirs in the same order, and may wait for
    them in any.
    """

    def __init__(self, backend: Backend, outgoing: ByWorker, incoming: ByWorker) -> None:
        self._backend, self._outgoing, self._incoming = backend, outgoing, incoming
        self._finish: Callable[[], None] | None = None

    def start(self, exchange: Exchange) -> None:
        """Send the arrays once the work so far has written them, beside later work."""
        backend, outgoing, incoming = self._backend, self._outgoing, self._incoming
        if backend.link:
            self._finish = backend.link.start(outgoing, incoming)
            return
        leaving, arriving = self._staging
        copied = backend.stage_out(_pairs(outgoing, leaving))
        arrival = exchange.transfer(leaving, arriving, copied)

        def finish() -> None:
            arrival.result()
            backend.stage_in(_pairs(incoming, arriving), copied.result())

        self._finish = finish

    def wait(self) -> None:
        """Returns once later work can read what came in, and overwrite what went out."""
        finish, self._finish = self._finish, None
        if finish:
            finish()

    @cached_property
    def _staging(self) -> list[Messages]:
        return [
            {worker: list(map(self._backend.staging, arrays)) for worker, arrays in side.items()}
            for side in (self._outgoing, self._incoming)
        ]


def all_reduce_on_device(
    backend: Backend,
    meter: Meter,
    exchange: Exchange,
    share: Array,
    total: Array,
    *others: np.ndarray,
) -> list[np.ndarray]:
    """total = Σ share over the workers, in their order. Also sums host arrays."""
    if backend.link:
        with meter.waiting():
            backend.link.all_reduce(share, total)
            return all_reduce(exchange, *others) if others else []
    meter.stop()
    own = backend.read(share)
    with meter.waiting():
        summed, *sums = all_reduce(exchange, own, *others)
    backend.write(total, summed)
    return sums


def _pairs(arrays: ByWorker, staging: Messages) -> Staged:
    return [pair for at, each in arrays.items() for pair in zip(each, staging[at], strict=True)]
