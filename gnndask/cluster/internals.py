"""Every use of what Dask does not promise to keep. Each has a test of its own."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from distributed import Client, Worker
from distributed.comm import Comm
from distributed.comm.tcp import TCP

LARGEST_WRITE = 1 << 28  # OpenSSL takes less than 2 GiB at a time


def add_handler(worker: Worker, name: str, handler: Callable[..., Any]) -> None:
    worker.handlers[name] = handler


@asynccontextmanager
async def connection(worker: Worker, address: str) -> AsyncIterator[Comm]:
    """One of the worker's pooled connections to a peer, with the cluster's own TLS settings."""
    comm = await worker.rpc.connect(address)
    try:
        yield comm
    except BaseException:
        comm.abort()  # it may be in the middle of a message
        raise
    finally:
        worker.rpc.reuse(address, comm)


def carries_raw_bytes(comm: Comm) -> bool:
    """True of TCP and TLS."""
    return isinstance(comm, TCP)


async def write_raw(comm: Any, arrays: Sequence[np.ndarray]) -> None:
    """From the arrays' own memory to the socket."""
    for piece in _pieces(arrays):
        await comm.stream.write(piece)


async def read_raw(comm: Any, arrays: Sequence[np.ndarray]) -> None:
    """From the socket into the arrays' own memory. Dask's `read` would allocate, and we copy."""
    for piece in _pieces(arrays):
        await comm.stream.read_into(piece)


def _pieces(arrays: Sequence[np.ndarray]) -> list[memoryview]:
    views = [array.data.cast("B") for array in arrays if array.size]
    return [
        view[at : at + LARGEST_WRITE] for view in views for at in range(0, len(view), LARGEST_WRITE)
    ]


def members(client: Client, timeout: float) -> dict[str, dict[str, Any]]:
    """Each worker's `name`, `status` and `last_seen`, by address; fresh, and of all workers."""
    if client.scheduler is None:
        raise OSError("the connection is closed")
    return client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=timeout)["workers"]


def threads_of(worker: Worker) -> int:
    return worker.state.nthreads


def memory_limit_of(worker: Worker) -> int | None:
    """The size at which Dask would pause the worker, and start no more of its tasks."""
    manager = worker.memory_manager
    return (
        int(manager.memory_limit * (manager.memory_pause_fraction or 1))
        if manager.memory_limit
        else None
    )
