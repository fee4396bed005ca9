"""A connection from one worker to another, which one thread writes or reads with blocking calls.

Dask opens it, with the cluster's addresses and TLS settings. Its socket then leaves the event
loop, so that the system moves a whole message in one call, without the GIL.
"""

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import numpy as np
from distributed.comm import Comm
from distributed.protocol import to_serialize

from gnndask.cluster import internals

MOST_BUFFERS = 1024  # in one call: IOV_MAX
TLS_RECORD = 1 << 14  # bytes
LARGEST_TLS_WRITE = 1 << 28  # OpenSSL takes less than 2 GiB at a time

Result = TypeVar("Result")
Buffers = Sequence[memoryview]  # of bytes, and none empty


class Connection(Protocol):
    """Carries messages one way. Once the run has ended, its calls raise `OSError`."""

    def invite(self) -> None:
        """Tell the sender to begin. Had it begun earlier, the event loop might have read ahead."""

    def write(self, header: bytes, buffers: Buffers) -> None:
        """Send a message. The buffers may be reused once this returns."""

    def read(self, header_bytes: int, targets: Callable[[bytes], Buffers]) -> None:
        """Receive a message into the buffers that `targets` gives for its header."""

    def close(self) -> None: ...


async def opened(comm: Comm, ended: Future[Any]) -> Connection:
    """The sender's end, once the receiver has invited it."""
    if not internals.has_socket(comm):
        return _OverComm(comm, ended)
    try:
        await internals.read_byte(comm)
    except BaseException:
        comm.abort()
        raise
    return _over_socket(internals.take_socket(comm), ended)


def accepted(comm: Comm, ended: Future[Any]) -> Connection:
    """The receiver's end. Call it on the event loop."""
    if not internals.has_socket(comm):
        return _OverComm(comm, ended)
    return _over_socket(internals.take_socket(comm), ended)


def unless_ended(future: Future[Result], ended: Future[Any]) -> Result:
    """Wait for a future's result, or raise `OSError` if the run ends first."""
    if not future.done() and future not in wait([future, ended], None, FIRST_COMPLETED).done:
        raise ConnectionAbortedError
    return future.result()


def on_loop(
    work: Coroutine[Any, Any, Result], loop: asyncio.AbstractEventLoop, ended: Future[Any]
) -> Result:
    """Run a coroutine from another thread. It is cancelled if the run ends first."""
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return unless_ended(future, ended)
    finally:
        future.cancel()


def _over_socket(taken: socket.socket, ended: Future[Any]) -> Connection:
    return (_OverTls if isinstance(taken, ssl.SSLSocket) else _OverSocket)(taken, ended)


class _OverSocket:
    def __init__(self, taken: socket.socket, ended: Future[Any]) -> None:
        self._socket = taken
        self._closing = threading.Lock()  # once it is closed, its number may be another file's
        ended.add_done_callback(self._interrupt)

    def invite(self) -> None:
        self._socket.sendall(b"\0")

    def write(self, header: bytes, buffers: Buffers) -> None:
        _move_all(self._socket.sendmsg, [memoryview(header), *buffers])

    def read(self, header_bytes: int, targets: Callable[[bytes], Buffers]) -> None:
        header = bytearray(header_bytes)
        self._fill([memoryview(header)])
        self._fill(targets(bytes(header)))

    def close(self) -> None:
        with self._closing:
            self._socket.close()

    def _fill(self, buffers: Buffers) -> None:
        _move_all(lambda some: self._socket.recvmsg_into(some, 0, socket.MSG_WAITALL)[0], buffers)

    def _interrupt(self, _: object) -> None:
        with self._closing, suppress(OSError):
            # An SSLSocket's own method would let the thread's next write go unencrypted.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class _OverTls(_OverSocket):
    def write(self, header: bytes, buffers: Buffers) -> None:
        if sum(map(len, buffers)) + len(header) <= TLS_RECORD:
            self._socket.sendall(b"".join([header, *buffers]))
            return
        self._cork(True)
        self._socket.sendall(header)
        for buffer in buffers:
            for at in range(0, len(buffer), LARGEST_TLS_WRITE):
                self._socket.sendall(buffer[at : at + LARGEST_TLS_WRITE])
        self._cork(False)

    def _cork(self, on: bool) -> None:
        """While it is on, records gather into whole segments. Each would go in one of its own."""
        if hasattr(socket, "TCP_CORK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, on)

    def _fill(self, buffers: Buffers) -> None:
        receive = self._socket.recv_into
        for buffer in buffers:
            for at in range(0, len(buffer), LARGEST_TLS_WRITE):
                rest = buffer[at : at + LARGEST_TLS_WRITE]
                while rest:
                    if not (count := receive(rest)):
                        raise ConnectionResetError
                    rest = rest[count:]


class _OverComm:
    """For Dask's other protocols, such as inproc and UCX."""

    def __init__(self, comm: Comm, ended: Future[Any]) -> None:
        self._comm, self._loop, self._ended = comm, asyncio.get_running_loop(), ended

    def invite(self) -> None:
        """The sender does not wait: the event loop goes on reading this connection."""

    def write(self, header: bytes, buffers: Buffers) -> None:
        # Copies, since the peer may be handed these very objects after the transfer is over.
        message = [header, *(to_serialize(np.array(buffer)) for buffer in buffers)]
        on_loop(self._comm.write(message), self._loop, self._ended)

    def read(self, header_bytes: int, targets: Callable[[bytes], Buffers]) -> None:
        header, *received = on_loop(self._comm.read(), self._loop, self._ended)
        for target, values in zip(targets(header), received, strict=True):
            target[:] = values

    def close(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, with its connections
            self._loop.call_soon_threadsafe(self._comm.abort)


def _move_all(move: Callable[[Buffers], int], buffers: Buffers) -> None:
    """Call `move`, which gives the bytes that it has moved, until no buffer is left."""
    left, at = list(buffers), 0
    while at < len(left):
        if not (count := move(left[at : at + MOST_BUFFERS])):
            raise ConnectionResetError
        while at < len(left) and count >= len(left[at]):
            count, at = count - len(left[at]), at + 1
        if count:
            left[at] = left[at][count:]
