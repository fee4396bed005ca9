"""Workers on hosts that SSH reaches, through Dask's `SSHCluster`. The first has the scheduler too.

`SSHCluster` passes everything on command lines, which other users can read. So the keys go to each
host over a connection of their own, and only their path is passed.
"""

import asyncio
import json
import logging
import os
import shlex
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from typing import Any

import dask
from distributed import Security, SSHCluster

from gnndask.cluster import openssl
from gnndask.cluster.heartbeat_monitor import in_background
from gnndask.cluster.launch import context, keys, ssh_host
from gnndask.cluster.launch.context import ClusterLaunch, Started
from gnndask.cluster.launch.network import LOOPBACK
from gnndask.cluster.launch.profile import Ssh
from gnndask.errors import InputError, TrainingError
from gnndask.version import __version__

CONNECT_SECONDS = 30

log = logging.getLogger(__name__)


def describe(profile: Ssh) -> str:
    path = _key_path(profile, context.new_name())
    arguments = _arguments(profile, path, {"address": context.ADDRESS, "path": path})
    listed = "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
    return f"distributed.SSHCluster(\n{listed})"


def start(profile: Ssh, launch: ClusterLaunch) -> Started:
    asyncssh = context.require_package("asyncssh", "ssh")
    pair, path = keys.new_keys() if profile.tls else (), _key_path(profile, launch.name)
    security = Security(**keys.security_options(*pair)) if pair else Security(False)
    log.info("Connecting to %s", ", ".join(profile.hosts))
    hosts = launch.closing(Hosts(profile, launch))
    first, *_ = hosts.wait(hosts.prepare(path, "".join(pair)))

    with _output_of_hosts() as output, dask.config.set(_without_secrets()):
        arguments = _arguments(profile, path, first)
        starting = in_background(lambda: SSHCluster(security=security, **arguments))
        try:
            cluster = launch.closing(starting.result(max(launch.seconds - launch.elapsed, 0)))
        except Exception as error:  # SSHCluster raises the base class
            said = "\n".join(record.getMessage() for record in output[-15:])
            cause = str(error).rstrip(".") or f"it took over {launch.seconds:g} s"
            raise TrainingError(f"The cluster did not start: {cause}.\n{said}".strip()) from None
    # Nothing reads the hosts' logs from here on, and a full pipe would stop them.
    for process in (cluster.scheduler, *cluster.workers.values()):
        cluster.sync(process.proc.redirect, stdout=asyncssh.DEVNULL, stderr=asyncssh.DEVNULL)

    host, _, port = context.dashboard_of(profile, cluster).partition(":")
    dashboard = f"{LOOPBACK}:{hosts.wait(hosts.forward(host, int(port)))}"
    workers = len(profile.hosts) * profile.workers_per_host
    return Started(launch.connect(cluster, security=security), workers, dashboard)


class Hosts:
    """A connection to each host, which keeps the keys there for as long as it lasts."""

    def __init__(self, profile: Ssh, launch: ClusterLaunch) -> None:
        self._profile, self._launch = profile, launch
        self._connections: dict[str, Any] = {}
        self._keepers: list[Any] = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="gnndask-ssh", daemon=True).start()

    def wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        seconds = max(self._launch.seconds - self._launch.elapsed, CONNECT_SECONDS)
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result(seconds)
        except TimeoutError:
            raise TrainingError(f"The hosts were not ready within {seconds:.0f} s.") from None

    async def prepare(self, path: str, text: str) -> list[dict[str, str]]:
        asked = {"version": __version__, "path": path, "keys": text}
        first = self._profile.hosts[0]
        return await asyncio.gather(
            *(
                self._prepare(
                    host, asked | {"interface": self._profile.interface * (host == first)}
                )
                for host in self._profile.hosts
            )
        )

    async def forward(self, host: str, port: int) -> int:
        connection = self._connections[self._profile.hosts[0]]
        return (await connection.forward_local_port(LOOPBACK, 0, host, port)).get_port()

    def close(self) -> None:
        async def close_all() -> None:
            for keeper in self._keepers:
                with suppress(OSError):
                    keeper.stdin.write_eof()
            await asyncio.gather(*(keeper.wait() for keeper in self._keepers))
            for connection in self._connections.values():
                connection.close()
                await connection.wait_closed()

        asyncio.run_coroutine_threadsafe(close_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _prepare(self, host: str, asked: dict[str, str]) -> dict[str, str]:
        import asyncssh

        try:
            connection = await asyncssh.connect(
                _name(host), **_connect_options(self._profile, host)
            )
            self._connections[host] = connection
            command = f"{_python(self._profile, quiet=False)} -m {ssh_host.__name__}"
            keeper = await connection.create_process(command, errors="replace")
            self._keepers.append(keeper)
            keeper.stdin.write(json.dumps(asked) + "\n")
        except (OSError, ValueError, asyncssh.Error) as error:
            cause = str(error).rstrip(".") or f"no answer in {CONNECT_SECONDS} s"
            raise InputError(
                f"Cannot connect to {host}: {cause}. ssh must reach it without a question."
            ) from None
        async for line in keeper.stdout:
            if line.startswith(ssh_host.READY):
                return json.loads(line.removeprefix(ssh_host.READY))
        raise InputError(
            f"Cannot start gnndask on {host}. See python and setup in the profile. It said:\n"
            + (await keeper.stderr.read())[-1500:].strip()
        )


def _arguments(profile: Ssh, path: str, first: dict[str, str]) -> dict[str, Any]:
    hosts = [profile.hosts[0], *profile.hosts]
    return {
        "hosts": [_name(host) for host in hosts],
        "connect_options": [_connect_options(profile, host) for host in hosts],
        "remote_python": _python(profile, quiet=True),
        "scheduler_options": {
            "host": first["address"],
            "port": 0,
            "protocol": context.protocol(profile),
            "dashboard": True,
            "dashboard_address": profile.dashboard,
            "security": keys.security_options(_unquoted(first["path"])) if profile.tls else None,
            "preload": [ssh_host.__name__, openssl.__name__],
        },
        "worker_class": f"{context.WORKER}.nanny",
        "worker_options": {
            "n_workers": profile.workers_per_host,
            "count": profile.workers_per_host,
            "gpu": profile.gpu,
            "threads": profile.threads,
            "memory": profile.memory,
            "keys": path if profile.tls else None,
            "interface": profile.worker_interface,
            "preload_nanny": [ssh_host.__name__],
        },
    }


def _key_path(profile: Ssh, name: str) -> str:
    return _unquoted(f"{profile.folder}/{name}/{keys.FILE}")


def _unquoted(path: str) -> str:
    """Refuse a path with a single quote, which `SSHCluster` would not escape."""
    if "'" in path:
        raise InputError(f"SSH cannot take the ' in {path}. Set folder in the profile.")
    return path


def _name(host: str) -> str:
    return host.rpartition("@")[2].partition(":")[0]


def _connect_options(profile: Ssh, host: str) -> dict[str, Any]:
    """asyncssh's options for a host. The rest comes from ~/.ssh/config and known_hosts."""
    options: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, "keepalive_interval": 30}
    if user := host.rpartition("@")[0]:
        options["username"] = user
    if port := host.partition(":")[2]:
        options["port"] = int(port)
    if profile.identity_file:
        options["client_keys"] = [os.path.expanduser(profile.identity_file)]  # noqa: PTH111
    return options


def _python(profile: Ssh, quiet: bool) -> str:
    """A command that stands for Python. `SSHCluster` takes an empty line of output for failure."""
    setup = "\n".join([":", *context.shell_lines(profile)])
    output = ">/dev/null 2>&1" if quiet else ">&2"
    script = (
        f'{{ {setup}\n}} </dev/null {output}\n{context.python_in_shell(profile)} -W ignore "$@"'
    )
    return shlex.join(["bash", "-c", script, "gnndask"])


def _without_secrets() -> dict[str, Any]:
    """Dask settings that blank all secrets, as `SSHCluster` puts them on its command lines."""
    groups = {name for name, value in dask.config.config.items() if isinstance(value, dict)}
    blank: dict[str, Any] = {name: {} for name in groups - {"distributed"}}
    return blank | {f"distributed.comm.tls.{role}.key": None for role in keys.ROLES}


@contextmanager
def _output_of_hosts() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("distributed.deploy.ssh"), BufferingHandler(1 << 16)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
