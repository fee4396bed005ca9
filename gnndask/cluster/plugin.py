"""Holds each run's partitions on a worker.

As task results they could be moved or dropped by Dask's memory manager. Here they live exactly as
long as the result of the run's load task: until the run ends, or its client vanishes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.typing import Key
from distributed import Worker, WorkerPlugin
from distributed.comm import Comm

from gnndask.cluster import internals
from gnndask.cluster.exchange import HANDLER, Abandoned, WorkerExchange
from gnndask.runtime.job import State
from gnndask.runtime.resident import Resident


@dataclass
class Hosted:
    load_key: Key
    exchange: WorkerExchange
    resident: Resident | None = None  # None while it loads
    state: State | None = None  # as the last round left it


class RunsPlugin(WorkerPlugin):
    name = "gnndask-runs"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.runs: dict[str, Hosted] = {}
        internals.add_handler(worker, HANDLER, self._deliver)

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
        self.runs.pop(run).exchange.abandon()

    async def _deliver(
        self,
        comm: Comm,
        run: str,
        number: int,
        sender: int,
        arrays: Sequence[np.ndarray] | None = None,
    ) -> bool:
        try:
            await self.hosted(run).exchange.deliver(comm, number, sender, arrays)
        except (Abandoned, OSError):
            comm.abort()  # raw bytes may follow, which are no message
            return False
        return True
