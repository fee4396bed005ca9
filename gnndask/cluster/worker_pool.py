"""Runs long tasks side by side, one on each worker, beside data that a worker loads only once."""

import pickle
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from distributed import Client, Future, get_worker

from gnndask.backends import host_memory
from gnndask.cluster import internals
from gnndask.cluster.failures import RetryableError, WorkersLost
from gnndask.cluster.heartbeat_monitor import POLL_SECONDS, HeartbeatMonitor, Member
from gnndask.cluster.membership import Membership
from gnndask.cluster.runner import RunnerConfig, log_event


class Place(NamedTuple):
    """The worker that a task runs on."""

    name: str
    threads: int
    memory: int  # bytes that its process may hold in all
    scratch: Path
    wanted: Callable[[], bool]  # whether the client still waits for the task


class Call(NamedTuple):
    """A task, which a worker runs as `function(place, *arguments)`."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Done(NamedTuple):
    """A task's result, or the error that says what became of it or of its worker."""

    tag: int
    result: Any


class Running(NamedTuple):
    tag: int
    future: Future


class WorkerPool:
    """Pins each task to a worker, so that a frozen worker is noticed as well as a dead one."""

    def __init__(self, client: Client, config: RunnerConfig) -> None:
        self._client, self._config = client, config
        self._monitor = HeartbeatMonitor(client, config.worker_timeout)
        self._membership = Membership(client, self._monitor, log_event)
        self._running: dict[Member, Running] = {}
        self._held: dict[tuple[Member, str], Future] = {}
        self._done: list[Done] = []
        self._wake: SimpleQueue[Future] = SimpleQueue()
        self._members: list[Member] = []
        self._neighbours: Counter[str] = Counter()  # the workers on each host

    def close(self) -> None:
        """Release every task, which stops those that are running and frees what workers hold."""
        for member in {*self._running, *(member for member, _ in self._held)}:
            self._forget(member)
        self._membership.close()

    def members(self) -> list[Member]:
        """The healthy workers. If there is none, it waits for one."""
        self._monitor.poll(unless_within=POLL_SECONDS)
        if not self._members or not self._membership.ready():
            self._membership.wait_for(1, self._config.worker_wait, "")
            self._membership.begin(self._membership.ready(), needs_gpu=False)
        self._members = self._membership.ready()
        self._neighbours = Counter(map(_host, self._members))
        return self._members

    def idle(self) -> list[Member]:
        return [member for member in self.members() if member not in self._running]

    def ask(self, member: Member, call: Call) -> Any:
        """Run a task on a worker, and wait for its result."""
        future = self._submit(member, call)
        try:
            return self._monitor.wait(future.result, [member])
        finally:
            future.release()

    def start(
        self, member: Member, tag: int, call: Call, data: str, loading: Callable[[], Call]
    ) -> None:
        """Start a task on an idle worker, with the data of this name as one more argument.

        A worker that lacks that data first makes it, by the task that `loading` gives.
        """
        try:
            if (member, data) not in self._held:
                self._held[member, data] = self._submit(member, loading())
            future = self._submit(member, call, self._held[member, data])
        except (WorkersLost, RetryableError) as error:
            self._lose(member, tag, error)
        else:
            self._running[member] = Running(tag, future)
            future.add_done_callback(self._wake.put)

    def collect(self) -> list[Done]:
        """The tasks that have ended, after a short wait for one."""
        with suppress(Empty):
            self._wake.get(timeout=0 if self._done else POLL_SECONDS)
        self._monitor.poll(unless_within=POLL_SECONDS)
        for member, (tag, future) in list(self._running.items()):
            try:
                self._monitor.check([member])
                if future.done():
                    self._done.append(Done(tag, self._monitor.wait(future.result, [member])))
                    self._running.pop(member).future.release()
            except (WorkersLost, RetryableError, CancelledError) as error:
                self._lose(member, tag, error)
        done, self._done = self._done, []
        return done

    def _submit(self, member: Member, call: Call, *held: Future) -> Future:
        # Bytes, so that Dask neither searches the arguments for keys nor puts them in its graph.
        packed = {f"send-input-{uuid.uuid4().hex}": pickle.dumps(call, 5)}
        on_it = {"workers": [member.address]}
        (sent,) = self._monitor.wait(
            lambda: self._client.scatter(packed, **on_it), [member]
        ).values()
        key, neighbours = f"{call.name}-{uuid.uuid4().hex}", self._neighbours[_host(member)]
        future = self._client.submit(_call, sent, neighbours, *held, key=key, **on_it)
        sent.release()
        return future

    def _lose(self, member: Member, tag: int, error: BaseException) -> None:
        self._forget(member)
        log_event("worker-failed", str(error))
        self._done.append(Done(tag, error))

    def _forget(self, member: Member) -> None:
        if running := self._running.pop(member, None):
            running.future.release()
        for key in [key for key in self._held if key[0] == member]:
            self._held.pop(key).release()


def _host(member: Member) -> str:
    return member.address.rpartition(":")[0]


def _call(packed: bytes, neighbours: int, *held: Any) -> Any:
    """Runs on the worker. Without a memory limit, it takes its share of what the host has free."""
    worker = get_worker()
    key, (_, function, arguments) = worker.get_current_task(), pickle.loads(packed)
    share = host_memory.resident_bytes() + host_memory.available_bytes() // max(1, neighbours)
    place = Place(
        str(worker.name),
        internals.threads_of(worker),
        internals.memory_limit_of(worker) or share,
        Path(worker.local_directory),
        lambda: not internals.is_cancelled(worker, key),
    )
    return function(place, *arguments, *held)
