"""Trials as Dask tasks, one on each worker, which holds the whole graph."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod

from gnndask.backends import host_memory
from gnndask.cluster.failures import WorkersLost
from gnndask.cluster.heartbeat_monitor import Member
from gnndask.cluster.tasks import sees_stores
from gnndask.cluster.worker_pool import Call, Place, WorkerPool
from gnndask.errors import TrainingError
from gnndask.graph.fingerprint import named_arrays
from gnndask.graph.graph import Graph
from gnndask.graph.held_out import held_out, periods_of
from gnndask.graph.partition import partition
from gnndask.graph.reach import hops_to_training
from gnndask.graph.shard import Shard
from gnndask.graph.store import open_store
from gnndask.runtime.footprint import footprint
from gnndask.runtime.local_graph import LocalGraph
from gnndask.runtime.runner import LocalRunner, gpus_here
from gnndask.training.settings import Placement
from gnndask.tuning.trial import Cancelled, Outcome, TrialJob, Work, failure, run_trial

TRIES = 3  # of a trial whose worker is lost each time, as when it is killed for lack of memory

log = logging.getLogger(__name__)


class SideBySide:
    """Each trial is a Dask task on one worker. One whose worker is lost starts again on another."""

    def __init__(self, pool: WorkerPool, placement: Placement) -> None:
        self._pool, self._placement = pool, replace(placement, workers=None, partitions=1)
        self._waiting: list[Work] = []
        self._started: dict[int, Work] = {}
        self._tries: Counter[int] = Counter()

    def slots(self) -> int:
        return len(self._pool.members())

    def start(self, work: Work) -> None:
        self._waiting.append(work)

    def collect(self, wanted: Callable[[], bool]) -> list[tuple[int, Outcome]]:
        for member in self._pool.idle()[: len(self._waiting)]:
            work = self._waiting.pop(0)
            self._started[work.number] = work
            call = Call("tune-trial", _run_on_worker, (work.trial, self._placement))
            loading = partial(self._loading, member, work)
            self._pool.start(member, work.number, call, work.graph.fingerprint, loading)
        ended = []
        for number, result in self._pool.collect():
            work = self._started.pop(number)
            self._tries[number] += 1
            if isinstance(result, Outcome):
                ended.append((number, result))
            elif self._tries[number] < TRIES:
                log.info("Trial %d starts again.", number)
                self._waiting.append(work)
            else:
                ended.append(
                    (number, failure(TrainingError(f"Gave up after {TRIES} tries. {result}")))
                )
        return ended

    def _loading(self, member: Member, work: Work) -> Call:
        """How a worker gets the graph: from its store if it can see it, and else from here."""
        periods, split = periods_of(work.graph), work.trial.job.split
        stores = [(graph.location, graph.fingerprint) for graph in periods]
        stored = all(graph.location for graph in periods)
        if stored and self._pool.ask(member, Call("find-store", _sees_stores, (stores,))):
            return Call("load-graph", _open_on_worker, (stores, split))
        sent = [replace(graph, location=None, mapped_files={}) for graph in periods]
        return Call("load-graph", _received, (sent, split))


def each_can_hold(pool: WorkerPool, placement: Placement, works: list[Work]) -> bool:
    """Whether every worker has the memory for any one of these trials."""
    needed, asking = max(map(_bytes_alone, works)), Call("find-memory", _free_bytes, (placement,))
    for member in pool.members():
        with suppress(WorkersLost):
            if pool.ask(member, asking) < needed:
                return False
    return True


def _bytes_alone(work: Work) -> int:
    """About what a trial takes in one process, with the whole graph."""
    job, total = work.trial.job, 0
    for part, graph in zip(job.parts, periods_of(work.graph), strict=True):
        cuts, plan = partition(graph, 1, 1), part.plan(1)
        hops = work.trial.hops if part is job else hops_to_training(graph, job.split)
        local_graph = LocalGraph(plan, Shard.cut(graph, cuts, 0, job.split), hops, cuts, 0)
        total += sum(prod(at.shape) * at.dtype.itemsize for at in named_arrays(graph).values())
        total += footprint(part, plan, local_graph, job.open_backend(1)).total
    return total


def _on_gpu(placement: Placement) -> bool:
    return placement.device != "cpu" and gpus_here(required=False) > 0


def _free_bytes(place: Place, placement: Placement) -> int:
    limit = placement.budget_bytes or place.memory
    if not _on_gpu(placement):
        return min(limit, place.memory) - host_memory.resident_bytes()
    from gnndask.backends.cuda.backend import CudaBackend

    backend = CudaBackend(tf32=False)
    with backend.active():
        return min(backend.free_bytes(), placement.budget_bytes or backend.free_bytes())


def _sees_stores(_: Place, stores: list[tuple[str, str]]) -> bool:
    return sees_stores(stores)


def _open_on_worker(_: Place, stores: list[tuple[str, str]], split: int) -> Graph:
    return held_out([open_store(location) for location, _ in stores], split)


def _received(_: Place, periods: list[Graph], split: int) -> Graph:
    return held_out(periods, split)


def _run_on_worker(
    place: Place, trial: TrialJob, placement: Placement, graph: Graph
) -> Outcome | None:
    placement = replace(
        placement,
        threads=placement.threads or place.threads,
        scratch=placement.scratch or place.scratch,
        memory_budget=placement.memory_budget or (None if _on_gpu(placement) else place.memory),
    )
    with suppress(Cancelled):
        outcome = run_trial(LocalRunner(), graph, trial, placement, place.wanted)
        outcome.worker = place.name
        return outcome
    return None
