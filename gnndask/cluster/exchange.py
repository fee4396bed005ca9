"""Rows and sums go straight from worker to worker, over connections that Dask has opened.

A run has one connection from each worker to each peer that it sends to, and a thread at each end.
Both ends make the same transfers in the same order, so a message needs no address and no reply.
It waits in the socket until its receiver says where it goes, and is then read into that memory.
"""

import asyncio
import itertools
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from copy import copy
from functools import partial
from queue import SimpleQueue

import numpy as np
from distributed import Worker
from distributed.comm import Comm

from gnndask.cluster import connections, internals
from gnndask.cluster.connections import Buffers, Connection, on_loop, unless_ended
from gnndask.errors import TrainingError
from gnndask.runtime.exchange import Messages

HANDLER = "gnndask_accept"


class Abandoned(TrainingError):
    """The client released the worker group while this worker was using it."""

    def __init__(self, message: str = "The run was abandoned.") -> None:
        super().__init__(message)


class _Transfer:
    """Adds up a transfer's messages. It is done when all are, or as soon as one fails."""

    def __init__(self, messages: int) -> None:
        self.done: Future[int] = Future()
        self._left, self._received, self._lock = messages, 0, threading.Lock()
        if not messages:
            self.done.set_result(0)

    def add(self, received: int) -> None:
        with self._lock:
            self._left, self._received = self._left - 1, self._received + received
            if self._left == 0:
                self.done.set_result(self._received)

    def fail(self, error: BaseException) -> None:
        with self._lock:
            if not self.done.done():
                self.done.set_exception(error)


Move = Callable[[Connection], int]  # writes or reads a message, and gives the bytes received
Queue = SimpleQueue[tuple[Move, _Transfer] | None]


class WorkerExchange:
    """Transfers to peers. `ended` gives the error with which the run has ended on this worker."""

    def __init__(self, host: Worker, group_id: str, names: Mapping[str, str]) -> None:
        """`names` are those of the run's workers, in order, by address."""
        self._host, self._group_id = host, group_id
        self.names, self._addresses = list(names.values()), list(names)
        self.worker, self.workers = self._addresses.index(host.address), len(names)
        self.ended: Future[TrainingError] = Future()
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._accepted: dict[int, Future[Connection]] = defaultdict(Future)
        self._queues: dict[tuple[int, bool], Queue] = {}  # by peer, and whether it is sent to

    def transfer(
        self, sends: Messages, receives: Messages, ready: Future[None] | None = None
    ) -> Future[int]:
        number = next(self._numbers)
        moves: dict[tuple[int, bool], Move] = {}
        # Each worker begins with another peer, or all would send to the first at once.
        for peer in sorted(sends, key=lambda peer: (peer - self.worker) % self.workers):
            if arrays := sends[peer]:
                moves[peer, True] = partial(_write, number, tuple(arrays), ready, self.ended)
        for peer, arrays in receives.items():
            if arrays:
                moves[peer, False] = partial(_read, number, tuple(arrays))
        with self._lock:
            if self.ended.done():
                failed: Future[int] = Future()
                failed.set_exception(copy(self.ended.result()))
                return failed
            transfer = _Transfer(len(moves))
            for (peer, sending), move in moves.items():
                self._queue(peer, sending).put((move, transfer))
        return transfer.done

    def check(self) -> None:
        if self.ended.done():
            raise copy(self.ended.result())  # the original would keep the traceback's arrays

    def abandon(self, error: TrainingError | None = None) -> None:
        """End the run on this worker, from any thread. Its transfers fail with the error."""
        with self._lock:
            if not self.ended.done():
                self.ended.set_result(error or Abandoned())
                for queue in self._queues.values():
                    queue.put(None)

    async def accept(self, comm: Comm, sender: int) -> None:
        """Returns when Dask may close the `comm`. Until then, it must not read from it."""
        with self._lock:
            if self.ended.done():
                return
            try:
                self._accepted[sender].set_result(connections.accepted(comm, self.ended))
            except OSError as error:
                self._accepted[sender].set_exception(error)
            self._queue(sender, False)  # its thread closes the connection
        if not comm.closed():
            await asyncio.shield(asyncio.wrap_future(self.ended))

    def _queue(self, peer: int, sending: bool) -> Queue:
        if (queue := self._queues.get((peer, sending))) is None:
            queue = self._queues[peer, sending] = SimpleQueue()
            arguments = peer, queue, None if sending else self._accepted[peer]
            name = f"gnndask-{'to' if sending else 'from'}-{peer}"
            threading.Thread(target=self._serve, args=arguments, name=name, daemon=True).start()
        return queue

    def _connect(self, peer: int) -> Connection:
        async def connect() -> Connection:
            given = self._addresses[peer], HANDLER, self._group_id, self.worker
            return await connections.opened(await internals.connect(self._host, *given), self.ended)

        return on_loop(connect(), internals.event_loop(self._host), self.ended)

    def _serve(self, peer: int, queue: Queue, accepted: Future[Connection] | None) -> None:
        """Read a queue's messages in turn from an accepted connection, or write them to a new one.

        Once one has failed, so do all that follow.
        """
        message = None
        with ExitStack() as stack:
            try:
                connection = unless_ended(accepted, self.ended) if accepted else self._connect(peer)
                stack.callback(connection.close)
                if accepted:
                    connection.invite()
                while message := queue.get():
                    message[1].add(message[0](connection))
                    message = None  # its arrays are not held while the thread is idle
                return
            except OSError as error:
                failure: BaseException = self._lost(peer)
                failure.__cause__ = error
            except Exception as error:
                failure = error
        while message := message or queue.get():
            message[1].fail(copy(self.ended.result()) if self.ended.done() else failure)
            message = None

    def _lost(self, peer: int) -> TrainingError:
        return TrainingError(
            f"Worker {self.names[peer]} at {self._addresses[peer]} was lost: it died, or worker "
            f"{self.names[self.worker]} cannot reach it."
        )


def _write(
    number: int,
    arrays: Sequence[np.ndarray],
    ready: Future[None] | None,
    ended: Future[TrainingError],
    connection: Connection,
) -> int:
    """A message's header has its transfer's number, and the size of each array."""
    if ready is not None:
        unless_ended(ready, ended)
    sizes = [array.nbytes for array in arrays]
    connection.write(struct.pack(f"<{1 + len(sizes)}Q", number, *sizes), _bytes_of(arrays, sizes))
    return 0


def _read(number: int, arrays: Sequence[np.ndarray], connection: Connection) -> int:
    sizes: list[int] = []

    def targets(header: bytes) -> Buffers:
        found, *sizes[:] = struct.unpack(f"<{len(header) // 8}Q", header)
        room = [array.nbytes for array in arrays]
        if found != number or len(sizes) != len(room) or any(map(int.__gt__, sizes, room)):
            raise TrainingError(
                f"The workers are out of step: expected transfer {number} of {sum(room)} "
                f"bytes, and got transfer {found} of {sum(sizes)}."
            )
        return _bytes_of(arrays, sizes)

    connection.read(8 * (1 + len(arrays)), targets)
    return sum(sizes)


def _bytes_of(arrays: Sequence[np.ndarray], sizes: Sequence[int]) -> Buffers:
    return [array.data.cast("B")[:size] for array, size in zip(arrays, sizes, strict=True) if size]
