"""The client's side of a run on a cluster, which outlasts any of its workers.

A step depends on its arguments alone. So recovery is: give up the worker group, cut the graph
for the workers that there are now, and take the step again.
"""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from distributed import Client

from gnndask.cluster.failures import FatalError, RetryableError, WorkersCutOff, WorkersLost
from gnndask.cluster.heartbeat_monitor import POLL_SECONDS, HeartbeatMonitor, Member, in_order
from gnndask.cluster.membership import Membership
from gnndask.cluster.worker_group import WorkerGroup
from gnndask.errors import TrainingError
from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning, partition
from gnndask.graph.raw import counted
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Arguments, LoadedJob, OnEvent, gpus_here

# Tries of one step. Losses get more, since pre-emption takes workers one after the other.
ERROR_TRIES, LOSS_TRIES = 3, 10
LONGEST_CALM_SECONDS = 60.0
WARNINGS = ("worker-lost", "worker-failed", "worker-refused")

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunnerConfig:
    worker_timeout: float
    worker_wait: float
    partitions: int | None = None  # and so the most workers; by default, one for each worker
    shared_memory: int | None = None  # bytes, for workers that are all on one machine


class ClusterRunner:
    round_seconds = 1.0  # scheduling a round takes some 20 ms

    def __init__(
        self, client: Client, config: RunnerConfig, on_event: OnEvent | None = None
    ) -> None:
        """Takes the workers that are there now, or waits for the first."""
        self.client, self._config, self._on_event = client, config, on_event
        self.workers = 0
        self._id = uuid.uuid4().hex
        self._heartbeat_monitor = HeartbeatMonitor(client, config.worker_timeout)
        self._membership = Membership(client, self._heartbeat_monitor, self._tell, log.info)
        self._loaded_job: LoadedJob | None = None
        self._worker_group: WorkerGroup | None = None
        self._members: list[Member] = []
        self._proven: list[
            Member
        ] = []  # the last worker group to have loaded the job and taken a step
        self._fewest, self._shortfall = 1, ""  # workers that the job needs, and why
        self._loading = self._recovering = False
        self._wasted = self._calm_until = 0.0
        try:
            self._persist(lambda worker_group: None)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._disband()
        self._membership.close()

    def count_gpus(self, required: bool) -> int:
        return min(
            self._persist(
                lambda worker_group: worker_group.on_each("count-gpus", gpus_here, required)
            )
        )

    def load(self, job: Job, graph: Graph, hops: np.ndarray, partitioning: Partitioning) -> None:
        self._loaded_job, self._proven, self._fewest = LoadedJob(job, graph, hops), [], 1
        self._membership.begin(self._members, needs_gpu=job.request.device == "cuda")
        self.recut(partitioning)

    def recut(self, partitioning: Partitioning) -> None:
        self._disband()
        self.partitioning = partitioning
        self._persist(lambda worker_group: None)

    def run_round(self, state: State, epochs: int) -> tuple[State, list[Record]]:
        return self._persist(lambda worker_group: worker_group.run_round(state, epochs))

    def call(self, function: Callable[..., Result], arguments: Arguments) -> list[Result]:
        return self._persist(lambda worker_group: worker_group.call(function, arguments))

    def _persist(self, step: Callable[[WorkerGroup], Result]) -> Result:
        tries: Counter[type] = Counter()
        while True:
            started = time.monotonic()
            try:
                members = self._rendezvous()
                started = time.monotonic()  # a wait for workers is no part of the try
                result = step(self._worker_group_of(members))
                self._proven = members if self._loaded_job else []
                return result
            except (WorkersLost, RetryableError, FatalError) as failure:
                self._disband()
                self._wasted += time.monotonic() - started
                tries[type(failure)] += 1
                self._answer(failure, tries)
                self._recovering = True
            except BaseException:
                self._disband()  # its workers may be left in the middle of the step
                raise

    def _answer(
        self, failure: WorkersLost | RetryableError | FatalError, tries: Counter[type]
    ) -> None:
        """Prepares the next try, or raises."""
        count = tries[type(failure)]
        if isinstance(failure, WorkersLost):
            for member in [each for each in self._members if each.address in failure.causes]:
                self._members.remove(member)
                if isinstance(failure, WorkersCutOff):
                    self._membership.set_aside(member)
            for cause in failure.causes.values():
                self._tell("worker-lost", cause)
            if count >= LOSS_TRIES:
                raise TrainingError(
                    f"Gave up after {count} tries in a row that each lost a worker, as happens "
                    f"when workers are killed for lack of memory. {failure}"
                ) from failure
        elif isinstance(failure, RetryableError) and count < ERROR_TRIES:
            self._tell("worker-failed", f"Try {count} of {ERROR_TRIES}: {failure}")
        elif isinstance(failure, FatalError) and self._is_short_handed():
            self._fewest, self._shortfall = len(self._members) + 1, str(failure)
            self._tell("worker-failed", f"Too few workers are left. {failure}")
        elif suspects := self._suspects(failure):
            for member in suspects:
                self._members.remove(member)
                lead = "" if member.address == failure.address else f"{member} joined, and then: "
                self._membership.refuse(member, f"{lead}{str(failure).rstrip('.')}.")
            del tries[RetryableError]
        elif isinstance(failure, RetryableError):
            raise TrainingError(f"Gave up after {count} tries. {failure}") from failure
        else:
            raise failure

    def _is_short_handed(self) -> bool:
        return self._loading and len(self._members) < len(self._proven)

    def _suspects(self, failure: RetryableError | FatalError) -> list[Member]:
        """Newcomers to leave out, where those that were there before them can go on."""
        new = [member for member in self._members if member not in self._proven]
        if len(new) == len(self._members):
            return []
        failed = [member for member in new if member.address == failure.address]
        if isinstance(failure, FatalError):
            return failed if self._loading else []
        return failed or new  # one that cannot be reached makes its peers fail

    def _rendezvous(self) -> list[Member]:
        """The workers for the next step: those that are left, and those that have come."""
        self._heartbeat_monitor.look(unless_within=POLL_SECONDS if self._worker_group else 0)
        self._heartbeat_monitor.check(self._members)
        if len(self._members) < self._fewest:
            self._membership.wait_for(self._fewest, self._config.worker_wait, self._shortfall)
        come = [member for member in self._membership.ready() if member not in self._members]
        if self._worker_group and time.monotonic() < self._calm_until:
            return self._members
        if self._config.partitions:
            come = come[: self._config.partitions - len(self._members)]
        self._members = in_order([*self._members, *come])
        if self._loaded_job:
            for member in come:
                self._tell("worker-joined", f"{member} joined.")
        return list(self._members)

    def _worker_group_of(self, members: list[Member]) -> WorkerGroup:
        if self._worker_group and self._worker_group.members == members:
            return self._worker_group
        self._disband()
        self.workers = len(members)
        worker_group = self._worker_group = WorkerGroup(
            self.client, self._heartbeat_monitor, self._id, members
        )
        if self._loaded_job:
            self._load(worker_group, self._loaded_job)
        return worker_group

    def _load(self, worker_group: WorkerGroup, loaded_job: LoadedJob) -> None:
        started, config, workers = time.monotonic(), self._config, self.workers
        if self.partitioning.workers != workers:
            self.partitioning = partition(loaded_job.graph, config.partitions or workers, workers)
        self._loading = True
        worker_group.load(
            loaded_job, self.partitioning, config.shared_memory and config.shared_memory // workers
        )
        self._loading = False
        # Train for as long as this took before cutting again for a newcomer. Workers that come
        # one by one, or one that comes and goes, can then take no more than half of the time.
        now = time.monotonic()
        self._calm_until = now + min(now - started + self._wasted, LONGEST_CALM_SECONDS)
        self._wasted = 0.0
        if self._recovering:
            self._recovering = False
            self._tell(
                "recovered", f"Recovered: the run goes on with {counted(workers, 'worker')}."
            )

    def _disband(self) -> None:
        if self._worker_group:
            self._worker_group.close()
            self._worker_group = None

    def _tell(self, kind: str, message: str) -> None:
        log.log(logging.WARNING if kind in WARNINGS else logging.INFO, "%s", message)
        if self._on_event:
            self._on_event(kind, message)
