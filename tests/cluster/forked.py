"""A Dask cluster across a `Network`, whose processes are forked, and so start in milliseconds."""

import asyncio
import logging
import multiprocessing
import os
import threading
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, Scheduler, Security, Worker

from gnndask.cluster.connect import dask_silenced
from gnndask.cluster.heartbeat_monitor import running_workers
from gnndask.cluster.launch import keys
from tests.cli.commands import PATIENCE, wait_until
from tests.cluster.network import Network, on_network_of

LOGIN = "login"  # the host of the scheduler and the client
SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
}

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload([__name__, "gnndask.cluster.tasks", "tests.cluster.warm"])


class ForkedCluster(ExitStack):
    def __init__(self, folder, network, tls):
        super().__init__()
        self.folder, self.network, self.workers = folder, network, {}  # processes, by name
        self._security = keys.security_options(*keys.new_keys()) if tls else {}
        self.address = f"{'tls' if tls else 'tcp'}://{network[LOGIN].address}:8786"

    def start_scheduler(self):
        self._start("scheduler", LOGIN, Scheduler, host=self.address, dashboard=False)
        with on_network_of(self.network[LOGIN].pid):
            security = Security(**self._security)
            self.client = Client(
                self.address, security=security, timeout=PATIENCE, set_as_default=False
            )
        self.callback(self.client.close, PATIENCE)

    def start_worker(self, name, host):
        """Of one thread. It joins a little later."""
        options = {"name": name, "nthreads": 1, "local_directory": str(self.folder)}
        options |= {"scheduler_ip": self.address, "host": self.network[host].address}
        self.workers[name] = self._start(name, host, Worker, **options)

    def _start(self, name, host, server, /, **options):
        arguments = self.network[host].pid, self.folder / f"{name}.log", server, self._security
        process = forks.Process(target=_serve, args=arguments, kwargs=options)
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return process


@contextmanager
def cluster_across_hosts(folder, hosts, tls):
    """With a worker on each host, of the same name."""
    with (
        dask_silenced(),
        Network(folder, [LOGIN, *hosts]) as network,
        ForkedCluster(folder, network, tls) as cluster,
    ):
        cluster.start_scheduler()
        for host in hosts:
            cluster.start_worker(host, host)
        wait_until(lambda: len(running_workers(cluster.client)) == len(hosts))
        yield cluster


def _serve(pid, log, server, security, **options):
    async def serve():
        place = {"security": Security(**security), "dashboard_address": "127.0.0.1:0"}
        async with server(**place, **options) as running:
            await running.finished()

    def end_with_parent():
        multiprocessing.parent_process().join()
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with log.open("a") as output, on_network_of(pid), dask.config.set(SETTINGS):
        os.dup2(output.fileno(), 2)
        logging.basicConfig()
        asyncio.run(serve())
