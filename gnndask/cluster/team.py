"""The client's side of a run on a cluster."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from gnndask.cluster import plugin, tasks
from gnndask.cluster.watch import POLL_SECONDS, Watch, running_workers
from gnndask.errors import InputError, TrainingError
from gnndask.graph.graph import Graph
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.runtime.team import gpus_here
from gnndask.version import __version__

FIRST_WORKER_SECONDS = 120.0

log = logging.getLogger(__name__)


class ClusterTeam:
    round_seconds = 1.0  # scheduling a round takes some 20 ms

    def __init__(self, client: Client, most: int | None, memory_limit: int | None = None) -> None:
        """Takes the workers that are there now, or the first `most` of them."""
        self._client, self._memory_limit = client, memory_limit
        self._names = dict(list(_wait_for_workers(client).items())[:most])
        self._addresses = tuple(self._names)
        self.workers = len(self._addresses)
        self._watch = Watch(client, self._names)
        self._run = uuid.uuid4().hex
        self._loads: list[Future] = []
        self._running: list[Future] = []
        self._sent: list[Future] = []  # until a task depends on them
        self._state: State | None = None  # the one that the workers hold
        self._check_versions()
        self._watch(lambda: client.run(plugin.install, workers=list(self._addresses)))

    def close(self) -> None:
        """Letting go of the load tasks makes each worker abandon the run and free its memory."""
        _release([*self._sent, *self._running, *self._loads])

    def count_gpus(self, required: bool) -> int:
        return min(self._on_each("count-gpus", tasks.naming_worker, gpus_here, required))

    def load(self, job: Job, graph: Graph, hops: np.ndarray, partitioning: Partitioning) -> None:
        self._metric = job.schedule.metric
        sees = [False] * self.workers
        if graph.location:
            sees = self._on_each("find-store", tasks.sees_store, graph.location, graph.fingerprint)
        for worker, address in enumerate(self._addresses):
            arrays = {"hops": hops}
            if not sees[worker]:
                start, stop = partitioning.bounds[worker : worker + 2]
                arrays |= Shard.cut(graph, start, stop, job.split).to_arrays()
            store = graph.location if sees[worker] else None
            assignment = tasks.Assignment(
                self._run, job, partitioning, self._names, store, self._memory_limit
            )
            sent = self._send(list(arrays.values()), address)
            key = f"load-partition-{self._run}", worker
            task = _task(key, tasks.load_partitions, assignment, tuple(arrays), *map(_ref, sent))
            self._loads += self._submit([(task, address)], [key])
        self._warn_of_shared_gpus(self._watch(lambda: self._client.gather(self._loads)))

    def run_round(self, state: State, epochs: int) -> tuple[State, list[Record]]:
        placed, sent = [], []
        for worker, address in enumerate(self._addresses):
            start = None
            if state is not self._state:
                sent += self._send([state], address)
                start = _ref(sent[-1])
            key = f"train-partition-{self._run}", state.epoch + 1, worker
            placed.append((_task(key, tasks.train_partitions, self._run, start, epochs), address))
        gather = Task(
            (f"gather-metrics-{self._run}", state.epoch + 1),
            tasks.gather_metrics,
            tuple(self._names.values()),
            self._metric,
            *(task.ref() for task, _ in placed),
        )
        ((state, records),) = self._compute([*placed, (gather, self._addresses[0])], [gather.key])
        self._state = state
        return state, records

    def infer(self, weights: np.ndarray) -> list[dict[str, np.ndarray]]:
        sent = [self._send([weights], address)[0] for address in self._addresses]
        name = f"predict-partition-{uuid.uuid4().hex}"
        keys = [(name, worker) for worker in range(self.workers)]
        placed = [
            (_task(key, tasks.predict_partitions, self._run, _ref(future)), address)
            for key, future, address in zip(keys, sent, self._addresses, strict=True)
        ]
        return self._compute(placed, keys)

    def _submit(self, placed: Sequence[tuple[Task, str]], wanted: list[Any]) -> list[Future]:
        places = {task.key: address for task, address in placed}
        with dask.annotate(workers=places.get):
            futures = self._client.get({task.key: task for task, _ in placed}, wanted, sync=False)
        _release(self._sent)
        return futures

    def _compute(self, placed: Sequence[tuple[Task, str]], wanted: list[Any]) -> list[Any]:
        self._running = self._submit(placed, wanted)
        return self._watch(lambda: self._client.gather(self._running))

    def _send(self, values: list[Any], address: str) -> list[Future]:
        sent = self._watch(lambda: self._client.scatter(values, workers=[address], hash=False))
        self._sent += sent
        return sent

    def _on_each(self, title: str, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """As tasks, since `Client.run` would hold up each worker's event loop."""
        name = f"{title}-{uuid.uuid4().hex}"
        placed = [
            (Task((name, worker), function, *arguments), address)
            for worker, address in enumerate(self._addresses)
        ]
        return self._compute(placed, [task.key for task, _ in placed])

    def _check_versions(self) -> None:
        def find_version() -> str | None:  # nested, so that it is sent whole and not by its name
            try:
                from gnndask.version import __version__
            except ImportError:
                return None
            return __version__

        # The scheduler unpickles every task, so it needs the package too.
        found = {"The scheduler": self._watch(lambda: self._client.run_on_scheduler(find_version))}
        workers = (f"Worker {name} at {address}" for address, name in self._names.items())
        found |= zip(workers, self._on_each("find-version", find_version), strict=True)
        for holder, version in found.items():
            if version != __version__:
                has = f"gnndask {version}" if version else "no gnndask"
                raise InputError(
                    f"{holder} has {has}, and the client has {__version__}. "
                    "Install the same version on the scheduler and on every worker."
                )

    def _warn_of_shared_gpus(self, devices: Sequence[str]) -> None:
        users = defaultdict(list)
        for name, device in zip(self._names.values(), devices, strict=True):
            users[device].append(name)
        for device, names in users.items():
            if device != "cpu" and len(names) > 1:
                log.warning("Workers %s share one GPU, %s.", ", ".join(names), device)


def _task(key: Key, function: Callable[..., Any], *arguments: Any) -> Task:
    return Task(key, tasks.naming_worker, function, *arguments)


def _release(futures: list[Future]) -> None:
    """Not left to their finalisers, since an error's traceback may hold them for ever."""
    while futures:
        futures.pop().release()


def _ref(future: Future) -> TaskRef:
    return TaskRef(future.key)


def _wait_for_workers(client: Client) -> dict[str, str]:
    deadline = time.monotonic() + FIRST_WORKER_SECONDS
    if not (names := running_workers(client)):
        log.info("Waiting up to %.0f s for a worker to join", FIRST_WORKER_SECONDS)
    while not names:
        if time.monotonic() > deadline:
            raise TrainingError(f"No worker joined within {FIRST_WORKER_SECONDS:.0f} s.")
        time.sleep(POLL_SECONDS)
        names = running_workers(client)
    return names
