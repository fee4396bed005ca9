"""The workers of a run, as the loop over rounds sees them; and the team that is this process."""

import os
from typing import Protocol

import numpy as np

from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record, combine
from gnndask.runtime.resident import Resident


class Team(Protocol):
    workers: int
    round_seconds: float  # how long a round should be

    def count_gpus(self, required: bool) -> int:
        """The fewest that any worker has. If `required`, having none is an error that says why."""

    def load(
        self, job: Job, graph: Graph, hops: np.ndarray, partitioning: Partitioning
    ) -> None: ...

    def run_round(self, state: State, epochs: int) -> tuple[State, list[Record]]: ...

    def infer(self, weights: np.ndarray) -> list[dict[str, np.ndarray]]:
        """The job's outputs, from each worker in turn."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus_here(required: bool) -> int:
    from gnndask.backends.cuda import devices

    return devices.require_gpu() if required else devices.count_gpus()


class LocalTeam:
    workers = 1
    round_seconds = 0.2

    def count_gpus(self, required: bool) -> int:
        return gpus_here(required)

    def load(self, job: Job, graph: Graph, hops: np.ndarray, partitioning: Partitioning) -> None:
        shard = Shard.cut(graph, 0, graph.nodes, job.split)
        backend = job.open_backend(usable_cores())
        self._resident = Resident(job, shard, hops, partitioning, 0, backend)
        self._metric = job.schedule.metric

    def run_round(self, state: State, epochs: int) -> tuple[State, list[Record]]:
        state, reports = self._resident.run_round(state, epochs, LocalExchange())
        return state, [combine([report], ["0"], self._metric) for report in reports]

    def infer(self, weights: np.ndarray) -> list[dict[str, np.ndarray]]:
        return [self._resident.infer(weights, LocalExchange())]
