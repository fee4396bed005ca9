"""Collective operations on a backend's own arrays, which are staged through the host here."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from gnndask.backends.protocol import Array, Backend
from gnndask.runtime.exchange import Exchange, Messages, all_reduce
from gnndask.runtime.meter import Meter

Arrays = Mapping[int, Sequence[Array]]  # contiguous, on the device, by worker


class AllToAll:
    """Sends each worker its `outgoing` arrays, and fills the `incoming` ones from each.

    Several may be under way at once. All workers start theirs in the same order.
    """

    def __init__(self, backend: Backend, outgoing: Arrays, incoming: Arrays) -> None:
        self._backend, self._outgoing, self._incoming = backend, outgoing, incoming
        self._leaving, self._arriving = (
            {worker: list(map(backend.staging, arrays)) for worker, arrays in side.items()}
            for side in (outgoing, incoming)
        )
        self._arrival: Future[int] | None = None

    def start(self, exchange: Exchange) -> None:
        """Send the arrays once the work so far has written them, beside later work."""
        staged = None
        for array, staging in _pairs(self._outgoing, self._leaving):
            staged = self._backend.stage_out(array, staging)
        self._arrival = exchange.transfer(self._leaving, self._arriving, staged)

    def wait(self) -> None:
        """Returns once later work can read what came in, and overwrite what went out."""
        if arrival := self._arrival:
            arrival.result()
            for array, staging in _pairs(self._incoming, self._arriving):
                self._backend.stage_in(array, staging)
            self._arrival = None


def all_reduce_on_device(
    backend: Backend,
    meter: Meter,
    exchange: Exchange,
    share: Array,
    total: Array,
    *others: np.ndarray,
) -> list[np.ndarray]:
    """total = Σ share over the workers. Also sums host arrays, in the same message."""
    meter.stop()
    own = backend.read(share)
    with meter.waiting():
        summed, *sums = all_reduce(exchange, own, *others)
    backend.write(total, summed)
    return sums


def _pairs(arrays: Arrays, staging: Messages) -> Iterator[tuple[Array, np.ndarray]]:
    for worker, each in arrays.items():
        yield from zip(each, staging[worker], strict=True)
