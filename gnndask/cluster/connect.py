"""Reaching a cluster: the user's own, or one that is started here for a single run."""

import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

from gnndask.cluster import internals
from gnndask.cluster.watch import SILENCE_SECONDS
from gnndask.errors import InputError, TrainingError

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 15
START_SECONDS = 120

log = logging.getLogger(__name__)


@contextmanager
def existing_cluster(address: str | None, scheduler_file: Path | None) -> Iterator[Client]:
    # Dask would wait for the file for ever.
    deadline = time.monotonic() + CONNECT_SECONDS
    while scheduler_file and not scheduler_file.is_file():
        if time.monotonic() > deadline:
            raise InputError(f"The scheduler file {scheduler_file} does not exist.")
        time.sleep(0.1)
    file = scheduler_file and str(scheduler_file)
    try:
        client = Client(address, scheduler_file=file, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach the scheduler at {address or file}: {error}") from None
    with client:
        yield client


def check_client(client: object) -> Client:
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise InputError(
            f"client must be a running, synchronous distributed.Client, not {client!r}."
        )
    return client


@contextmanager
def local_cluster(workers: int, threads: int, gpus: int) -> Iterator[Client]:
    """Worker processes on loopback, each with one of the `gpus` if there are any.

    They are started as commands. Dask's nannies would import the user's script again in each,
    cannot give each its own GPU, and would restart a dead worker that nothing waits for.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gnndask-")))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            cluster = LocalCluster(
                n_workers=0,
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:8787",
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(cluster)
        processes: list[subprocess.Popen[bytes]] = []
        stack.callback(_stop, processes)
        for worker in range(workers):
            processes.append(
                _start_worker(cluster.scheduler_address, worker, threads, gpus, folder)
            )
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        log.info("Dashboard: %s", cluster.dashboard_link)

        deadline = time.monotonic() + START_SECONDS + workers
        while _running(client) < workers:
            for worker, process in enumerate(processes):
                if process.poll() is not None or time.monotonic() > deadline:
                    output = (folder / f"{worker}.log").read_text(errors="replace")
                    raise TrainingError(f"Worker {worker} did not start:\n{output[-2000:]}")
            time.sleep(0.05)
        yield client


def _running(client: Client) -> int:
    members = internals.members(client, SILENCE_SECONDS).values()
    return sum(member["status"] == "running" for member in members)


def _start_worker(
    scheduler: str, worker: int, threads: int, gpus: int, folder: Path
) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = visible.split(",") if visible else range(gpus)
        environment["CUDA_VISIBLE_DEVICES"] = str(devices[worker % gpus])
    options = {
        "name": worker,
        "nthreads": threads,
        "host": LOOPBACK,
        "dashboard-address": f"{LOOPBACK}:0",
        "memory-limit": 0,  # the run checks its own needs; a paused worker would only hold it up
        "death-timeout": START_SECONDS,
        "local-directory": folder,
    }
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", scheduler]
    command += [
        "--no-nanny",
        "--no-dashboard",
        *(f"--{key}={value}" for key, value in options.items()),
    ]
    with (folder / f"{worker}.log").open("wb") as output:
        # In a session of its own, so that Ctrl-C reaches the client alone, which then stops it.
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """They hold nothing that outlives the run, so there is no reason to ask politely."""
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
