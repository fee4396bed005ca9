"""Every use of what Dask does not promise to keep. Each has a test of its own."""

import asyncio
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import distributed.comm
from dask.typing import Key
from distributed import Client, Worker, WorkerPlugin
from distributed.comm import Comm
from distributed.comm.tcp import TCP


def event_loop(worker: Worker) -> asyncio.AbstractEventLoop:
    return worker.loop.asyncio_loop  # type: ignore[attr-defined]


async def add_plugin(worker: Worker, name: str, plugin: WorkerPlugin) -> None:
    """Add a plugin to this worker alone, unless it has one of that name.

    The scheduler would hand a registered plugin to every worker that ever joins, and one that
    lacks gnndask could then not start.
    """
    if name not in worker.plugins:
        await worker.plugin_add(plugin, name, catch_errors=False)


def add_handler(worker: Worker, name: str, serve: Callable[..., Awaitable[None]]) -> None:
    """`serve(comm, *arguments)` owns each connection that `connect` opens, until it returns."""

    async def handle(comm: Comm, arguments: Sequence[Any]) -> None:
        try:
            await serve(comm, *arguments)
        finally:
            comm.abort()  # what is left in it is no message of Dask's

    worker.handlers[name] = handle


async def connect(worker: Worker, address: str, handler: str, *arguments: Any) -> Comm:
    """A connection to a peer's handler, with the cluster's own TLS settings."""
    comm = await distributed.comm.connect(address, **worker.connection_args)
    if has_socket(comm) and sys.platform == "linux":
        # Dask has Linux break a connection whose data has waited for 30 s, even if it waits only
        # because the peer has not yet begun to read.
        _stream(comm).socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    await comm.write({"op": handler, "arguments": arguments, "reply": False})
    return comm


async def greet(worker: Worker, address: str) -> None:
    """Opens a connection to a peer, waits for Dask's handshake, and closes it."""
    (await distributed.comm.connect(address, **worker.connection_args)).abort()


def has_socket(comm: Comm) -> bool:
    """Whether `read_byte` and `take_socket` work on this connection: TCP or TLS."""
    return isinstance(comm, TCP)


async def read_byte(comm: Comm) -> bytes:
    """Read one byte that is no message of Dask's."""
    return await _stream(comm).read_bytes(1)


def take_socket(comm: Comm) -> socket.socket:
    """Close the connection for Dask and its event loop, and give its socket, open and blocking."""
    stream = _stream(comm)
    taken, stream.close_fd = stream.socket, lambda: None
    comm.abort()
    stream.socket = None
    taken.setblocking(True)
    return taken


def _stream(comm: Any) -> Any:
    if comm.closed():
        raise ConnectionError("the connection is closed")
    return comm.stream


def members(client: Client, timeout: float) -> dict[str, dict[str, Any]]:
    """Every worker's `name`, `status`, `last_seen` and `local_directory`, fresh, by address."""
    if client.status != "running" or client.scheduler is None:
        raise ConnectionError("the connection is closed")
    return client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=timeout)["workers"]


def threads_of(worker: Worker) -> int:
    return worker.state.nthreads


def is_cancelled(worker: Worker, key: Key) -> bool:
    """Whether a task that is running has been released. Dask cannot stop its thread."""
    task = worker.state.tasks.get(key)
    return task is None or task.state == "cancelled"


def memory_limit_of(worker: Worker) -> int | None:
    """The size at which Dask would pause the worker, and start no more of its tasks."""
    manager = worker.memory_manager
    return (
        int(manager.memory_limit * (manager.memory_pause_fraction or 1))
        if manager.memory_limit
        else None
    )
