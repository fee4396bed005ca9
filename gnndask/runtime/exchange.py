"""How a worker talks to the other workers of its run."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from gnndask.backends.protocol import SMALLEST_SHARED_SUM

Messages = Mapping[int, Sequence[np.ndarray]]  # contiguous host arrays, by worker


class Exchange(Protocol):
    """Point-to-point transfers, which match because all workers make them in one order."""

    worker: int
    workers: int

    def transfer(
        self, sends: Messages, receives: Messages, ready: Future[None] | None = None
    ) -> Future[int]:
        """Send arrays, once `ready`, and fill others. None may be touched until it is done.

        An array that is sent may be shorter than the one that receives it, whose rest is then left
        as it is. A worker with no arrays may be left out, at either end. The result is the number
        of bytes received.
        """

    def check(self) -> None:
        """Raise if the run has been abandoned. Pending transfers fail then too."""


class LocalExchange:
    """The `Exchange` of a run in one process, in which every transfer is empty."""

    worker = 0
    workers = 1

    def transfer(
        self, sends: Messages, receives: Messages, ready: Future[None] | None = None
    ) -> Future[int]:
        done: Future[int] = Future()
        done.set_result(0)
        return done

    def check(self) -> None:
        pass


def all_reduce(exchange: Exchange, *shares: np.ndarray) -> list[np.ndarray]:
    """Each array summed over the workers, in their order, so that all get the same bits."""
    if exchange.workers > 2 and sum(share.nbytes for share in shares) >= SMALLEST_SHARED_SUM:
        return _sum_in_pieces(exchange, shares)
    gathered = _to_all(exchange, shares, [[share.shape for share in shares]] * exchange.workers)
    return [_total(parts) for parts in zip(*gathered, strict=True)]


def _sum_in_pieces(exchange: Exchange, shares: Sequence[np.ndarray]) -> list[np.ndarray]:
    """All-reduce as reduce-scatter and all-gather, so more workers add no traffic to each."""
    me, workers = exchange.worker, range(exchange.workers)
    totals = [share.copy() for share in shares]
    pieces = list(
        zip(*(np.array_split(total.reshape(-1), len(workers)) for total in totals), strict=True)
    )
    others = {peer: pieces[peer] for peer in workers if peer != me}
    parts = {peer: [np.empty_like(piece) for piece in pieces[me]] for peer in others}
    exchange.transfer(others, parts).result()
    for at, piece in enumerate(pieces[me]):
        piece[...] = _total([parts.get(worker, pieces[me])[at] for worker in workers])
    exchange.transfer(dict.fromkeys(others, pieces[me]), others).result()
    return totals


@np.errstate(all="ignore")
def _total(parts: Sequence[np.ndarray]) -> np.ndarray:
    return sum(parts[1:], parts[0])


def all_gather(exchange: Exchange, *parts: np.ndarray) -> list[np.ndarray]:
    """Each array concatenated over the workers. A worker's arrays are equally long."""
    lengths = _to_all(exchange, [np.array([len(parts[0])])], [[(1,)]] * exchange.workers)
    shapes = [[(int(length[0]), *part.shape[1:]) for part in parts] for (length,) in lengths]
    return [np.concatenate(each) for each in zip(*_to_all(exchange, parts, shapes), strict=True)]


def _to_all(
    exchange: Exchange, own: Sequence[np.ndarray], shapes: Sequence[Sequence[tuple[int, ...]]]
) -> list[Sequence[np.ndarray]]:
    own = [np.ascontiguousarray(array) for array in own]
    receives = {
        peer: [np.empty(shape, array.dtype) for shape, array in zip(shapes[peer], own, strict=True)]
        for peer in range(exchange.workers)
        if peer != exchange.worker
    }
    exchange.transfer(dict.fromkeys(receives, own), receives).result()
    return [receives.get(worker, own) for worker in range(exchange.workers)]
