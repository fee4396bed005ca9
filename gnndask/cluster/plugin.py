"""Holds each run's partitions on a worker.

As task results they could be moved or dropped by Dask's memory manager. Here they live exactly as
long as the result of the run's load task: until the run ends, the graph is cut anew, or the client
vanishes.
"""

import asyncio
import gc
import threading
import time
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import Worker, WorkerPlugin
from distributed.comm import Comm

from gnndask.backends.protocol import Backend
from gnndask.cluster import internals
from gnndask.cluster.exchange import HANDLER, Abandoned, WorkerExchange
from gnndask.runtime.job import State
from gnndask.runtime.worker_state import WorkerState

NAME = "gnndask-runs"
FIRST_PAUSE, LAST_PAUSE = 0.25, 600.0  # seconds between tries to free an abandoned run
UNWINDING_SECONDS = 2.0  # for a task that has failed to let go of its arrays


@dataclass
class WorkerRun:
    runner: str
    load_key: Key
    exchange: WorkerExchange
    backend: Backend
    worker_state: WorkerState | None = None  # None while it loads
    state: State | None = None  # as the last round left it
    busy: threading.Lock = field(default_factory=threading.Lock)  # held by the task that uses it


class Remains(NamedTuple):
    """Of a load that was dropped. A task's error holds its arrays in a cycle for a while."""

    runner: str
    busy: threading.Lock
    backend: weakref.ref[Backend]  # whatever holds the arrays holds this too

    def collect(self) -> bool:
        """Tells whether they are gone."""
        if self.backend() is not None:
            gc.collect()
        return self.backend() is None


class RunsPlugin(WorkerPlugin):
    def __init__(self) -> None:
        self.runs: dict[str, WorkerRun] = {}  # by worker group
        self._dropped: list[Remains] = []

    def setup(self, worker: Worker) -> None:
        internals.add_handler(worker, HANDLER, self._accept)

    def teardown(self, worker: Worker) -> None:
        for run in list(self.runs):
            self._drop(run)

    def transition(self, key: Key, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten", "cancelled", "error"):
            for run, worker_run in list(self.runs.items()):
                if key == worker_run.load_key:
                    self._drop(run)

    def host(self, worker_group: str, worker_run: WorkerRun) -> None:
        """Returns when the run's earlier partitions are gone, as both may not fit at once."""
        self.runs[worker_group] = worker_run
        for remains in self._dropped:
            if remains.runner == worker_run.runner and remains.busy is not worker_run.busy:
                with remains.busy:
                    deadline = time.monotonic() + UNWINDING_SECONDS
                    while not remains.collect() and time.monotonic() < deadline:
                        time.sleep(0.05)

    def worker_run(self, run: str) -> WorkerRun:
        if (worker_run := self.runs.get(run)) is None:
            raise Abandoned
        return worker_run

    def _drop(self, run: str) -> None:
        worker_run = self.runs.pop(run)
        worker_run.exchange.abandon()
        remains = Remains(worker_run.runner, worker_run.busy, weakref.ref(worker_run.backend))
        self._dropped = [*(each for each in self._dropped if each.backend() is not None), remains]
        _collect_later(remains, FIRST_PAUSE)

    async def _accept(self, comm: Comm, run: str, sender: int) -> None:
        if run in self.runs:
            await self.runs[run].exchange.accept(comm, sender)


def installed(worker: Worker) -> RunsPlugin:
    """For a task's thread. The first call on a worker installs it."""
    if NAME not in worker.plugins:
        adding = internals.add_plugin(worker, NAME, RunsPlugin())
        asyncio.run_coroutine_threadsafe(adding, internals.event_loop(worker)).result()
    found = worker.plugins[NAME]
    assert isinstance(found, RunsPlugin)
    return found


def _collect_later(remains: Remains, pause: float) -> None:
    """An idle worker seldom collects garbage."""

    def collect() -> None:
        if not remains.collect() and pause < LAST_PAUSE:
            _collect_later(remains, 2 * pause)

    asyncio.get_running_loop().call_later(pause, collect)
