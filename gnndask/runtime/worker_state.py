"""What a worker holds for the length of a run."""

from functools import cached_property, partial

import numpy as np

from gnndask.backends import host_memory
from gnndask.backends.protocol import Backend
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.runtime.executor import Executor
from gnndask.runtime.footprint import footprint, unmapped_feature_bytes
from gnndask.runtime.job import Job
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.memory_budget import MemoryBudget, fallbacks
from gnndask.runtime.trainer import Trainer
from gnndask.runtime.workspace import Workspace


class WorkerState:
    """A worker's local graph, executor and trainer. `set_up` completes it.

    Slicing changes the messages, so if one worker `needs_slices`, all are set up with them.
    """

    executor: Executor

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
        self._job, self._backend, self._memory_limit = job, backend, memory_limit
        self._workers, self._plan = partitioning.workers, job.plan(partitioning.workers)
        shard = shard.normalized() if job.normalize_features else shard
        self._place = shard, hops, partitioning, worker
        self._local_graph = LocalGraph(self._plan, *self._place)
        with backend.active():
            held = unmapped_feature_bytes(shard)
            self._budget = MemoryBudget.now(backend, job.memory_budget, memory_limit, held)
            self._budget.refuse_huge_edges(self._plan, self._local_graph)
            self.needs_slices = not self._budget.can_select(self._plan, self._local_graph)
            if not self.needs_slices:
                self._local_graph.select_edges()
                self.needs_slices = not self._budget.holds(
                    job, self._plan, self._local_graph, backend
                )

    def set_up(self, sliced: bool = False) -> str | None:
        """Fit the plan to the memory budget and allocate it. Gives its fallbacks, if any."""
        job, backend, plan = self._job, self._backend, self._plan
        if sliced:
            plan = job.sliced().plan(self._workers)
            if not self._local_graph.has_selected(plan):
                self._local_graph = LocalGraph(plan, *self._place)
                self._local_graph.select_edges()
        local_graph = self._local_graph
        with backend.active():
            plan = self._budget.fit(job, plan, local_graph, backend)
            open_offload = partial(
                backend.open_offload, scratch=job.scratch, memory_limit=self._memory_limit
            )
            self.executor = Executor(job, Workspace(plan, local_graph, backend, open_offload))
        return fallbacks(plan, self.executor.space.extent)

    @cached_property
    def trainer(self) -> Trainer:
        job, executor, held = self._job, self.executor, host_memory.resident_bytes
        if job.request.device == "cuda":
            total = footprint(job, executor.plan, self._local_graph, self._backend).total
            held = partial(int, total)
        with self._backend.active():
            return Trainer(job, executor, held)
