"""An NCCL communicator from its start to its abort, neither of which holds up the caller."""

import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from importlib import import_module
from typing import Any, NamedTuple

from gnndask.backends.cuda.devices import INSTALL_HINT
from gnndask.errors import InputError

POLL_SECONDS = 0.25  # between looks at NCCL's own errors
GRACE_SECONDS = 2.0  # for a call to leave NCCL before an abort


class Span(NamedTuple):
    """Bytes on the device, and the worker that they go to or come from."""

    address: int
    nbytes: int
    peer: int


def load_nccl() -> Any:
    """`cupy.cuda.nccl`, or an InputError if CuPy does not find the library."""
    with warnings.catch_warnings(action="ignore"):  # a page of advice
        nccl = import_module("cupy.cuda.nccl")
    if not nccl.available:
        raise InputError(f"CuPy cannot load the NCCL library. {INSTALL_HINT}")
    return nccl


class Communicator:
    """Sends and receives between the workers' GPUs, on a stream of its own.

    `started` gives "" once every peer is connected, or the words of the error that prevented it.
    `failed` gives those of a later error. That aborts the communicator, as `abort` does. Its
    transfers then end with their targets undefined, so nothing computed since may be used.
    """

    def __init__(self, device: int, key: bytes, worker: int, workers: int) -> None:
        import cupy

        self.worker, self.workers = worker, workers
        self.started: Future[str] = Future()
        self.failed: Future[str] = Future()
        self._cuda, self._nccl, self._device = cupy.cuda, load_nccl(), device
        with self._cuda.Device(device):  # urgent, or it would queue behind a large kernel's blocks
            self.stream = self._cuda.Stream(non_blocking=True, priority=-1)
        self._aborting, self._calling = threading.Event(), threading.Lock()
        self._watcher: threading.Thread | None = None
        threading.Thread(target=self._start, args=[key], name="gnndask-nccl", daemon=True).start()

    def send_and_receive(self, sends: Sequence[Span], receives: Sequence[Span]) -> None:
        """Enqueue them as one group. Those between two workers match in their order."""
        nccl, stream = self._nccl, self.stream.ptr
        with self._calling:
            if self._aborting.is_set():
                return
            nccl.groupStart()
            try:
                for call, spans in ((self._comm.send, sends), (self._comm.recv, receives)):
                    for address, nbytes, peer in spans:
                        call(address, nbytes, nccl.NCCL_UINT8, peer, stream)
            finally:
                nccl.groupEnd()

    def abort(self) -> None:
        """Have another thread end every transfer, and free NCCL's memory."""
        self._aborting.set()

    def join(self, seconds: float) -> bool:
        """After `abort`, wait for it to finish, and return whether it has."""
        if self._watcher is not None:
            self._watcher.join(seconds)
        return self._watcher is None or not self._watcher.is_alive()

    def _start(self, key: bytes) -> None:
        try:
            with self._cuda.Device(self._device), self.stream:
                # This waits for every peer, and CuPy has no way to interrupt it. If it is given up
                # and returns after all, the watcher aborts at once.
                self._comm = self._nccl.NcclCommunicator(self.workers, key, self.worker)
                watcher = threading.Thread(target=self._watch, name="gnndask-nccl", daemon=True)
                watcher.start()
                self._watcher = watcher
                self._connect()
        except Exception as error:
            self.started.set_result(str(error) or type(error).__name__)
        else:
            self.started.set_result(self.failed.result() if self.failed.done() else "")

    def _connect(self) -> None:
        """Send each peer a byte. NCCL connects a pair, and allocates for it, at its first use."""
        memory = self._cuda.Memory(2 * self.workers)
        peers = [peer for peer in range(self.workers) if peer != self.worker]
        self.send_and_receive(
            *([Span(memory.ptr + 2 * peer + side, 1, peer) for peer in peers] for side in (0, 1))
        )
        self.stream.synchronize()

    def _watch(self) -> None:
        with self._cuda.Device(self._device):
            try:
                while not self._aborting.wait(POLL_SECONDS):
                    self._comm.check_async_error()
            except Exception as error:
                self.failed.set_result(str(error))
            self._aborting.set()
            # A call that outlasts this is waiting for a peer, and only the abort can end it.
            if self._calling.acquire(timeout=GRACE_SECONDS):
                self._calling.release()
            self._comm.abort()
