"""One set of workers with one cut of the graph. If any of them fails, all of it is given up."""

import itertools
import logging
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import dask
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from gnndask.cluster import tasks
from gnndask.cluster.failures import FatalError
from gnndask.cluster.heartbeat_monitor import HeartbeatMonitor, Member
from gnndask.graph.partition import Partitioning
from gnndask.graph.shard import Shard, mapping_of
from gnndask.runtime.job import Job, State
from gnndask.runtime.records import Record
from gnndask.runtime.runner import Arguments, LoadedJob

MOST_NAMED = 4  # workers whose plans are described
LARGEST_INLINE = 1 << 16  # bytes; a larger argument goes ahead of its task, and not inside it

Result = TypeVar("Result")
Pinned = tuple[Task, str]  # with the address of its worker

log = logging.getLogger(__name__)


class WorkerGroup:
    """Submits a job's tasks to a fixed set of workers, one task pinned to each."""

    def __init__(
        self, client: Client, monitor: HeartbeatMonitor, run_id: str, members: Sequence[Member]
    ) -> None:
        self._client, self._monitor = client, monitor
        self._run_id, self.members = run_id, list(members)
        self._names = {member.address: member.name for member in members}
        self._addresses = tuple(self._names)
        self._id, self._steps = uuid.uuid4().hex, itertools.count()
        self._opened: list[Future] = []
        self._least_memory = 0  # of any worker
        self._loads: list[Future] = []
        self._running: list[Future] = []
        self._sent: list[Future] = []  # until a task depends on them
        self._anchors: dict[Key, Future] = {}
        self._state: State | None = None  # the one that the workers hold

    def close(self) -> None:
        """Release every task, which makes each worker abandon its step and free its memory."""
        held = *self._loads, *self._opened, *self._anchors.values()
        _release([*self._sent, *self._running, *held])

    def on_each(self, title: str, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call a function on every worker, as tasks: `Client.run` would block event loops."""
        return self._compute(self._tasks(title, function, [arguments] * len(self.members)))

    def open(self, job: Job) -> None:
        """Open each worker's device and exchange."""
        given = self._run_id, self._id, replace(job, start={}), self._names
        pinned = self._tasks("open-run", tasks.open_run, [given] * len(self.members))
        self._opened = self._submit(pinned, [task.key for task, _ in pinned])
        self._least_memory = min(self._wait(lambda: self._client.gather(self._opened)))

    def start_nccl(self) -> str | None:
        """Link the workers' GPUs, or return why that cannot be done. They all give one answer."""
        return self.on_each("start-nccl", tasks.start_nccl, self._id)[0]

    def load(
        self, loaded_job: LoadedJob, partitioning: Partitioning, memory_limit: int | None
    ) -> None:
        job = replace(loaded_job.job, start={})  # weights travel with the state
        graphs = loaded_job.graphs(partitioning)
        self._metric, self.bounds = job.schedule.metric, partitioning.bounds
        stores = [(graph.location, graph.fingerprint) for graph, *_ in graphs]
        sees = [False] * len(self.members)
        if all(location for location, _ in stores):
            sees = self.on_each("find-store", tasks.sees_stores, stores)
        mapped = all(sees) and mapping_of(loaded_job.graph.incoming.neighbours) is not None
        job = job.sharing_edges_within(memory_limit or self._least_memory, mapped)
        groups = [] if all(sees) else [each.plan(partitioning.workers).groups for each in job.parts]
        for worker, address in enumerate(self._addresses):
            arrays: dict[str, Any] = {}
            if loaded_job.origins is not None:
                arrays["1/origins"] = loaded_job.origins
            sources = []
            for at, (graph, hops, cuts) in enumerate(graphs):
                own = {"hops": hops}
                if not sees[worker]:
                    own |= Shard.cut(graph, cuts, worker, job.split, groups[at]).to_arrays()
                arrays |= {f"{at}/{name}": array for name, array in own.items()}
                sources.append((cuts, graph.location if sees[worker] else None))
            assignment = tasks.Assignment(self._id, job, tuple(sources), memory_limit)
            sent = self._scatter(list(arrays.values()), address)
            key = f"load-partition-{self._id}", worker
            task = Task(
                key, tasks.run_task, tasks.load_partitions, assignment, tuple(arrays), *sent
            )
            self._loads += self._submit([(task, address)], [key])
        loads = self._wait(lambda: self._client.gather(self._loads))
        if not any(load.memory_error for load in loads):
            sliced = any(load.needs_slices for load in loads)
            loads = self.on_each("plan-partition", tasks.plan_partitions, self._id, sliced)
        self._check_loads(loads)

    def train(self, state: State, epochs: int) -> tuple[State, list[Record]]:
        start = None if state is self._state else state
        arguments = [(self._id, self._as_input(start, at), epochs) for at in self._addresses]
        parts = self._tasks("train-partition", tasks.train_partitions, arguments)
        gather = Task(
            (self._task_group("gather-metrics"), next(self._steps)),
            tasks.gather_metrics,
            tuple(self._names.values()),
            self._metric,
            *(task.ref() for task, _ in parts),
        )
        ((self._state, records),) = self._compute([(gather, self._addresses[0])], parts)
        return self._state, records

    def call(self, function: Callable[..., Result], arguments: Arguments) -> list[Result]:
        title = "-".join(re.findall("[a-z]+", getattr(function, "__name__", "").lower()))
        each = [
            (self._id, function, *(self._as_input(value, address) for value in arguments(*nodes)))
            for address, nodes in zip(self._addresses, pairwise(self.bounds), strict=True)
        ]
        return self._compute(self._tasks(title or "call", tasks.call_on_partitions, each))

    def _tasks(
        self, title: str, function: Callable[..., Any], arguments: Sequence[Sequence[Any]]
    ) -> list[Pinned]:
        group, step = self._task_group(title), next(self._steps)
        return [
            (Task((group, step, worker), tasks.run_task, function, *arguments[worker]), at)
            for worker, at in enumerate(self._addresses)
        ]

    def _task_group(self, title: str) -> str:
        """The name of a group of tasks, which one empty task keeps in being.

        The scheduler starts a new group whenever a name comes back, and remembers each for good.
        """
        name = f"{title}-{self._id}"
        self._anchor((name, -1))
        return name

    def _anchor(self, key: Key) -> None:
        if key not in self._anchors:
            self._anchors[key] = self._client.submit(int, key=key, workers=self._addresses[:1])

    def _submit(self, pinned: Sequence[Pinned], wanted: list[Any]) -> list[Future]:
        addresses = {task.key: address for task, address in pinned}
        with dask.annotate(workers=addresses.get):
            futures = self._client.get({task.key: task for task, _ in pinned}, wanted, sync=False)
        _release(self._sent)
        return futures

    def _compute(self, wanted: Sequence[Pinned], inputs: Sequence[Pinned] = ()) -> list[Any]:
        running = self._running = self._submit([*inputs, *wanted], [task.key for task, _ in wanted])
        results = self._wait(lambda: self._client.gather(running))
        _release(running)
        return results

    def _as_input(self, value: Any, address: str) -> Any:
        return self._scatter([value], address)[0] if sizeof(value) > LARGEST_INLINE else value

    def _scatter(self, values: list[Any], address: str) -> list[TaskRef]:
        self._anchor(f"send-input-{self._id}")
        named = {f"send-input-{uuid.uuid4().hex}": value for value in values}
        self._sent += self._wait(lambda: self._client.scatter(named, workers=[address])).values()
        return [TaskRef(key) for key in named]

    def _wait(self, call: Callable[[], Result]) -> Result:
        return self._monitor.wait(call, self.members)

    def _check_loads(self, loads: Sequence[tasks.LoadResult]) -> None:
        each = list(zip(self.members, loads, strict=True))
        member, neediest = max(each, key=lambda pair: pair[1].smallest_budget)
        if neediest.memory_error:
            error = FatalError(f"{member}: {neediest.memory_error}")
            error.address = member.address
            raise error
        self._warn_of_shared_gpus([load.device for load in loads])
        for member, load in each[:MOST_NAMED]:
            if load.fallbacks:
                log.info("To fit in memory, worker %s %s.", member.name, load.fallbacks)

    def _warn_of_shared_gpus(self, devices: Sequence[str]) -> None:
        users = defaultdict(list)
        for name, device in zip(self._names.values(), devices, strict=True):
            users[device].append(name)
        for device, names in users.items():
            if device != "cpu" and len(names) > 1:
                log.warning("Workers %s share one GPU, %s.", ", ".join(names), device)


def _release(futures: list[Future]) -> None:
    """Release futures now, since an error's traceback may keep them alive for ever."""
    while futures:
        futures.pop().release()
