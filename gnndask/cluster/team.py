"""The client's side of a run on a cluster, which outlasts any of its workers.

A step depends on its arguments alone. So recovery is: give up the crew, cut the graph for the
workers that there are now, and take the step again.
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

from gnndask.cluster.crew import Crew
from gnndask.cluster.roster import Roster
from gnndask.cluster.setbacks import Refusal, Setback, WorkersCutOff, WorkersLost
from gnndask.cluster.watch import POLL_SECONDS, Member, Watch, in_order
from gnndask.errors import TrainingError
from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning, partition
from gnndask.graph.raw import counted
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.runtime.team import Arguments, Cargo, OnEvent, gpus_here

# Tries of one step. Losses get more, since pre-emption takes workers one after the other.
ERROR_TRIES, LOSS_TRIES = 3, 10
LONGEST_CALM_SECONDS = 60.0
WARNINGS = ("worker-lost", "worker-failed", "worker-refused")

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Terms:
    worker_timeout: float
    worker_wait: float
    partitions: int | None = None  # and so the most workers; by default, one for each worker
    shared_memory: int | None = None  # bytes, for workers that are all on one machine


class ClusterTeam:
    round_seconds = 1.0  # scheduling a round takes some 20 ms

    def __init__(self, client: Client, terms: Terms, on_event: OnEvent | None = None) -> None:
        """Takes the workers that are there now, or waits for the first."""
        self.client, self._terms, self._on_event = client, terms, on_event
        self.workers = 0
        self._id = uuid.uuid4().hex
        self._watch = Watch(client, terms.worker_timeout)
        self._roster = Roster(client, self._watch, self._tell, log.info)
        self._cargo: Cargo | None = None
        self._crew: Crew | None = None
        self._members: list[Member] = []
        self._proven: list[Member] = []  # the last crew to have loaded the job and taken a step
        self._fewest, self._shortfall = 1, ""  # workers that the job needs, and why
        self._loading = self._recovering = False
        self._wasted = self._calm_until = 0.0
        try:
            self._persist(lambda crew: None)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._disband()
        self._roster.close()

    def count_gpus(self, required: bool) -> int:
        return min(self._persist(lambda crew: crew.on_each("count-gpus", gpus_here, required)))

    def load(self, job: Job, graph: Graph, hops: np.ndarray, partitioning: Partitioning) -> None:
        self._cargo, self._proven, self._fewest = Cargo(job, graph, hops), [], 1
        self._roster.begin(self._members, needs_gpu=job.request.device == "cuda")
        self.recut(partitioning)

    def recut(self, partitioning: Partitioning) -> None:
        self._disband()
        self.partitioning = partitioning
        self._persist(lambda crew: None)

    def run_round(self, state: State, epochs: int) -> tuple[State, list[Record]]:
        return self._persist(lambda crew: crew.run_round(state, epochs))

    def call(self, function: Callable[..., Result], arguments: Arguments) -> list[Result]:
        return self._persist(lambda crew: crew.call(function, arguments))

    def _persist(self, step: Callable[[Crew], Result]) -> Result:
        tries: Counter[type] = Counter()
        while True:
            started = time.monotonic()
            try:
                members = self._muster()
                started = time.monotonic()  # a wait for workers is no part of the try
                result = step(self._crew_of(members))
                self._proven = members if self._cargo else []
                return result
            except (WorkersLost, Setback, Refusal) as failure:
                self._disband()
                self._wasted += time.monotonic() - started
                tries[type(failure)] += 1
                self._answer(failure, tries)
                self._recovering = True
            except BaseException:
                self._disband()  # its workers may be left in the middle of the step
                raise

    def _answer(self, failure: WorkersLost | Setback | Refusal, tries: Counter[type]) -> None:
        """Prepares the next try, or raises."""
        count = tries[type(failure)]
        if isinstance(failure, WorkersLost):
            for member in [each for each in self._members if each.address in failure.causes]:
                self._members.remove(member)
                if isinstance(failure, WorkersCutOff):
                    self._roster.set_aside(member)
            for cause in failure.causes.values():
                self._tell("worker-lost", cause)
            if count >= LOSS_TRIES:
                raise TrainingError(
                    f"Gave up after {count} tries in a row that each lost a worker, as happens "
                    f"when workers are killed for lack of memory. {failure}"
                ) from failure
        elif isinstance(failure, Setback) and count < ERROR_TRIES:
            self._tell("worker-failed", f"Try {count} of {ERROR_TRIES}: {failure}")
        elif isinstance(failure, Refusal) and self._is_short_handed():
            self._fewest, self._shortfall = len(self._members) + 1, str(failure)
            self._tell("worker-failed", f"Too few workers are left. {failure}")
        elif suspects := self._suspects(failure):
            for member in suspects:
                self._members.remove(member)
                lead = "" if member.address == failure.address else f"{member} joined, and then: "
                self._roster.refuse(member, f"{lead}{str(failure).rstrip('.')}.")
            del tries[Setback]
        elif isinstance(failure, Setback):
            raise TrainingError(f"Gave up after {count} tries. {failure}") from failure
        else:
            raise failure

    def _is_short_handed(self) -> bool:
        return self._loading and len(self._members) < len(self._proven)

    def _suspects(self, failure: Setback | Refusal) -> list[Member]:
        """Newcomers to leave out, where those that were there before them can go on."""
        new = [member for member in self._members if member not in self._proven]
        if len(new) == len(self._members):
            return []
        failed = [member for member in new if member.address == failure.address]
        if isinstance(failure, Refusal):
            return failed if self._loading else []
        return failed or new  # one that cannot be reached makes its peers fail

    def _muster(self) -> list[Member]:
        """The workers for the next step: those that are left, and those that have come."""
        self._watch.look(unless_within=POLL_SECONDS if self._crew else 0)
        self._watch.check(self._members)
        if len(self._members) < self._fewest:
            self._roster.wait_for(self._fewest, self._terms.worker_wait, self._shortfall)
        come = [member for member in self._roster.ready() if member not in self._members]
        if self._crew and time.monotonic() < self._calm_until:
            return self._members
        if self._terms.partitions:
            come = come[: self._terms.partitions - len(self._members)]
        self._members = in_order([*self._members, *come])
        if self._cargo:
            for member in come:
                self._tell("worker-joined", f"{member} joined.")
        return list(self._members)

    def _crew_of(self, members: list[Member]) -> Crew:
        if self._crew and self._crew.members == members:
            return self._crew
        self._disband()
        self.workers = len(members)
        crew = self._crew = Crew(self.client, self._watch, self._id, members)
        if self._cargo:
            self._load(crew, self._cargo)
        return crew

    def _load(self, crew: Crew, cargo: Cargo) -> None:
        started, terms, workers = time.monotonic(), self._terms, self.workers
        if self.partitioning.workers != workers:
            self.partitioning = partition(cargo.graph, terms.partitions or workers, workers)
        self._loading = True
        crew.load(cargo, self.partitioning, terms.shared_memory and terms.shared_memory // workers)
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
        if self._crew:
            self._crew.close()
            self._crew = None

    def _tell(self, kind: str, message: str) -> None:
        log.log(logging.WARNING if kind in WARNINGS else logging.INFO, "%s", message)
        if self._on_event:
            self._on_event(kind, message)
