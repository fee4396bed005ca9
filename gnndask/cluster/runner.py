"""The client's side of a run on a cluster, which outlasts any of its workers.

A step depends on its arguments alone. So recovery is: give up the worker group, cut the graph
for the workers that there are now, and take the step again. A round of a model with learned rows
also depends on their last backup: see `runtime/backups.py`.
"""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from distributed import Client

from gnndask.cluster.failures import FatalError, RetryableError, WorkersCutOff, WorkersLost
from gnndask.cluster.heartbeat_monitor import POLL_SECONDS, HeartbeatMonitor, Member, in_order
from gnndask.cluster.membership import Membership
from gnndask.cluster.transport import Asked, Transport
from gnndask.cluster.worker_group import WorkerGroup
from gnndask.errors import TrainingError
from gnndask.graph.partition import Partitioning, partition
from gnndask.graph.raw import counted
from gnndask.runtime.backups import Backups
from gnndask.runtime.job import State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Arguments, LoadedJob, OnEvent, gpus_here
from gnndask.runtime.sharding import Sharding

# Tries of one step. Losses get more, since pre-emption takes workers one after the other.
ERROR_TRIES, LOSS_TRIES = 3, 10
MAX_COOLDOWN_SECONDS = 60.0
WARNINGS = ("worker-lost", "worker-failed", "worker-refused", "transport-failed")

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunnerConfig:
    """A cluster runner's timeouts, in seconds, and its limits."""

    worker_timeout: float
    worker_wait: float
    partitions: int | None = None  # and so the most workers; by default, one for each worker
    shared_memory: int | None = None  # bytes, for workers that are all on one machine
    transport: Asked = "auto"


class ClusterRunner:
    """Runs a job on Dask workers, and retries a step when workers fail or leave."""

    round_seconds = 1.0  # scheduling a round takes some 20 ms

    def __init__(
        self, client: Client, config: RunnerConfig, on_event: OnEvent | None = None
    ) -> None:
        """Takes the workers that are there now, or waits for the first."""
        self.client, self._config, self._on_event = client, config, on_event
        self.workers = 0
        self._run_id = uuid.uuid4().hex
        self._monitor = HeartbeatMonitor(client, config.worker_timeout)
        self._membership = Membership(client, self._monitor, self._emit)
        self._transport = Transport(config.transport, self._emit)
        self._loaded_job: LoadedJob | None = None
        self._backups: Backups | None = None
        self._group: WorkerGroup | None = None
        self._members: list[Member] = []
        self._last_good: list[Member] = []  # the last workers to load the job and take a step
        self._min_workers, self._shortfall = 1, ""  # workers that the job needs, and why
        self._loading = self._recovering = False
        self._wasted = self._cooldown_until = 0.0
        try:
            self._with_retries(lambda group: None)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._close_group()
        self._membership.close()

    def count_gpus(self, required: bool) -> int:
        return min(
            self._with_retries(lambda group: group.on_each("count-gpus", gpus_here, required))
        )

    def load(self, loaded_job: LoadedJob, partitioning: Partitioning) -> None:
        self._loaded_job, self._last_good, self._min_workers = loaded_job, [], 1
        self._membership.begin(self._members, needs_gpu=loaded_job.job.request.device == "cuda")
        self.sharding = Sharding(loaded_job.job.network, loaded_job.graph)
        self._backups = Backups(self.sharding)
        self.recut(partitioning)

    def recut(self, partitioning: Partitioning) -> None:
        self._close_group()
        self.partitioning = partitioning
        self._with_retries(lambda group: None)

    def run_round(
        self, state: State, epochs: int, back_up: bool = True
    ) -> tuple[State, list[Record]]:
        backups = self._backups
        assert backups is not None
        return self._with_retries(lambda group: backups.run_round(group, state, epochs, back_up))

    def call(self, function: Callable[..., Result], arguments: Arguments) -> list[Result]:
        return self._with_retries(lambda group: group.call(function, arguments))

    def _with_retries(self, step: Callable[[WorkerGroup], Result]) -> Result:
        tries: Counter[type] = Counter()
        while True:
            started = time.monotonic()
            try:
                members = self._rendezvous()
                started = time.monotonic()  # a wait for workers is no part of the try
                result = step(self._group_of(members))
                self._last_good = members if self._loaded_job else []
                return result
            except (WorkersLost, RetryableError, FatalError) as failure:
                self._close_group()
                self._wasted += time.monotonic() - started
                tries[type(failure)] += 1
                self._handle_failure(failure, tries)
                self._recovering = True
            except BaseException:
                self._close_group()  # its workers may be left in the middle of the step
                raise

    def _handle_failure(
        self, failure: WorkersLost | RetryableError | FatalError, tries: Counter[type]
    ) -> None:
        """Drop the workers at fault so that the step can be retried, or raise."""
        count = tries[type(failure)]
        if isinstance(failure, WorkersLost):
            for member in [each for each in self._members if each.address in failure.causes]:
                self._members.remove(member)
                if isinstance(failure, WorkersCutOff):
                    self._membership.quarantine(member)
            for cause in failure.causes.values():
                self._emit("worker-lost", cause)
            if count >= LOSS_TRIES:
                raise TrainingError(
                    f"Gave up after {count} tries in a row that each lost a worker, as happens "
                    f"when workers are killed for lack of memory. {failure}"
                ) from failure
        elif isinstance(failure, RetryableError) and count < ERROR_TRIES:
            self._emit("worker-failed", f"Try {count} of {ERROR_TRIES}: {failure}")
            if count + 1 == ERROR_TRIES:
                self._transport.give_up_nccl()
        elif isinstance(failure, FatalError) and self._is_loading_on_fewer():
            self._min_workers, self._shortfall = len(self._members) + 1, str(failure)
            self._emit("worker-failed", f"Too few workers are left. {failure}")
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

    def _is_loading_on_fewer(self) -> bool:
        return self._loading and len(self._members) < len(self._last_good)

    def _suspects(self, failure: RetryableError | FatalError) -> list[Member]:
        """The new workers to blame for a failure. Empty if no old worker would be left."""
        new = [member for member in self._members if member not in self._last_good]
        if len(new) == len(self._members):
            return []
        failed = [member for member in new if member.address == failure.address]
        if isinstance(failure, FatalError):
            return failed if self._loading else []
        return failed or new  # one that cannot be reached makes its peers fail

    def _rendezvous(self) -> list[Member]:
        """The workers for the next step: those that are left, and those that have come."""
        self._monitor.poll(unless_within=POLL_SECONDS if self._group else 0)
        self._monitor.check(self._members)
        if len(self._members) < self._min_workers:
            self._membership.wait_for(self._min_workers, self._config.worker_wait, self._shortfall)
        joined = [member for member in self._membership.ready() if member not in self._members]
        unsaved = self._backups is not None and self._backups.is_behind
        if self._group and (unsaved or time.monotonic() < self._cooldown_until):
            return self._members
        if self._config.partitions:
            joined = joined[: self._config.partitions - len(self._members)]
        self._members = in_order([*self._members, *joined])
        if self._loaded_job:
            for member in joined:
                self._emit("worker-joined", f"{member} joined.")
        return list(self._members)

    def _group_of(self, members: list[Member]) -> WorkerGroup:
        if self._group and self._group.members == members:
            return self._group
        self._close_group()
        self.workers = len(members)
        group = self._group = WorkerGroup(self.client, self._monitor, self._run_id, members)
        if self._loaded_job:
            self._load(group, self._loaded_job)
        return group

    def _load(self, group: WorkerGroup, loaded_job: LoadedJob) -> None:
        started, config, workers = time.monotonic(), self._config, self.workers
        if self.partitioning.workers != workers:
            self.partitioning = partition(loaded_job.graph, config.partitions or workers, workers)
        self._loading = True
        group.open(loaded_job.job)
        # Before the load, which plans for the memory that NCCL has left.
        self._transport.connect(group, loaded_job.job.request.device)
        group.load(
            loaded_job, self.partitioning, config.shared_memory and config.shared_memory // workers
        )
        self._loading = False
        # Train for as long as this took before cutting again for a newcomer. Workers that come
        # one by one, or one that comes and goes, can then take no more than half of the time.
        now = time.monotonic()
        self._cooldown_until = now + min(now - started + self._wasted, MAX_COOLDOWN_SECONDS)
        self._wasted = 0.0
        if self._recovering:
            self._recovering = False
            self._emit(
                "recovered", f"Recovered: the run goes on with {counted(workers, 'worker')}."
            )

    def _close_group(self) -> None:
        if self._group:
            self._group.close()
            self._group = None
        if self._backups:
            self._backups.forget_workers()

    def _emit(self, kind: str, message: str) -> None:
        log_event(kind, message)
        if self._on_event:
            self._on_event(kind, message)


def log_event(kind: str, message: str) -> None:
    log.log(logging.WARNING if kind in WARNINGS else logging.INFO, "%s", message)
