"""Halos and sums go straight from worker to worker, over Dask's own connections.

A message waits until its receiver says where it goes. Large ones are then read from the socket
into that very memory, so an exchange allocates nothing and copies nothing.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np
from distributed import Worker
from distributed.comm import Comm
from distributed.protocol import to_serialize

from gnndask.cluster import internals
from gnndask.errors import TrainingError
from gnndask.runtime.exchange import Messages

HANDLER = "gnndask_deliver"
SMALLEST_RAW = 1 << 16  # bytes; less travels inside the message that announces it


class Abandoned(TrainingError):
    def __init__(self) -> None:
        super().__init__("The run was abandoned.")


class WorkerExchange:
    """`transfer` and `check` are for the task's thread. The rest runs on the event loop."""

    def __init__(self, host: Worker, run: str, addresses: Sequence[str]) -> None:
        self.worker, self.workers = addresses.index(host.address), len(addresses)
        self._host, self._run, self._addresses = host, run, addresses
        self._loop = host.loop.asyncio_loop  # type: ignore[attr-defined]
        self._numbers = itertools.count()
        self._abandoned = False
        # By transfer and sender: the arrays to fill, and a future to set once they are filled.
        self._expected: dict[tuple[int, int], asyncio.Future] = defaultdict(
            self._loop.create_future
        )
        self._busy: set[asyncio.Future] = set()

    def transfer(
        self, sends: Messages, receives: Messages, ready: Future[None] | None = None
    ) -> Future[None]:
        work = self._transfer(next(self._numbers), sends, receives, ready)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def check(self) -> None:
        if self._abandoned:
            raise Abandoned

    def abandon(self) -> None:
        self._abandoned = True
        for waiting in (*self._busy, *self._expected.values()):
            waiting.cancel()

    async def deliver(
        self, comm: Comm, number: int, sender: int, arrays: Sequence[np.ndarray] | None
    ) -> None:
        try:
            targets, filled = await self._expected[number, sender]
        except asyncio.CancelledError:
            raise Abandoned from None
        del self._expected[number, sender]
        try:
            if arrays is None:
                await internals.read_raw(comm, targets)
            else:
                for target, array in zip(targets, arrays, strict=True):
                    target[...] = array
        except Exception as error:
            if not filled.done():
                filled.set_exception(self._lost(sender, error))
            raise
        if not filled.done():
            filled.set_result(None)

    async def _transfer(
        self, number: int, sends: Messages, receives: Messages, ready: Future[None] | None
    ) -> None:
        self.check()
        parts = [self._loop.create_task(self._send(number, *send, ready)) for send in sends.items()]
        for sender, targets in receives.items():
            parts.append(self._loop.create_future())
            self._expected[number, sender].set_result((targets, parts[-1]))
        self._busy.update(parts)
        try:
            await asyncio.gather(*parts)
        except asyncio.CancelledError:
            raise Abandoned from None
        finally:
            self._busy.difference_update(parts)
            for part in parts:
                part.cancel()

    async def _send(
        self, number: int, peer: int, arrays: Sequence[np.ndarray], ready: Future[None] | None
    ) -> None:
        if ready is not None:
            await asyncio.shield(asyncio.wrap_future(ready))
        message = {"op": HANDLER, "run": self._run, "number": number, "sender": self.worker}
        try:
            async with internals.connection(self._host, self._addresses[peer]) as comm:
                large = sum(array.nbytes for array in arrays) >= SMALLEST_RAW
                if large and internals.carries_raw_bytes(comm):
                    await comm.write(message)
                    await internals.write_raw(comm, arrays)
                else:
                    await comm.write(message | {"arrays": [to_serialize(each) for each in arrays]})
                if await comm.read() is not True:
                    raise OSError("it has left the run")
        except OSError as error:
            raise self._lost(peer, error) from error

    def _lost(self, peer: int, error: Exception) -> TrainingError:
        return TrainingError(f"The worker at {self._addresses[peer]} was lost: {error}.")
