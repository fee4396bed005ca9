"""Holds each run's partitions on a worker.

As task results they could be moved or dropped by Dask's memory manager. Here they live exactly as
long as the result of the run's first task: until the run ends, the graph is cut anew, or the client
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
    """What a worker holds for one worker group: its connections, backend and partitions."""

    run_id: str
    open_key: Key
    exchange: WorkerExchange
    backend: Backend
    worker_state: WorkerState | None = None  # None while it loads
    state: State | None = None  # as the last round left it
    busy: threading.Lock = field(default_factory=threading.Lock)  # held by the task that uses it


class ReleasedRun(NamedTuple):
    """Tracks a released run until its arrays are freed, which a traceback can delay."""

    run_id: str
    busy: threading.Lock
    backend: weakref.ref[Backend]  # whatever holds the arrays holds this too

    def collect(self) -> bool:
        """Collect garbage if need be, and return whether the arrays are freed."""
        if self.backend() is not None:
            gc.collect()
        return self.backend() is None


class RunsPlugin(WorkerPlugin):
    """Keeps a worker's runs, and releases each when Dask releases the task that opened it."""

    def __init__(self) -> None:
        self.runs: dict[str, WorkerRun] = {}  # by the worker group's id
        self._released: list[ReleasedRun] = []

    def setup(self, worker: Worker) -> None:
        internals.add_handler(worker, HANDLER, self._accept)

    def teardown(self, worker: Worker) -> None:
        for group_id in list(self.runs):
            self._release(group_id)

    def transition(self, key: Key, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten", "cancelled", "error"):
            for group_id, run in list(self.runs.items()):
                if key == run.open_key:
                    self._release(group_id)

    def add(self, group_id: str, run: WorkerRun) -> None:
        """Add a run, and wait until its earlier partitions are freed: both may not fit."""
        self.runs[group_id] = run
        for released in self._released:
            if released.run_id == run.run_id and released.busy is not run.busy:
                with released.busy:
                    deadline = time.monotonic() + UNWINDING_SECONDS
                    while not released.collect() and time.monotonic() < deadline:
                        time.sleep(0.05)

    def get(self, group_id: str) -> WorkerRun:
        if (run := self.runs.get(group_id)) is None:
            raise Abandoned
        return run

    def _release(self, group_id: str) -> None:
        run = self.runs.pop(group_id)
        run.exchange.abandon()
        released = ReleasedRun(run.run_id, run.busy, weakref.ref(run.backend))
        unfreed = [each for each in self._released if each.backend() is not None]
        self._released = [*unfreed, released]
        _collect_later(released, FIRST_PAUSE)

    async def _accept(self, comm: Comm, group_id: str, sender: int) -> None:
        if group_id in self.runs:
            await self.runs[group_id].exchange.accept(comm, sender)


def installed(worker: Worker) -> RunsPlugin:
    """The worker's plugin, installed on first use. Call it from a task's thread."""
    if NAME not in worker.plugins:
        adding = internals.add_plugin(worker, NAME, RunsPlugin())
        asyncio.run_coroutine_threadsafe(adding, internals.event_loop(worker)).result()
    found = worker.plugins[NAME]
    assert isinstance(found, RunsPlugin)
    return found


def _collect_later(released: ReleasedRun, pause: float) -> None:
    """Collect garbage, with backoff, until the run is freed. An idle worker seldom does."""

    def collect() -> None:
        if not released.collect() and pause < LAST_PAUSE:
            _collect_later(released, 2 * pause)

    asyncio.get_running_loop().call_later(pause, collect)
