"""Several hosts on one machine, whose links can be cut or slowed. It needs root and iproute2.

Each host has namespaces of its own for the network, the host name and mounts, and one link to a
router, which leads nowhere else. A process that waits on a pipe holds each set of namespaces, so
that they end with this process, however it ends.
"""

import ctypes
import fcntl
import itertools
import os
import select
import shutil
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin")
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000  # from linux/if_tun.h
DELAY_PRIORITY = 30_000  # of its rules in the router. Those of cuts come before it
ROUTING = "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 0 | tee conf/*/rp_filter"


def missing_requirement():
    if not IP or not shutil.which("nsenter"):
        return "needs iproute2 and nsenter"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "needs root, for network namespaces"
    return None


@contextmanager
def on_network_of(pid):
    """Puts this thread on a process's network meanwhile. Threads that it starts stay there."""

    def enter(namespace):
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns failed")

    with Path("/proc/thread-self/ns/net").open() as own, Path(f"/proc/{pid}/ns/net").open() as its:
        enter(its)
        try:
            yield
        finally:
            enter(own)


class Host:
    def __init__(self, name, address, holder):
        self.name, self.address, self._holder = name, address, holder

    @property
    def pid(self):
        assert self._holder.poll() is None, "the host is gone, and another process may have its id"
        return self._holder.pid

    def command(self, *words, cwd="/"):
        """The words that run a command on this host."""
        enter = "nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"
        return [*enter, "env", f"--chdir={cwd}", *map(str, words)]

    def run(self, *words, **options):
        done = subprocess.run(self.command(*words), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def ip(self, *commands):
        self.run(IP, "-batch", "-", input="\n".join(commands))

    def hide(self, folder):
        """From now on, this host has an empty folder of its own there."""
        self.run("mount", "-t", "tmpfs", "own", folder)


class Network(ExitStack):
    """`network[name]` is a host. Each knows all the others by name."""

    def __init__(self, folder, names):
        super().__init__()
        self._priorities = itertools.cycle(range(1, DELAY_PRIORITY))  # so that cuts may overlap
        with ExitStack() as self._stack:
            self._router = self._new_host("router", None)
            self._router.run("sh", "-ec", ROUTING)
            self.hosts = {name: self._attach(name, n) for n, name in enumerate(names, 1)}
            table = folder / "hosts"
            lines = (f"{host.address} {name}\n" for name, host in self.hosts.items())
            table.write_text("".join(["127.0.0.1 localhost\n", *lines]))
            for host in self.hosts.values():
                host.run("mount", "--bind", table, "/etc/hosts")
            self.push(self._stack.pop_all())

    def __getitem__(self, name):
        return self.hosts[name]

    def cut(self, name, other=None):
        """Drops, without a word, all packets between a host and another, or any other.

        The link is whole again when the stack that this gives is closed.
        """
        one, two = self[name].address, self[other].address if other else "all"
        ways = f"from {one} to {two}", f"from {two} to {one}"
        return self._rules(f"{way} blackhole priority {next(self._priorities)}" for way in ways)

    @contextmanager
    def delayed(self, name, seconds):
        """Holds up each packet to or from a host. Many kernels lack netem, so a thread does it."""
        with on_network_of(self._router.pid):
            tunnel = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", b"slow", IFF_TUN | IFF_NO_PI))
        self._router.ip("link set slow up txqueuelen 10000", "route add default dev slow table 1")
        ends = [("", name), *((f"to {self[name].address}", each) for each in self.hosts)]
        rules = [f"{to} iif to-{source} lookup 1 priority {DELAY_PRIORITY}" for to, source in ends]
        done = threading.Event()
        relay = threading.Thread(target=_relay, args=(tunnel, seconds, done), daemon=True)
        relay.start()
        try:
            with self._rules(rules):
                yield
        finally:
            done.set()
            relay.join()
            os.close(tunnel)

    def _rules(self, rules):
        rules, undo = list(rules), ExitStack()
        self._router.ip(*(f"rule add {rule}" for rule in rules))
        undo.callback(self._router.ip, *(f"rule delete {rule}" for rule in rules))
        return undo

    def _new_host(self, name, address):
        script = 'hostname "$0"; echo ready; exec cat'
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._stack.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n"
        return Host(name, address, holder)

    def _attach(self, name, number):
        host, gateway = self._new_host(name, f"10.0.{number}.2"), f"10.0.{number}.1"
        self._router.ip(
            f"link add to-{name} type veth peer name eth0 netns {host.pid}",
            f"address add {gateway}/24 dev to-{name}",
            f"link set to-{name} up",
        )
        host.ip(
            "link set lo up",
            f"address add {host.address}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {gateway}",
        )
        return host


def _relay(tunnel, seconds, done):
    """Hands each packet back to the router so many seconds after it came."""
    held = deque()
    while held or not done.is_set():
        pause = max(held[0][0] - time.monotonic(), 0) if held else 0.1
        if select.select([tunnel], [], [], pause)[0]:
            held.append((time.monotonic() + seconds, os.read(tunnel, 1 << 16)))
        while held and held[0][0] <= time.monotonic():
            os.write(tunnel, held.popleft()[1])
