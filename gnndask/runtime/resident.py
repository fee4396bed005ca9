"""What a worker holds for the length of a run."""

from functools import cached_property, partial

import numpy as np

from gnndask.backends import host_memory
from gnndask.backends.protocol import Backend
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.footprint import footprint, unmapped_feature_bytes
from gnndask.runtime.job import Job, Report, State
from gnndask.runtime.room import Room, concessions
from gnndask.runtime.territory import Territory
from gnndask.runtime.trainer import Trainer
from gnndask.runtime.workspace import Workspace


class Resident:
    def __init__(
        self,
        job: Job,
        shard: Shard,
        hops: np.ndarray,
        partitioning: Partitioning,
        worker: int,
        backend: Backend,
        memory_limit: int | None = None,
    ) -> None:
        """`memory_limit` is what this process may hold in all, if less than the machine has."""
        self._job, self._backend = job, backend
        plan = job.plan(partitioning.workers)
        shard = shard.normalized() if job.normalize_features else shard
        territory = Territory(plan, shard, hops, partitioning, worker)
        with backend.active():
            room = Room.now(backend, job.memory_budget, memory_limit, unmapped_feature_bytes(shard))
            room.refuse_huge_edges(territory)
            territory.select_edges()
            plan = room.fit(job, plan, territory, backend)
            self._needed = footprint(job, plan, territory, backend)
            open_shelf = partial(backend.shelf, scratch=job.scratch, memory_limit=memory_limit)
            self.executor = Executor(job, Workspace(plan, territory, backend, open_shelf))
        self.concessions = concessions(plan, self.executor.space.extent)

    @cached_property
    def trainer(self) -> Trainer:
        with self._backend.active():
            return Trainer(self._job, self.executor)

    def run_round(
        self, state: State, epochs: int, exchange: Exchange
    ) -> tuple[State, list[Report]]:
        state, reports = self.trainer.run_round(state, epochs, exchange)
        on_cpu = self._job.request.device == "cpu"
        held = host_memory.resident_bytes() if on_cpu else self._needed.total
        return state, [report._replace(memory_bytes=held) for report in reports]
