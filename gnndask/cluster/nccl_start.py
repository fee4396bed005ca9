"""Starts NCCL on a worker group. Its workers agree, over Dask's connections, on whether it has."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil

from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.link import NcclLink
from gnndask.backends.cuda.nccl import Communicator, load_nccl
from gnndask.cluster.exchange import WorkerExchange
from gnndask.errors import TrainingError
from gnndask.runtime.exchange import Exchange, all_gather

START_SECONDS = 120.0
HANDOVER_SECONDS = 5.0  # for the last worker group's communicator to be aborted
LONGEST_REASON = 1000  # bytes


class _Claim:
    """The right to this process's one communicator. The kernels of two could block each other."""

    _lock = threading.Lock()
    _last: Communicator | None = None

    def take(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        if self._last is None or self._last.join(HANDOVER_SECONDS):
            return True
        self._lock.release()
        return False

    def use(self, communicator: Communicator) -> Communicator:
        self._last = communicator
        return communicator

    def release(self) -> None:
        if self._last is not None:
            self._last.abort()
        self._lock.release()


_claim = _Claim()


def start_nccl(exchange: WorkerExchange, backend: Gpu, host: str) -> str | None:
    """Give the backend a link to the other workers, or return why none of them gets one.

    All workers call it at once. `host` is this one's IP address.
    """
    names = exchange.names
    with ExitStack() as undo:
        # NCCL takes processes with different NCCL_HOSTIDs to be on different hosts.
        gpus = _from_all(exchange, [backend.name, os.environ.get("NCCL_HOSTID")])
        if sharing := _sharing_a_gpu(gpus, names):
            return f"Workers {', '.join(sharing)} share a GPU."

        def prepare() -> str:
            nccl = load_nccl()
            if not _claim.take():
                raise TrainingError("Another run is using NCCL there.")
            undo.callback(_claim.release)
            _listen_beside_dask(host)
            return nccl.get_unique_id().hex() if exchange.worker == 0 else ""

        keys, reasons = zip(*_from_all(exchange, _attempt(prepare)), strict=True)
        if not any(reasons):
            given = backend.device, bytes.fromhex(keys[0]), exchange.worker, exchange.workers
            communicator = _claim.use(Communicator(*given))
            reasons = tuple(_outcomes(exchange, communicator.started, START_SECONDS))
        for name, reason in zip(names, reasons, strict=True):
            if reason:
                return f"Worker {name}: {reason.rstrip('.')}."
        with backend.active():
            backend.link = NcclLink(backend, communicator)
        lead = f"NCCL failed on worker {names[exchange.worker]} with"
        communicator.failed.add_done_callback(
            lambda failed: exchange.abandon(TrainingError(f"{lead} {failed.result()}."))
        )
        release = undo.pop_all().close
        exchange.ended.add_done_callback(lambda _: release())
    return None


def _listen_beside_dask(host: str) -> None:
    """Keep NCCL's sockets to the worker's own interface, unless the user has named another."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")


def _sharing_a_gpu(gpus: Sequence[Sequence[str | None]], names: Sequence[str]) -> list[str]:
    users = defaultdict(list)
    for gpu, name in zip(gpus, names, strict=True):
        users[tuple(gpu)].append(name)
    return next((each for each in users.values() if len(each) > 1), [])


def _attempt(call: Callable[[], Any]) -> tuple[Any, str]:
    """The call's result, or the reason that it has none."""
    try:
        return call(), ""
    except Exception as error:
        return None, str(error) or type(error).__name__


def _from_all(exchange: Exchange, value: object) -> list[Any]:
    (lines,) = all_gather(exchange, np.frombuffer(f"{json.dumps(value)}\n".encode(), np.uint8))
    return list(map(json.loads, lines.tobytes().splitlines()))


def _outcomes(exchange: Exchange, started: Future[str], seconds: float) -> list[str]:
    """Each worker's reason for not having started, or "" if it has or has stopped waiting.

    One that fails tells the others at once, since their own starts would wait for it for ever.
    """
    texts, known = np.zeros((exchange.workers, LONGEST_REASON), np.uint8), Future[None]()
    peers = [peer for peer in range(exchange.workers) if peer != exchange.worker]
    told = [
        exchange.transfer({peer: [text] for peer in peers}, {}, known)
        if worker == exchange.worker
        else exchange.transfer({}, {worker: [text]})
        for worker, text in enumerate(texts)
    ]
    waiting: set[Future[Any]] = {started, *(told[peer] for peer in peers)}
    reason = None
    while reason is None:
        done, waiting = wait(waiting, seconds, FIRST_COMPLETED)
        if started in done:
            reason = started.result()
        elif not done:
            reason = f"It did not reach the others within {seconds:g} s"
        elif any(told[peer].result() and texts[peer, 0] for peer in peers if told[peer] in done):
            reason = ""
    own = reason.encode()[:LONGEST_REASON]
    texts[exchange.worker, : len(own)] = np.frombuffer(own, np.uint8)
    known.set_result(None)
    for each in told:
        each.result()
    return [text.tobytes().rstrip(b"\0").decode(errors="ignore") for text in texts]
