"""The workers of a run, as the loop over rounds sees them; and the runner that is this process."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning, in_same_shares
from gnndask.graph.shard import Shard
from gnndask.runtime.backups import Backups
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record, combine
from gnndask.runtime.sharding import Sharding
from gnndask.runtime.worker_state import WorkerGraph, WorkerState

Result = TypeVar("Result")
Arguments = Callable[[int, int], Sequence[Any]]  # for the worker with the nodes from start to stop
OnEvent = Callable[[str, str], None]  # given an event's kind and its sentence

log = logging.getLogger(__name__)


class LoadedJob(NamedTuple):
    """What a runner has loaded, and loads again when it cuts the graph anew."""

    job: Job
    graph: Graph
    hops: np.ndarray
    validation: tuple[Graph, np.ndarray] | None = None  # another graph to evaluate on, and its hops
    origins: np.ndarray | None = None  # of that graph's nodes; see `WorkerState`

    def graphs(self, partitioning: Partitioning) -> list[tuple[Graph, np.ndarray, Partitioning]]:
        """Each graph that the workers hold, with its hops and its cuts."""
        held = [(self.graph, self.hops, partitioning)]
        if self.validation:
            graph, hops = self.validation
            held.append((graph, hops, in_same_shares(graph, self.graph, partitioning)))
        return held


class Runner(Protocol):
    """Runs a job on workers. They may come and go, changing `workers` and `partitioning`."""

    workers: int
    partitioning: Partitioning  # once loaded
    sharding: Sharding  # likewise
    round_seconds: float  # how long a round should be

    @property
    def client(self) -> Any:
        """The Dask client, or None without a cluster."""

    def count_gpus(self, required: bool) -> int:
        """The fewest GPUs on any worker. If `required`, none is an error that says why."""

    def load(self, loaded_job: LoadedJob, partitioning: Partitioning) -> None: ...

    def recut(self, partitioning: Partitioning) -> None:
        """Load the same job with other cuts. They hold until the number of workers changes."""

    def run_round(
        self, state: State, epochs: int, back_up: bool = True
    ) -> tuple[State, list[Record]]:
        """Unless `back_up`, the state may lack its weights, and is then only for the next round."""

    def call(self, function: Callable[..., Result], arguments: Arguments) -> list[Result]:
        """`function(worker_state, exchange, *arguments(start, stop))` on all workers at once.

        Gives each worker's result in turn. After a failure both are called again, and any call
        may find a worker state that has just been loaded, with other nodes. So what an earlier
        call left in it can save work, and must never be needed.
        """


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus_here(required: bool) -> int:
    from gnndask.backends.cuda import devices

    return devices.require_gpu() if required else devices.count_gpus()


class LocalRunner:
    """The `Runner` whose one worker is this process."""

    workers = 1
    round_seconds = 0.2
    client = None

    def count_gpus(self, required: bool) -> int:
        return gpus_here(required)

    def load(self, loaded_job: LoadedJob, partitioning: Partitioning) -> None:
        self._loaded_job = loaded_job
        self.sharding = Sharding(loaded_job.job.network, loaded_job.graph)
        self._backups = Backups(self.sharding)
        self.recut(partitioning)

    def recut(self, partitioning: Partitioning) -> None:
        job = self._loaded_job.job
        vars(self).pop("_worker_state", None)  # two may not fit
        self._backups.forget_workers()
        first, *others = (
            WorkerGraph(Shard.cut(graph, cuts, 0, job.split), hops, cuts)
            for graph, hops, cuts in self._loaded_job.graphs(partitioning)
        )
        backend = job.open_backend(usable_cores())
        self._worker_state = WorkerState(
            job, *first, 0, backend, None, next(iter(others), None), self._loaded_job.origins
        )
        self.partitioning = partitioning
        if fallbacks := self._worker_state.set_up():
            log.info("To fit in its memory, the run %s.", fallbacks)

    @property
    def bounds(self) -> Sequence[int]:
        return self.partitioning.bounds

    def run_round(
        self, state: State, epochs: int, back_up: bool = True
    ) -> tuple[State, list[Record]]:
        return self._backups.run_round(self, state, epochs, back_up)

    def train(self, state: State, epochs: int) -> tuple[State, list[Record]]:
        state, reports = self._worker_state.trainer.run_round(state, epochs, LocalExchange())
        metric = self._loaded_job.job.schedule.metric
        return state, [combine([report], ["0"], metric) for report in reports]

    def call(self, function: Callable[..., Result], arguments: Arguments) -> list[Result]:
        given = arguments(0, self._loaded_job.graph.nodes)
        return [function(self._worker_state, LocalExchange(), *given)]
