"""Holds each run's partitions on a worker.

As task results they could be moved or dropped by Dask's memory manager. Here they live exactly as
long as the result of the run's load task: until the run ends, the graph is cut anew, or the client
vanishes.
"""

import asyncio
import gc
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from dask.typing import Key
from distributed import Worker, WorkerPlugin
from distributed.comm import Comm

from gnndask.cluster import internals
from gnndask.cluster.exchange import HANDLER, Abandoned, WorkerExchange
from gnndask.runtime.job import State
from gnndask.runtime.resident import Resident

NAME = "gnndask-runs"
FIRST_PAUSE, LAST_PAUSE = 0.25, 600.0  # seconds between tries to free an abandoned run


@dataclass(eq=False)
class Hosted:
    team: str
    load_key: Key
    exchange: WorkerExchange
    resident: Resident | None = None  # None while it loads
    state: State | None = None  # as the last round left it
    busy: threading.Lock = field(default_factory=threading.Lock)  # held by the task that uses it


class RunsPlugin(WorkerPlugin):
    def __init__(self) -> None:
        self.runs: dict[str, Hosted] = {}  # by crew
        self._dropped: list[weakref.ref[Hosted]] = []

    def setup(self, worker: Worker) -> None:
        internals.add_handler(worker, HANDLER, self._accept)

    def teardown(self, worker: Worker) -> None:
        for run in list(self.runs):
            self._drop(run)

    def transition(self, key: Key, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten", "cancelled", "error"):
            for run, hosted in list(self.runs.items()):
                if key == hosted.load_key:
                    self._drop(run)

    def host(self, crew: str, hosted: Hosted) -> None:
        """Returns when the run's earlier partitions are gone, as both may not fit at once."""
        self.runs[crew] = hosted
        for remains in self._dropped:
            if (earlier := remains()) and earlier.team == hosted.team and earlier is not hosted:
                with earlier.busy:
                    earlier.resident = earlier.state = None
                gc.collect()

    def hosted(self, run: str) -> Hosted:
        if (hosted := self.runs.get(run)) is None:
            raise Abandoned
        return hosted

    def _drop(self, run: str) -> None:
        hosted = self.runs.pop(run)
        hosted.exchange.abandon()
        self._dropped = [*(each for each in self._dropped if each()), weakref.ref(hosted)]
        _free_later(weakref.ref(hosted), FIRST_PAUSE)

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


def _free_later(remains: weakref.ref[Hosted], pause: float) -> None:
    """A task's error holds its arrays in a cycle, and an idle worker seldom collects garbage."""

    def free() -> None:
        if remains() is not None:
            gc.collect()
        if remains() is not None and pause < LAST_PAUSE:
            _free_later(remains, 2 * pause)

    asyncio.get_running_loop().call_later(pause, free)
