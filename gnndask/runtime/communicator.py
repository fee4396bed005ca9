"""Collective operations on a backend's own arrays, which are staged through the host here."""

from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from gnndask.backends.protocol import Array, Backend
from gnndask.runtime.exchange import Exchange, Messages, all_reduce
from gnndask.runtime.meter import Meter


class AllToAll:
    """Sends consecutive rows of `outgoing` to each worker, and receives rows of `incoming` alike.

    Both are [slabs, rows, width], and the counts are of rows, by worker.
    """

    def __init__(
        self,
        backend: Backend,
        outgoing: Array,
        sent: Sequence[int],
        incoming: Array,
        received: Sequence[int],
    ) -> None:
        self._backend, self._outgoing, self._incoming = backend, outgoing, incoming
        self._leaving, self._arriving = backend.staging(outgoing), backend.staging(incoming)
        self._messages = _by_worker(self._leaving, sent), _by_worker(self._arriving, received)
        self._arrival: Future[None] | None = None

    def start(self, exchange: Exchange) -> None:
        """Send the rows once the work so far has written them, beside later work."""
        staged = self._backend.stage_out(self._outgoing, self._leaving)
        self._arrival = exchange.transfer(*self._messages, staged)

    def wait(self) -> None:
        """Returns once later work can read the rows. After the first call it does nothing."""
        if arrival := self._arrival:
            arrival.result()
            self._backend.stage_in(self._incoming, self._arriving)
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


def _by_worker(slabs: np.ndarray, counts: Sequence[int]) -> Messages:
    stops = np.cumsum(counts)
    return {
        worker: [slab[stops[worker] - count : stops[worker]] for slab in slabs]
        for worker, count in enumerate(counts)
        if count
    }
