"""A cluster on this machine that lasts for one run."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

from gnndask.cluster import local_worker
from gnndask.cluster.connect import dask_silenced
from gnndask.cluster.heartbeat_monitor import POLL_SECONDS, running_workers
from gnndask.cluster.local_worker import LOOPBACK
from gnndask.errors import TrainingError

DASHBOARD_PORT = 8787  # Dask's own; a free one is taken if it is in use
START_SECONDS = 120
RESTARTS = 10  # of each worker, in one run

log = logging.getLogger(__name__)


@contextmanager
def local_cluster(workers: int, threads: int, gpus: int) -> Iterator[Client]:
    """Worker processes on loopback, each with one of the `gpus` if there are any.

    They are started as commands. Dask's nannies would import the user's script again in each,
    and cannot give each its own GPU.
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
        processes = Processes(cluster.scheduler_address, threads, gpus, folder)
        stack.callback(processes.stop)
        for worker in range(workers):
            processes.start(worker)
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))

        deadline = time.monotonic() + START_SECONDS + workers
        while len(running_workers(client)) < workers:
            if processes.replace_dead(only_killed=True):
                raise TrainingError(f"The local cluster did not start. {processes.last_death}")
            if time.monotonic() > deadline:
                raise TrainingError(f"The local workers did not start within {START_SECONDS} s.")
            time.sleep(0.05)
        processes.supervise()
        try:
            yield client
        except TrainingError as error:
            if processes.last_death:
                raise TrainingError(f"{error} {processes.last_death}") from error
            raise


class Processes:
    """The workers' processes. One that dies is started again, and joins as any newcomer does."""

    def __init__(self, scheduler: str, threads: int, gpus: int, folder: Path) -> None:
        self._scheduler, self._threads, self._gpus, self._folder = scheduler, threads, gpus, folder
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._restarts: Counter[int] = Counter()
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self.last_death: str | None = None

    def start(self, worker: int) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        if self._gpus:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            devices = visible.split(",") if visible else range(self._gpus)
            environment["CUDA_VISIBLE_DEVICES"] = str(devices[worker % self._gpus]).strip()
        arguments = map(str, (self._scheduler, worker, self._threads, self._folder))
        with (self._folder / f"{worker}.log").open("wb") as output:
            # In a session of its own, so that Ctrl-C reaches the client alone, which then stops it.
            self._processes[worker] = subprocess.Popen(
                [sys.executable, "-P", "-m", local_worker.__name__, *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def supervise(self) -> None:
        def work() -> None:
            while not self._stopping.wait(POLL_SECONDS):
                self.replace_dead()

        threading.Thread(target=work, name="gnndask-restart", daemon=True).start()

    def replace_dead(self, only_killed: bool = False) -> bool:
        """Restart dead workers, and return whether any was left dead."""
        count = len(self._processes)
        with self._lock:
            for worker, process in list(self._processes.items()):
                if process.poll() is None or self._stopping.is_set():
                    continue
                self._processes.pop(worker).communicate()
                self.last_death = self._death(worker, process.returncode)
                killed = process.returncode == -signal.SIGKILL
                if self._restarts[worker] < RESTARTS and (killed or not only_killed):
                    self._restarts[worker] += 1
                    log.warning("%s It is started again.", self.last_death)
                    self.start(worker)
        return len(self._processes) < count

    def stop(self) -> None:
        """Kill the workers. They hold nothing that outlives the run."""
        self._stopping.set()
        with self._lock:
            for process in self._processes.values():
                process.kill()
            for process in self._processes.values():
                process.communicate()

    def _death(self, worker: int, status: int) -> str:
        if status == -signal.SIGKILL:
            return f"Worker {worker} was killed, perhaps by the system for lack of memory."
        output = (self._folder / f"{worker}.log").read_text(errors="replace")[-2000:]
        return f"Worker {worker} ended with status {status}. Its last output:\n{output}"
