"""Starts a profile's cluster, and waits for its workers."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

import dask
from distributed import Client

from gnndask.cluster.connect import dask_silenced
from gnndask.cluster.heartbeat_monitor import running_workers
from gnndask.cluster.launch import allocation, cuda, kubernetes, queues, ssh
from gnndask.cluster.launch.cleanup import exit_commands
from gnndask.cluster.launch.context import ClusterLaunch, Started
from gnndask.cluster.launch.profile import Allocation, Cuda, Kubernetes, Profile, Queue, Remote, Ssh
from gnndask.errors import TrainingError

# Each has `describe(profile)` and `start(profile, launch)`. A local profile is `--workers`.
MODULES: dict[type[Profile], ModuleType] = {
    Allocation: allocation,
    Cuda: cuda,
    Kubernetes: kubernetes,
    Queue: queues,
    Ssh: ssh,
}
POLL_SECONDS = 0.25
LINE_SECONDS = 60.0  # a line comes this often, even if nothing has changed

log = logging.getLogger(__name__)


def describe(profile: Profile) -> str:
    """The job script, manifest or call. Nothing is started or written, and no key is made."""
    return MODULES[type(profile)].describe(profile)


@contextmanager
def launched(profile: Profile, seconds: float) -> Iterator[Client]:
    """A client of the cluster, once it has its workers. `seconds` is how long to wait for them."""
    if isinstance(profile, Remote) and not profile.tls:
        log.warning("With tls = false, whoever reaches this cluster's ports can run code as you.")
    with dask_silenced(), exit_commands() as at_exit, ExitStack() as stack:
        launch = ClusterLaunch(stack, at_exit, seconds)
        started = MODULES[type(profile)].start(profile, launch)
        # Dask would name the scheduler's own host, where the dashboard does not listen.
        link = f"http://{started.dashboard}/status"
        stack.enter_context(dask.config.set({"distributed.dashboard.link": link}))
        log.info("Scheduler: %s", started.client.scheduler.address)
        log.info("Dashboard: %s", link)
        least = profile.min_workers if isinstance(profile, Remote) else None
        wait_for_workers(started, min(least or started.workers, started.workers), launch)
        yield started.client


def wait_for_workers(started: Started, needed: int, launch: ClusterLaunch) -> None:
    said, said_at = "", 0.0
    while (joined := len(running_workers(started.client))) < needed:
        status = started.status()
        progress = f"{joined} of {started.workers} workers" + f" ({status})" * bool(status)
        if launch.elapsed > launch.seconds:
            advice = "Raise --worker-wait" + ", or lower min_workers in the profile" * bool(joined)
            raise TrainingError(
                f"After {launch.seconds:g} s there were only {progress}. {advice}. "
                f"{started.log_tail()}".strip()
            )
        if progress != said or launch.elapsed - said_at >= LINE_SECONDS:
            said, said_at = progress, launch.elapsed
            log.info("Waiting: %s, after %.0f of at most %g s", progress, said_at, launch.seconds)
        time.sleep(POLL_SECONDS)
    later = " The others are taken in as they come." * (joined < started.workers)
    log.info("%d of %d workers have joined.%s", joined, started.workers, later)
