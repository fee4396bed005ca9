"""Which of a cluster's workers a run may use. Each gets one health check, in the background."""

import concurrent.futures
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distributed import Client, Future

from gnndask.cluster.heartbeat_monitor import POLL_SECONDS, HeartbeatMonitor, Member, in_background
from gnndask.cluster.links import Cuts
from gnndask.cluster.openssl import isolate_errors
from gnndask.errors import InputError, TrainingError
from gnndask.runtime.runner import OnEvent
from gnndask.version import __version__

HEALTH_CHECK_SECONDS = 60.0  # how long a worker that is there may take to import the package
REMINDER_SECONDS = 15.0

log = logging.getLogger(__name__)


class HealthCheck(NamedTuple):
    """A health check in progress. `fault` gives what is wrong with the worker, or None."""

    task: Future
    fault: concurrent.futures.Future[str | None]


class LinkProbe(NamedTuple):
    """A test in progress of the links between a quarantined worker and its peers."""

    peers: list[Member]
    cuts: concurrent.futures.Future[Cuts]


class Membership:
    """Tracks which workers are healthy, refused or quarantined."""

    def __init__(self, client: Client, monitor: HeartbeatMonitor, on_event: OnEvent) -> None:
        self._client, self._monitor, self._on_event = client, monitor, on_event
        self._health_checks: dict[Member, HealthCheck] = {}
        self._healthy: set[Member] = set()
        self._refused: dict[Member, str] = {}
        self._cut_off: dict[Member, LinkProbe | None] = {}
        self._under_way = self._needs_gpu = False
        isolate_errors()
        if fault := monitor.wait(
            lambda: client.run_on_scheduler(_health_checker(), __version__), []
        ):
            raise InputError(f"The scheduler {fault}")  # it unpickles every task

    def close(self) -> None:
        while self._health_checks:
            self._health_checks.popitem()[1].task.release()

    def begin(self, members: Sequence[Member], needs_gpu: bool) -> None:
        """Mark the job's start. From now on an unhealthy worker is left out, not an error."""
        self._under_way, self._needs_gpu = True, needs_gpu
        if needs_gpu:
            self.close()
            self._healthy &= set(members)

    def refuse(self, member: Member, reason: str) -> None:
        self._healthy.discard(member)
        self._refused[member] = reason
        self._on_event("worker-refused", f"{reason} The run goes on without that worker.")

    def quarantine(self, member: Member) -> None:
        """Leave a worker out until it and all the others reach each other."""
        self._cut_off[member] = None

    def ready(self) -> list[Member]:
        """The healthy workers that were responsive at the last poll. It never blocks."""
        responsive = self._monitor.responsive()
        for member, check in list(self._health_checks.items()):
            if check.fault.done() or not self._monitor.knows(member):
                self._health_checks.pop(member).task.release()
                if check.fault.done() and not check.fault.exception():
                    self._admit_or_refuse(member, check.fault.result())
        for member in responsive:
            if not (
                member in self._healthy or member in self._refused or member in self._health_checks
            ):
                self._health_checks[member] = self._check_health(member)
        healthy = [member for member in responsive if member in self._healthy]
        for member in list(self._cut_off):
            peers = [each for each in healthy if each not in self._cut_off]
            if not self._monitor.knows(member) or (
                member in healthy and self._reaches(member, peers)
            ):
                del self._cut_off[member]
        return [member for member in healthy if member not in self._cut_off]

    def wait_for(self, count: int, seconds: float, reason: str) -> None:
        """Block until `count` workers are ready and the pending health checks have ended."""
        wanted = "a worker" if count == 1 else f"{count} workers"
        started, reminded, announced = time.monotonic(), 0.0, False
        while True:
            self._monitor.poll()
            enough, waited = len(self.ready()) >= count, time.monotonic() - started
            responsive = self._monitor.responsive()
            pending = [
                check.fault for each, check in self._health_checks.items() if each in responsive
            ]
            if enough and (not pending or waited > HEALTH_CHECK_SECONDS):
                return
            if waited >= seconds + (HEALTH_CHECK_SECONDS if pending else 0):
                came = "No worker joined" if count == 1 else f"There were not {wanted}"
                causes = filter(None, [reason, *list(self._refused.values())[-1:]])
                raise TrainingError(" ".join([f"{came} within {seconds:g} s.", *causes]))
            if not (pending or announced):
                announced = True
                self._on_event("waiting", f"Waiting up to {seconds:g} s for {wanted} to join.")
            if waited - reminded >= REMINDER_SECONDS:
                reminded = waited
                log.info("Still waiting for %s, after %.0f of %g s.", wanted, waited, seconds)
            if pending:
                concurrent.futures.wait(pending, POLL_SECONDS)
            if not pending or any(check.done() and check.exception() for check in pending):
                time.sleep(POLL_SECONDS)

    def _reaches(self, member: Member, peers: list[Member]) -> bool:
        """Tells whether a probe has found its links to the peers whole, and keeps one going."""
        probe = self._cut_off[member]
        if probe and probe.peers == peers:
            if not probe.cuts.done():
                return False
            if not (probe.cuts.exception() or probe.cuts.result()):
                return True
        self._cut_off[member] = LinkProbe(peers, self._monitor.probe([member, *peers], [member]))
        return not peers

    def _check_health(self, member: Member) -> HealthCheck:
        task = self._client.submit(
            _health_checker(),
            __version__,
            self._needs_gpu,
            True,
            key=f"examine-worker-{uuid.uuid4().hex}",
            workers=[member.address],
        )
        return HealthCheck(task, in_background(task.result))

    def _admit_or_refuse(self, member: Member, fault: str | None) -> None:
        if fault is None:
            self._healthy.add(member)
        elif self._under_way:
            self.refuse(member, f"{member} {fault}")
        else:
            raise InputError(f"{member} {fault}")


def _health_checker() -> Callable[..., str | None]:
    """The health check, as a closure: it is pickled whole, for a peer that may lack gnndask."""

    def find_fault(version: str, needs_gpu: bool = False, is_worker: bool = False) -> str | None:
        try:
            from gnndask.version import __version__ as found
        except ImportError:
            found = ""
        if found != version:
            has = f"gnndask {found}" if found else "no gnndask"
            return (
                f"has {has}, and the client has {version}. "
                "Install the same version on the scheduler and on every worker."
            )
        try:
            from gnndask.cluster import openssl

            openssl.isolate_errors()
            if not is_worker:
                return None
            # Here on a thread: unpickling a task would import it between two heartbeats.
            __import__("gnndask.cluster.tasks")
            from gnndask.runtime.runner import gpus_here

            return "has no GPU." if needs_gpu and not gpus_here(required=False) else None
        except Exception as error:
            return f"cannot load gnndask: {type(error).__name__}: {error}."

    return find_fault
