"""The functions that run on workers."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker, secede

from gnndask.cluster import internals, plugin
from gnndask.cluster.exchange import Abandoned, WorkerExchange
from gnndask.cluster.failures import FatalError, RetryableError
from gnndask.cluster.plugin import WorkerRun
from gnndask.errors import InputError, TrainingError
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.graph.store import open_store
from gnndask.runtime.job import Job, Report, State
from gnndask.runtime.memory_budget import DoesNotFit
from gnndask.runtime.records import Record, combine
from gnndask.runtime.worker_state import WorkerState


class Assignment(NamedTuple):
    runner: str  # the same for the whole run
    worker_group: str  # new with each cut
    job: Job
    partitioning: Partitioning
    names: dict[str, str]  # of the worker group's workers, in order, by address
    store: str | None  # None where the client sends the shard
    memory_limit: int | None


class Loaded(NamedTuple):
    """A lack of memory is no error here, since the client has to weigh every worker's."""

    device: str
    fallbacks: str | None = None
    needs_slices: bool = False
    refusal: str | None = None
    smallest_budget: int = 0


def naming_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function. An error says on which worker it happened."""
    worker = get_worker()
    try:
        return function(*arguments)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they hold memory that the next try needs
        where = f"Worker {worker.name} at {worker.address}"
        failure: FatalError | RetryableError
        if isinstance(error, InputError):
            failure = FatalError(f"{where}: {error}")
        elif isinstance(error, TrainingError):
            failure = RetryableError(str(error))
        else:
            failure = RetryableError(f"{where} failed with {type(error).__name__}: {error}")
        failure.address = worker.address
        raise failure from error


def sees_store(location: str, fingerprint: str) -> bool:
    try:
        return open_store(location).fingerprint == fingerprint
    except (InputError, ImportError, OSError):
        return False


def load_partitions(assignment: Assignment, names: Sequence[str], *arrays: np.ndarray) -> Loaded:
    """`arrays` are the hops, and the shard if it is sent."""
    worker, partitioning = get_worker(), assignment.partitioning
    job = replace(assignment.job, scratch=assignment.job.scratch or Path(worker.local_directory))
    runs = plugin.installed(worker)
    exchange = WorkerExchange(worker, assignment.worker_group, assignment.names)
    backend = job.open_backend(internals.threads_of(worker))
    worker_run = WorkerRun(assignment.runner, worker.get_current_task(), exchange, backend)
    runs.host(assignment.worker_group, worker_run)
    with worker_run.busy:
        sent = dict(zip(names, arrays, strict=True))
        if assignment.store:
            start, stop = partitioning.bounds[exchange.worker : exchange.worker + 2]
            shard = Shard.cut(open_store(assignment.store), start, stop, job.split)
        else:
            shard = Shard.from_arrays(sent)
        limit = assignment.memory_limit or internals.memory_limit_of(worker)
        try:
            worker_run.worker_state = WorkerState(
                job, shard, sent["hops"], partitioning, exchange.worker, backend, limit
            )
        except DoesNotFit as error:
            return Loaded(backend.name, refusal=str(error), smallest_budget=error.smallest)
    return Loaded(backend.name, needs_slices=worker_run.worker_state.needs_slices)


def plan_partitions(worker_group: str, sliced: bool) -> Loaded:
    """The second half of loading, once every worker has said whether it needs slices."""
    with _joined(worker_group) as (worker_run, worker_state):
        try:
            return Loaded(worker_run.backend.name, worker_state.set_up(sliced))
        except DoesNotFit as error:
            return Loaded(
                worker_run.backend.name, refusal=str(error), smallest_budget=error.smallest
            )


def train_partitions(
    worker_group: str, state: State | None, epochs: int
) -> tuple[State | None, list[Report]]:
    """One round, from the state given or else from where the last round ended."""
    with _joined(worker_group) as (worker_run, worker_state):
        state = state or worker_run.state
        assert state is not None
        worker_run.state, reports = worker_state.trainer.run_round(
            state, epochs, worker_run.exchange
        )
        return worker_run.state if worker_run.exchange.worker == 0 else None, reports


def gather_metrics(
    names: Sequence[str], metric: str, *rounds: tuple[State | None, list[Report]]
) -> tuple[State | None, list[Record]]:
    epochs = zip(*(reports for _, reports in rounds), strict=True)
    return rounds[0][0], [combine(reports, names, metric) for reports in epochs]


def call_on_partitions(worker_group: str, function: Callable[..., Any], *arguments: Any) -> Any:
    with _joined(worker_group) as (worker_run, worker_state):
        return function(worker_state, worker_run.exchange, *arguments)


@contextmanager
def _joined(worker_group: str) -> Iterator[tuple[WorkerRun, WorkerState]]:
    # A step's tasks wait for each other. If they kept their slots, two runs that each had one
    # worker's only slot would wait for ever.
    secede()
    worker_run = plugin.installed(get_worker()).worker_run(worker_group)
    with worker_run.busy:
        if worker_run.worker_state is None:
            raise Abandoned
        yield worker_run, worker_run.worker_state
