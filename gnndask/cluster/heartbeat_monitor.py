"""Waits on a cluster without ever hanging: a task pinned to a dead worker waits for ever."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Any, NamedTuple, TypeVar

from distributed import Client
from distributed.comm import CommClosedError

from gnndask.cluster import internals, links
from gnndask.cluster.failures import RetryableError, WorkersCutOff, WorkersLost
from gnndask.errors import InputError, TrainingError

POLL_SECONDS = 0.5
SCHEDULER_SECONDS = 60.0  # a scheduler that is silent this long counts as frozen
POLLS_AFTER_ERROR = 2  # a worker's peers may learn of its death before the scheduler does
PROBE_AFTER = 0.25  # of the timeout; the links of a step that takes longer are tried

Result = TypeVar("Result")


class Member(NamedTuple):
    """The identity of one worker process."""

    name: str
    address: str
    folder: str  # tells a restarted worker from the one that had its address

    def __str__(self) -> str:
        return f"Worker {self.name}" + f" at {self.address}" * (self.name != self.address)


class Heartbeat(NamedTuple):
    """A worker's state at the last poll of the scheduler."""

    status: str
    last_seen: float
    silent_seconds: float  # or paused


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Run `call` on a daemon thread, because it may never return."""
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="gnndask-wait", daemon=True).start()
    return outcome


def in_order(members: Iterable[Member]) -> list[Member]:
    """Sort workers by name, with 2 before 10, so that a cluster always has one order."""
    return sorted(members, key=lambda member: (len(member.name), member.name))


def running_workers(client: Client) -> dict[str, str]:
    """The running workers' names, by address."""
    running = (member for member, facts in _members(client).items() if facts["status"] == "running")
    return {member.address: member.name for member in in_order(running)}


class HeartbeatMonitor:
    """Detects lost workers by their heartbeats, and cut links by probing them."""

    def __init__(self, client: Client, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._heartbeats: dict[Member, Heartbeat] = {}
        self._polled = -math.inf

    def poll(self, unless_within: float = 0.0) -> None:
        if time.monotonic() - self._polled < unless_within:
            return
        members, before, now = _members(self._client), self._heartbeats, time.monotonic()
        # Capped, or a client or scheduler that was suspended would blame the workers.
        passed, self._polled = min(now - self._polled, 2 * POLL_SECONDS), now
        self._heartbeats = {}
        for member, facts in members.items():
            status, last_seen, last = facts["status"], facts["last_seen"], before.get(member)
            silent = 0.0
            if last and (last.last_seen == last_seen or status == "paused"):
                silent = last.silent_seconds + passed
            self._heartbeats[member] = Heartbeat(status, last_seen, silent)

    def knows(self, member: Member) -> bool:
        return member in self._heartbeats

    def responsive(self) -> list[Member]:
        """The workers that were running and not silent at the last poll."""
        running = (
            member
            for member, heartbeat in self._heartbeats.items()
            if heartbeat.status == "running"
        )
        return in_order(member for member in running if not self._why_lost(member))

    def check(self, members: Sequence[Member]) -> None:
        """Raise `WorkersLost` if any of the members was lost at the last poll."""
        if causes := {each.address: cause for each in members if (cause := self._why_lost(each))}:
            raise WorkersLost(causes)

    def wait(self, call: Callable[[], Result], members: Sequence[Member]) -> Result:
        """Return `call()`, or raise as soon as a member is lost or cut off."""
        outcome, probe, probed = in_background(call), None, time.monotonic()
        while not wait([outcome], POLL_SECONDS).done:
            self.poll()
            self.check(members)
            if probe and probe.done():
                _check_links(probe, members)
                probe, probed = None, time.monotonic()
            if not probe and time.monotonic() - probed > PROBE_AFTER * self._timeout:
                probe = self.probe(members, members)
        try:
            return outcome.result()
        except InputError:
            raise
        except (Exception, CancelledError) as error:
            for attempt in range(POLLS_AFTER_ERROR + 1):
                time.sleep(POLL_SECONDS if attempt else 0)
                self.poll()
                self.check(members)  # a dead worker is the cause of what its peers report
            probe = probe or self.probe(members, members)
            while not wait([probe], POLL_SECONDS).done:
                self.poll()
                self.check(members)
            _check_links(probe, members)
            if isinstance(error, RetryableError):
                raise
            raise RetryableError(
                f"The cluster failed with {type(error).__name__}: {error}"
            ) from error

    def probe(self, members: Sequence[Member], ends: Sequence[Member]) -> Future[links.Cuts]:
        """Tries the links between `ends` and `members`, in the background, for the timeout."""
        workers, tried = ([each.address for each in group] for group in (members, ends))
        return in_background(lambda: links.find_cuts(self._client, workers, tried, self._timeout))

    def _why_lost(self, member: Member) -> str | None:
        heartbeat = self._heartbeats.get(member)
        if heartbeat is None or heartbeat.status in ("closing", "closing_gracefully"):
            return f"{member} was lost: it died or left the cluster."
        if heartbeat.silent_seconds > self._timeout:
            state = "paused for lack of memory" if heartbeat.status == "paused" else "silent"
            return f"{member} has been {state} for {self._timeout:g} s."
        return None


def _check_links(probe: Future[links.Cuts], members: Sequence[Member]) -> None:
    if probe.exception():  # a worker has gone, which its heartbeats will show
        return
    by_address, causes = {member.address: member for member in members}, {}
    for address, peers in links.to_leave_out(probe.result(), list(by_address)).items():
        names = [member.name for member in members if member.address in peers]
        others = f"worker{'s' * (len(names) > 1)} {', '.join(names)}"
        causes[address] = (
            f"{by_address[address]} is cut off from {others}, by the network or a firewall. "
            "It is left out for as long as that lasts."
        )
    if causes:
        raise WorkersCutOff(causes)


def _members(client: Client) -> dict[Member, dict[str, Any]]:
    try:
        try:
            members = internals.members(client, SCHEDULER_SECONDS)
        except CommClosedError:  # one connection of many; the client's status tells of the rest
            time.sleep(POLL_SECONDS)
            members = internals.members(client, SCHEDULER_SECONDS)
    except TimeoutError as error:
        raise TrainingError(
            f"The scheduler has been silent for {SCHEDULER_SECONDS:.0f} s."
        ) from error
    except (OSError, RuntimeError) as error:
        raise TrainingError("The scheduler was lost: it died or cannot be reached.") from error
    return {
        Member(str(facts["name"]), address, facts["local_directory"]): facts
        for address, facts in members.items()
    }
