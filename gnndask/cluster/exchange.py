"""Halos and sums go straight from worker to worker, over Dask's own kind of connection.

A run has one connection from each worker to each peer that it sends to. Both ends make the same
transfers in the same order, so a message needs no address and no reply. It waits in the socket
until its receiver says where it goes, and is then read into that very memory.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from distributed import Worker
from distributed.comm import Comm
from distributed.protocol import to_serialize

from gnndask.cluster import internals
from gnndask.errors import TrainingError
from gnndask.runtime.exchange import Messages

HANDLER = "gnndask_accept"
SMALLEST_IN_PLACE = 1 << 16  # bytes; less is copied behind its header, to travel in one write


class Abandoned(TrainingError):
    """The client released the worker group while this worker was using it."""

    def __init__(self, message: str = "The run was abandoned.") -> None:
        super().__init__(message)


class WorkerExchange:
    """Transfers to peers. `transfer` and `check` run on a task's thread, the rest on the loop."""

    def __init__(self, host: Worker, group_id: str, names: Mapping[str, str]) -> None:
        """`names` are those of the run's workers, in order, by address."""
        self._host, self._group_id = host, group_id
        self._names, self._addresses = names, list(names)
        self.worker, self.workers = self._addresses.index(host.address), len(names)
        self._loop = internals.event_loop(host)
        self._numbers = itertools.count()
        self._abandoned = asyncio.Event()
        self._outgoing: dict[int, Comm] = {}
        self._incoming: dict[int, asyncio.Future[Comm]] = defaultdict(self._loop.create_future)
        # These locks are first come, first served, which keeps overlapping transfers in order.
        self._writing: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reading: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._busy: set[asyncio.Task[Any]] = set()

    def transfer(
        self, sends: Messages, receives: Messages, ready: Future[None] | None = None
    ) -> Future[int]:
        work = self._transfer(next(self._numbers), sends, receives, ready)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def check(self) -> None:
        if self._abandoned.is_set():
            raise Abandoned

    def abandon(self) -> None:
        self._abandoned.set()
        for part in self._busy:
            part.cancel()
        for comm in self._outgoing.values():
            comm.abort()

    async def accept(self, comm: Comm, sender: int) -> None:
        """Returns when the run ends. Until then, Dask must not read from the connection."""
        self._incoming[sender].set_result(comm)
        await self._abandoned.wait()

    async def _transfer(
        self, number: int, sends: Messages, receives: Messages, ready: Future[None] | None
    ) -> int:
        self.check()
        work: list[Any] = [
            self._send(number, peer, arrays, ready) for peer, arrays in sends.items() if arrays
        ]
        work += [self._receive(number, peer, arrays) for peer, arrays in receives.items() if arrays]
        parts = [self._loop.create_task(each) for each in work]
        self._busy.update(parts)
        try:
            return sum(filter(None, await asyncio.gather(*parts)))
        except asyncio.CancelledError:
            raise Abandoned from None
        finally:
            self._busy.difference_update(parts)
            for part in parts:
                part.cancel()

    async def _send(
        self, number: int, peer: int, arrays: Sequence[np.ndarray], ready: Future[None] | None
    ) -> None:
        async with self._writing[peer]:
            if ready is not None:
                await _finished(ready)
            try:
                if peer not in self._outgoing:
                    self._outgoing[peer] = await internals.connect(
                        self._host, self._addresses[peer], HANDLER, self._group_id, self.worker
                    )
                await _write(self._outgoing[peer], number, arrays)
            except OSError as error:
                raise self._lost(peer) from error

    async def _receive(self, number: int, peer: int, arrays: Sequence[np.ndarray]) -> int:
        async with self._reading[peer]:
            comm = await asyncio.shield(self._incoming[peer])
            try:
                return await _read(comm, number, arrays)
            except OSError as error:
                raise self._lost(peer) from error

    def _lost(self, peer: int) -> TrainingError:
        address = self._addresses[peer]
        return TrainingError(
            f"Worker {self._names[address]} at {address} was lost: it died, or worker "
            f"{self._names[self._host.address]} cannot reach it."
        )


async def _finished(ready: Future[None]) -> None:
    if not ready.done():
        await asyncio.shield(asyncio.wrap_future(ready))
    ready.result()


async def _write(comm: Comm, number: int, arrays: Sequence[np.ndarray]) -> None:
    size = sum(array.nbytes for array in arrays)
    header = np.array([number, *(array.nbytes for array in arrays)], "<u8").tobytes()
    if not internals.carries_raw_bytes(comm):
        # Copies, since the peer may be handed these very objects after the transfer is over.
        await comm.write([header, *(to_serialize(array.copy()) for array in arrays)])
    elif size < SMALLEST_IN_PLACE:
        await internals.write_raw(comm, [b"".join([header, *_bytes_of(arrays)])])
    else:
        await internals.write_raw(comm, [header, *_bytes_of(arrays)])


async def _read(comm: Comm, number: int, arrays: Sequence[np.ndarray]) -> int:
    if internals.carries_raw_bytes(comm):
        header = bytearray(8 * (1 + len(arrays)))
        await internals.read_raw(comm, [header])
        parts = _filled_parts(header, number, arrays)
        await internals.read_raw(comm, _bytes_of(parts))
    else:
        header, *received = await comm.read()
        parts = _filled_parts(header, number, arrays)
        for part, values in zip(parts, received, strict=True):
            part[...] = values.reshape(-1).view(np.uint8)
    return sum(map(len, parts))


def _filled_parts(header: bytearray, number: int, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The bytes of each array that a message fills. Its header has its number and their sizes."""
    found, *sizes = np.frombuffer(header, "<u8").tolist()
    room = [array.nbytes for array in arrays]
    if found != number or len(sizes) != len(room) or np.greater(sizes, room).any():
        raise TrainingError(
            f"The workers are out of step: expected transfer {number} of {sum(room)} "
            f"bytes, and got transfer {found} of {sum(sizes)}."
        )
    return [a.reshape(-1).view(np.uint8)[:size] for a, size in zip(arrays, sizes, strict=True)]


def _bytes_of(arrays: Sequence[np.ndarray]) -> list[memoryview]:
    return [array.data.cast("B") for array in arrays if array.size]
