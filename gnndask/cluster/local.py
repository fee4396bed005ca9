"""A cluster on this machine that lasts for one run."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

from gnndask.cluster import local_worker
from gnndask.cluster.connect import dask_silenced
from gnndask.cluster.local_worker import LOOPBACK
from gnndask.cluster.watch import running_workers
from gnndask.errors import TrainingError

DASHBOARD_PORT = 8787  # Dask's own; a free one is taken if it is in use
START_SECONDS = 120

Process = subprocess.Popen[bytes]

log = logging.getLogger(__name__)


@contextmanager
def local_cluster(workers: int, threads: int, gpus: int) -> Iterator[Client]:
    """Worker processes on loopback, each with one of the `gpus` if there are any.

    They are started as commands. Dask's nannies would import the user's script again in each,
    cannot give each its own GPU, and would restart a dead worker that nothing waits for.
    """
    # The cluster's own `silence_logs` ends before its event loop does.
    with dask_silenced(), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gnndask-")))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            cluster = LocalCluster(
                n_workers=0,
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:{DASHBOARD_PORT}",
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(cluster)
        processes: list[Process] = []
        stack.callback(_stop, processes)
        for worker in range(workers):
            processes.append(_start(cluster.scheduler_address, worker, threads, gpus, folder))
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        log.info("Dashboard: %s", cluster.dashboard_link)

        deadline = time.monotonic() + START_SECONDS + workers
        while len(running_workers(client)) < workers:
            if death := _first_death(processes, folder):
                raise TrainingError(f"The local cluster did not start. {death}")
            if time.monotonic() > deadline:
                raise TrainingError(f"The local workers did not start within {START_SECONDS} s.")
            time.sleep(0.05)
        try:
            yield client
        except TrainingError as error:
            if death := _first_death(processes, folder):
                raise TrainingError(f"{error} {death}") from error
            raise


def _start(scheduler: str, worker: int, threads: int, gpus: int, folder: Path) -> Process:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = visible.split(",") if visible else range(gpus)
        environment["CUDA_VISIBLE_DEVICES"] = str(devices[worker % gpus]).strip()
    arguments = map(str, (scheduler, worker, threads, folder))
    with (folder / f"{worker}.log").open("wb") as output:
        # In a session of its own, so that Ctrl-C reaches the client alone, which then stops it.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", local_worker.__name__, *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _first_death(processes: list[Process], folder: Path) -> str | None:
    for worker, process in enumerate(processes):
        status = process.poll()
        if status is not None and status < 0 and -status == signal.SIGKILL:
            return f"Worker {worker} was killed, perhaps by the system for lack of memory."
        if status is not None:
            output = (folder / f"{worker}.log").read_text(errors="replace")[-2000:]
            return f"Worker {worker} ended with status {status}. Its last output:\n{output}"
    return None


def _stop(processes: list[Process]) -> None:
    """They hold nothing that outlives the run, so there is no reason to ask politely."""
    for process in processes:
        process.kill()
    for process in processes:
        process.communicate()
