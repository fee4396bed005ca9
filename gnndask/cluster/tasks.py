"""The functions that run on workers."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from distributed import get_worker, secede
from distributed.system import MEMORY_LIMIT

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
from gnndask.runtime.worker_state import WorkerGraph, WorkerState

if TYPE_CHECKING:
    from gnndask.backends.cuda.gpu import Gpu


class Assignment(NamedTuple):
    """What a worker needs to load its partitions."""

    group_id: str
    job: Job
    graphs: tuple[tuple[Partitioning, str | None], ...]  # cuts, and a store unless it is sent
    memory_limit: int | None


class LoadResult(NamedTuple):
    """A worker's answer to a load. Lack of memory is returned, so the client can name the worst."""

    device: str
    fallbacks: str | None = None
    needs_slices: bool = False
    memory_error: str | None = None
    smallest_budget: int = 0


def run_task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function, and raise any error as fatal or retryable, with the worker's name."""
    worker = get_worker()
    try:
        return function(*arguments)
    except Exception as error:
        _keep_frames_as_text(error)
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


def _keep_frames_as_text(error: BaseException) -> None:
    """Move the tracebacks of an error and its causes into notes.

    Their frames hold memory that the next try needs, and a library may keep an error for good:
    Optuna does, if CuPy first imports it while Dask pickles one.
    """
    traceback.clear_frames(error.__traceback__)
    each: BaseException | None = error
    while each and each.__traceback__:
        each.add_note("".join(traceback.format_tb(each.__traceback__)).rstrip())
        each.__traceback__, each = None, each.__cause__ or each.__context__


def sees_stores(stores: Sequence[tuple[str, str]]) -> bool:
    try:
        return all(open_store(place).fingerprint == fingerprint for place, fingerprint in stores)
    except (InputError, ImportError, OSError):
        return False


def open_run(run_id: str, group_id: str, job: Job, names: dict[str, str]) -> int:
    """Open this worker's device and exchange, which last until this task is released.

    Gives its memory limit, or else the machine's memory.
    `group_id` is new with each cut. `names` are those of the group's workers, in order, by address.
    """
    worker = get_worker()
    exchange = WorkerExchange(worker, group_id, names)
    backend = job.open_backend(internals.threads_of(worker))
    run = WorkerRun(run_id, worker.get_current_task(), exchange, backend)
    plugin.installed(worker).add(group_id, run)
    return internals.memory_limit_of(worker) or MEMORY_LIMIT


def start_nccl(group_id: str) -> str | None:
    """Link the group's GPUs, or return why that cannot be done."""
    from gnndask.cluster import nccl_start

    with _locked_run(group_id) as run:
        return nccl_start.start_nccl(run.exchange, cast("Gpu", run.backend), get_worker().ip)


def load_partitions(
    assignment: Assignment, names: Sequence[str], *arrays: np.ndarray
) -> LoadResult:
    """Build this worker's state. `arrays` are each graph's hops, and its shard if it was sent."""
    worker = get_worker()
    job = replace(assignment.job, scratch=assignment.job.scratch or Path(worker.local_directory))
    run = plugin.installed(worker).get(assignment.group_id)
    exchange, backend = run.exchange, run.backend
    with run.busy:
        graphs = []
        for at, (own, (cuts, store)) in enumerate(zip(job.parts, assignment.graphs, strict=True)):
            named = zip((name.split("/") for name in names), arrays, strict=True)
            sent = {name: array for (graph, name), array in named if int(graph) == at}
            if store:
                groups = own.plan(cuts.workers).groups
                shard = Shard.cut(open_store(store), cuts, exchange.worker, job.split, groups)
            else:
                shard = Shard.from_arrays(sent)
            graphs.append(WorkerGraph(shard, sent["hops"], cuts))
        limit = assignment.memory_limit or internals.memory_limit_of(worker)
        validation = next(iter(graphs[1:]), None)
        try:
            run.worker_state = WorkerState(
                job, *graphs[0], exchange.worker, backend, limit, validation, sent.get("origins")
            )
        except DoesNotFit as error:
            return LoadResult(backend.name, memory_error=str(error), smallest_budget=error.smallest)
    return LoadResult(backend.name, needs_slices=run.worker_state.needs_slices)


def plan_partitions(group_id: str, sliced: bool) -> LoadResult:
    """The second half of loading, once every worker has said whether it needs slices."""
    with _loaded_run(group_id) as (run, worker_state):
        try:
            return LoadResult(run.backend.name, worker_state.set_up(sliced))
        except DoesNotFit as error:
            return LoadResult(
                run.backend.name, memory_error=str(error), smallest_budget=error.smallest
            )


def train_partitions(
    group_id: str, state: State | None, epochs: int
) -> tuple[State | None, list[Report]]:
    """One round, from the state given or else from where the last round ended."""
    with _loaded_run(group_id) as (run, worker_state):
        state = state or run.state
        assert state is not None
        run.state, reports = worker_state.trainer.run_round(state, epochs, run.exchange)
        return run.state if run.exchange.worker == 0 else None, reports


def gather_metrics(
    names: Sequence[str], metric: str, *rounds: tuple[State | None, list[Report]]
) -> tuple[State | None, list[Record]]:
    epochs = zip(*(reports for _, reports in rounds), strict=True)
    return rounds[0][0], [combine(reports, names, metric) for reports in epochs]


def call_on_partitions(group_id: str, function: Callable[..., Any], *arguments: Any) -> Any:
    with _loaded_run(group_id) as (run, worker_state):
        return function(worker_state, run.exchange, *arguments)


@contextmanager
def _locked_run(group_id: str) -> Iterator[WorkerRun]:
    # A step's tasks wait for each other. If they kept their slots, two runs that each had one
    # worker's only slot would wait for ever.
    secede()
    run = plugin.installed(get_worker()).get(group_id)
    with run.busy:
        yield run
        run.exchange.check()  # an abort ends NCCL's transfers without filling their arrays


@contextmanager
def _loaded_run(group_id: str) -> Iterator[tuple[WorkerRun, WorkerState]]:
    with _locked_run(group_id) as run:
        if run.worker_state is None:
            raise Abandoned
        yield run, run.worker_state
