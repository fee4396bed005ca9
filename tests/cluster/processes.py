"""A Dask cluster as its users start one: a process each, on loopback."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

from distributed import Client

from gnndask.cluster.heartbeat_monitor import running_workers
from tests.cli.commands import PATIENCE, environment, wait_until

ON_LOOPBACK = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
SETTINGS = {
    # Dask's own logs are bounded. Short ones are full early, and then hide no growth of ours.
    "DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH": "10",
    "DASK_DISTRIBUTED__ADMIN__LOG_LENGTH": "10",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__LOG_LENGTH": "10",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.file = folder, folder / "scheduler.json"
        self.workers = {}  # processes, by name

    def start_scheduler(self, **changes):
        self.scheduler = self._start("scheduler", ["scheduler", "--port=0"], changes)
        wait_until(self.file.exists)
        client = Client(scheduler_file=str(self.file), timeout=PATIENCE, set_as_default=False)
        self.client, self.address = client, client.scheduler.address
        self.callback(client.close, PATIENCE)

    def start_worker(self, name, flags=(), **changes):
        """Of one thread. It joins a little later."""
        command = ["worker", "--no-nanny", "--nthreads=1", f"--name={name}", *flags]
        self.workers[name] = self._start(name, command, changes)

    def add_workers(self, *names, **options):
        for name in names:
            self.start_worker(name, **options)
        wait_until(lambda: set(names) <= self.addresses().keys())

    def remove_worker(self, name):
        self.workers.pop(name).kill()
        wait_until(lambda: name not in self.addresses())

    @contextmanager
    def with_worker(self, name, **options):
        self.add_workers(name, **options)
        try:
            yield self.workers[name]
        finally:
            self.remove_worker(name)

    def addresses(self):
        return {name: address for address, name in running_workers(self.client).items()}

    def on_worker(self, name, function, *arguments):
        address = self.addresses()[name]
        return self.client.run(function, *arguments, workers=[address])[address]

    def _start(self, name, command, changes):
        log = self.enter_context((self.folder / f"{name}.log").open("a"))
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *command, f"--scheduler-file={self.file}", *ON_LOOPBACK],
            cwd=self.folder,
            env=environment(**SETTINGS | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)} | changes),
            stdout=log,
            stderr=log,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


@contextmanager
def running_cluster(folder, *names, **options):
    with Cluster(folder) as cluster:
        cluster.start_scheduler()
        cluster.add_workers(*names, **options)
        yield cluster
