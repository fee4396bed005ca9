"""Holds each run's partitions on a worker.

As task results they could be moved or dropped by Dask's memory manager. Here they live exactly as
long as the result of the run's load task: until the run ends, or its client vanishes.
"""

import asyncio
import gc
import weakref
from dataclasses import dataclass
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


@dataclass
class Hosted:
    load_key: Key
    exchange: WorkerExchange
    resident: Resident | None = None  # None while it loads
    state: State | None = None  # as the last round left it


class RunsPlugin(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        self.runs: dict[str, Hosted] = {}
        internals.add_handler(worker, HANDLER, self._accept)

    def teardown(self, worker: Worker) -> None:
        for run in list(self.runs):
            self._drop(run)

    def transition(self, key: Key, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten", "cancelled", "error"):
            for run, hosted in list(self.runs.items()):
                if key == hosted.load_key:
                    self._drop(run)

    def hosted(self, run: str) -> Hosted:
        if (hosted := self.runs.get(run)) is None:
            raise Abandoned
        return hosted

    def _drop(self, run: str) -> None:
        hosted = self.runs.pop(run)
        hosted.exchange.abandon()
        _free_later(weakref.ref(hosted), FIRST_PAUSE)

    async def _accept(self, comm: Comm, run: str, sender: int) -> None:
        if run in self.runs:
            await self.runs[run].exchange.accept(comm, sender)


async def install(dask_worker: Worker) -> None:
    await internals.add_plugin(dask_worker, NAME, RunsPlugin())


def _free_later(remains: weakref.ref[Hosted], pause: float) -> None:
    """A task's error holds its arrays in a cycle, and an idle worker seldom collects garbage."""

    def free() -> None:
        if remains() is not None:
            gc.collect()
        if remains() is not None and pause < LAST_PAUSE:
            _free_later(remains, 2 * pause)

    asyncio.get_running_loop().call_later(pause, free)
