"""What a worker holds for the length of a run."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gnndask.backends import host_memory
from gnndask.backends.protocol import Backend
from gnndask.graph.held_out import without_test_labels
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.runtime.executor import Executor
from gnndask.runtime.footprint import footprint, unmapped_feature_bytes
from gnndask.runtime.job import Job
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.memory_budget import MemoryBudget, Part, fallbacks
from gnndask.runtime.relay import Relay
from gnndask.runtime.trainer import Trainer
from gnndask.runtime.workspace import Workspace


class WorkerGraph(NamedTuple):
    """A worker's shard of a graph, and what it knows of the whole."""

    shard: Shard
    hops: np.ndarray
    partitioning: Partitioning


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
        validation: WorkerGraph | None = None,
        origins: np.ndarray | None = None,
    ) -> None:
        """`memory_limit` is what this process may hold in all, if less than the machine has.

        `validation` is the graph to evaluate on, if the job has another for that. For a model with
        learned rows, `origins` has each of its nodes' number in the training graph, or −1.
        """
        self._job, self._backend, self._memory_limit = job, backend, memory_limit
        self._worker, self._workers, self._origins = worker, partitioning.workers, origins
        given = filter(None, [WorkerGraph(shard, hops, partitioning), validation])
        self._graphs = [graph._replace(shard=_as_read(graph.shard, job)) for graph in given]
        parts: list[Part] = []
        self._parts = parts
        for own, graph in zip(job.parts, self._graphs, strict=True):
            plan = own.plan(self._workers)
            parts.append(Part(own, plan, LocalGraph(plan, *graph, worker)))
        with backend.active():
            held = sum(unmapped_feature_bytes(graph.shard) for graph in self._graphs)
            self._budget = budget = MemoryBudget.now(backend, job.memory_budget, memory_limit, held)
            for _, plan, local_graph in parts:
                budget.refuse_huge_edges(plan, local_graph)
            self.needs_slices = not all(budget.can_select(*part[1:]) for part in parts)
            if not self.needs_slices:
                for part in parts:
                    part.local_graph.select_edges()
                self.needs_slices = not budget.holds(parts, backend)

    def set_up(self, sliced: bool = False) -> str | None:
        """Fit the plan to the memory budget and allocate it. Gives its fallbacks, if any."""
        backend, parts = self._backend, self._parts
        for at, graph in enumerate(self._graphs if sliced else ()):
            plan = parts[at].job.sliced().plan(self._workers)
            parts[at] = parts[at]._replace(plan=plan)
            if not parts[at].local_graph.has_selected(plan):
                parts[at] = parts[at]._replace(local_graph=LocalGraph(plan, *graph, self._worker))
                parts[at].local_graph.select_edges()
        open_offload = partial(
            backend.open_offload, scratch=self._job.scratch, memory_limit=self._memory_limit
        )
        self._executors: list[Executor] = []
        with backend.active():
            for part, budget in zip(parts, self._budget.divided(parts, backend), strict=True):
                first = next(iter(self._executors), None)
                weights = first.space.weights if first and self._origins is None else None
                plan = budget.fit(*part, backend)
                space = Workspace(plan, part.local_graph, backend, open_offload, weights)
                self._executors.append(Executor(part.job, space, first))
        self.executor = self._executors[0]
        return fallbacks(self.executor.plan, self.executor.space.extent)

    @cached_property
    def trainer(self) -> Trainer:
        job, backend, held = self._job, self._backend, host_memory.resident_bytes
        if job.request.device == "cuda":
            each = ((one.plan, one.space.local_graph) for one in self._executors)
            held = partial(int, sum(footprint(job, *pair, backend).total for pair in each))
        with backend.active():
            validation, relay = next(iter(self._executors[1:]), None), None
            if validation and self._origins is not None:
                relay = Relay(self.executor.space, validation.space, self._origins)
            return Trainer(job, self.executor, held, validation, relay)


def _as_read(shard: Shard, job: Job) -> Shard:
    shard = shard.normalized() if job.normalize_features else shard
    return shard if job.test_labels else without_test_labels(shard, job.split)
