"""Runs independent tasks on a cluster whose workers share a folder with the client."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from secrets import token_hex
from typing import Any

from distributed import Client, Future, KilledWorker, default_client
from distributed.comm import CommClosedError

from gnndask.cluster import connect
from gnndask.cluster.heartbeat_monitor import running_workers
from gnndask.cluster.local import local_cluster
from gnndask.errors import InputError, TrainingError
from gnndask.runtime.runner import usable_cores
from gnndask.version import __version__

WORKER_WAIT = 600  # seconds without any worker, after which the work is given up
USABLE_SHARE = 0.6  # of a worker's memory limit; Dask pauses it at 0.8

_turn = threading.Lock()


@dataclass(frozen=True)
class TaskPool:
    """A cluster's workers, with the threads and memory of the smallest."""

    client: Client
    workers: int
    threads: int
    memory: int | None

    def as_completed(
        self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Any]]:
        """Each call's index and result. Dask runs those of a lost worker again elsewhere."""
        name = function.__name__.replace("_", "-")
        # A closure keeps Dask from searching the arguments for tasks and keys.
        pending = {
            self.client.submit(_alone(function, arguments), key=f"{name}-{token_hex(8)}"): index
            for index, arguments in enumerate(calls)
        }
        finished: SimpleQueue[Future] = SimpleQueue()
        for future in pending:
            future.add_done_callback(finished.put)
        try:
            while pending:
                try:
                    future = finished.get(timeout=5)
                except Empty:
                    _await_workers(self.client)
                else:
                    yield pending.pop(future), future.result()
        except KilledWorker:
            raise TrainingError(
                "Workers died again and again while preparing the graph. If they ran out of "
                "memory, give a smaller --memory-budget."
            ) from None
        except (CancelledError, CommClosedError):
            raise TrainingError("The scheduler was lost while preparing the graph.") from None
        finally:
            for future in pending:
                future.release()


def implicit_client() -> Client | None:
    """The client that Dask's own collections would compute on."""
    with suppress(ValueError):
        return default_client()
    return None


@contextmanager
def open_pool(
    client: object | None,
    workers: int | None,
    scheduler: str | None,
    scheduler_file: Path | None,
    folder: Path,
) -> Iterator[TaskPool]:
    """The pool of a client, a new local cluster or a scheduler. Each worker must see `folder`."""
    with ExitStack() as stack:
        if workers:
            threads = max(1, usable_cores() // workers)
            client = stack.enter_context(local_cluster(workers, threads, 0))
        elif client is None:
            client = stack.enter_context(connect.existing_cluster(scheduler, scheduler_file))
        client = connect.check_client(client)
        _await_workers(client)
        _check_workers(client, folder)
        facts = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [int(USABLE_SHARE * f["memory_limit"]) for f in facts if f["memory_limit"]]
        threads = min(each["nthreads"] for each in facts)
        yield TaskPool(client, len(facts), threads, min(limits, default=None))


def _alone(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
    return lambda: _in_turn(function, arguments)


def _in_turn(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """One task at a time in a process, since each may use all of its memory and threads."""
    with _turn:
        return function(*arguments)


def _await_workers(client: Client) -> None:
    deadline = time.monotonic() + WORKER_WAIT
    while not running_workers(client):
        if time.monotonic() > deadline:
            raise TrainingError(f"The cluster has had no worker for {WORKER_WAIT} s.")
        time.sleep(0.2)


def _check_workers(client: Client, folder: Path) -> None:
    def probe() -> tuple[str, bool]:
        import gnndask

        return gnndask.__version__, folder.is_dir()

    for address, answer in client.run(probe, on_error="return").items():
        if isinstance(answer, BaseException) or answer[0] != __version__:
            raise InputError(f"The worker at {address} needs gnndask {__version__}.")
        if not answer[1]:
            raise InputError(
                f"The worker at {address} cannot see {folder.parent}. Name a folder that every "
                "worker shares in --scratch."
            )
