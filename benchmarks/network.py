"""Workers in network namespaces, over rate-limited links, beside what `plan` predicts.

It needs Linux, root and iproute2. Every interface is made inside namespaces of its own, which have
no route to anything else, and goes with them.

    each worker ── veth, tbf at each end ── a bridge, with the scheduler and the client
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.workloads import (
    GNNDASK,
    TRAINING,
    WORKLOADS,
    print_table,
    run,
    store_of,
    timing_environment,
)
from gnndask.sizes import parse_bandwidth

NETWORK = "192.0.2"  # reserved for documentation
SCHEDULER = f"tcp://{NETWORK}.254:8786"
WAIT = "from distributed import Client; Client({!r}, timeout=120).wait_for_workers({}, 120)"


def call(command):
    subprocess.run(command.split(), check=True)


def inside(name, *command):
    return ["ip", "netns", "exec", name, *map(str, command)]


class Cluster:
    """Workers of one thread each, which take the cores in turn, run by the given Python."""

    def __init__(self, stack, python, workers):
        self.stack, self.python = stack, python
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.switch, *self.hosts = (self.namespace(number) for number in range(workers + 1))
        call(f"ip -n {self.switch} link add name bridge0 up type bridge")
        call(f"ip -n {self.switch} address add {NETWORK}.254/24 dev bridge0")
        self.start(self.switch, f"scheduler --host {NETWORK}.254 --no-dashboard")
        cores = cycle(sorted(os.sched_getaffinity(0)))
        for number, host in enumerate(self.hosts, 1):
            call(f"ip -n {host} link add name wire type veth peer port{number} netns {self.switch}")
            call(f"ip -n {self.switch} link set dev port{number} master bridge0 up")
            call(f"ip -n {host} address add {NETWORK}.{number}/24 dev wire")
            call(f"ip -n {host} link set dev wire up")
            options = f"--host {NETWORK}.{number} --nthreads 1 --memory-limit 0 --no-nanny"
            self.start(host, f"worker {SCHEDULER} {options}", "taskset", "-c", next(cores))
        run(inside(self.switch, python, "-c", WAIT.format(SCHEDULER, workers)))

    def namespace(self, number):
        name = f"gnndask-{self.folder.name}-{number}"
        call(f"ip netns add {name}")
        self.stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        call(f"ip -n {name} link set dev lo up")
        return name

    def start(self, name, arguments, *prefix):
        log = self.stack.enter_context((self.folder / "dask.log").open("a"))
        command = inside(name, *prefix, self.python, "-m", "dask", *arguments.split())
        process = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=self.folder, env=timing_environment()
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

    def limit(self, bandwidth):
        """A bucket holds 2 ms of traffic, and never less than one of the kernel's large packets."""
        rate = parse_bandwidth(bandwidth, "A bandwidth")
        bucket = f"rate {8 * rate:.0f}bit burst {max(rate / 500, 1 << 17):.0f} latency 20ms"
        for number, host in enumerate(self.hosts, 1):
            call(f"tc -n {host} qdisc replace dev wire root tbf {bucket}")
            call(f"tc -n {self.switch} qdisc replace dev port{number} root tbf {bucket}")

    def train(self, store, options, epochs):
        """The records of the epochs after the first."""
        with tempfile.TemporaryDirectory() as out:
            place = "--scheduler", SCHEDULER, "--epochs", epochs + 1, "--out", out
            gnndask = "env", "-C", out, self.python, "-m", "gnndask"  # not this folder's package
            run(inside(self.switch, *gnndask, "train", store, *options, *place))
            lines = Path(out, "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines[1:]]


def spread(values):
    return f"{median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def compare(name, bandwidth, clusters, args):
    store = store_of(name).resolve()
    options = f"{WORKLOADS[name].options} {TRAINING} --device cpu --threads 1".split()
    machines = "--workers", args.workers, "--bandwidth", bandwidth
    planned = json.loads(run([*GNNDASK, "plan", store, *options, *machines, "--json"]).output)
    for cluster in clusters:
        cluster.limit(bandwidth)
    runs = [
        [each.train(store, options, args.epochs) for each in clusters] for _ in range(args.runs)
    ]
    times = [[median(epoch["train_seconds"] for epoch in one) for one in pair] for pair in runs]
    timed = [epoch for own, *_ in runs for epoch in own]
    seconds = [epoch["train_seconds"] for epoch in timed]
    waits = [min(each["wait_seconds"] for each in epoch["partitions"]) for epoch in timed]
    row = {
        "Workload": name,
        "Workers": args.workers,
        "Link": bandwidth,
        "Halos": f"{sum(each['halo_bytes'] for each in timed[0]['partitions']) / 1e6:.0f} MB",
        "Measured, s": spread(seconds),
        "Predicted, s": f"{planned['epoch_seconds']:.3g}",
        "Error": f"{planned['epoch_seconds'] / median(seconds) - 1:+.0%}",
        "Measured wait": f"{median(waits):.2g} s",
        "Predicted wait": f"{planned['wait_seconds']:.2g} s",
        "Load": f"{os.getloadavg()[0]:.1f}",
    }
    if args.against:
        row["The other, s"] = spread([other for _, other in times])
        row["Times as fast"] = spread([other / own for own, other in times])
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["arxiv", "products-quarter"])
    parser.add_argument("--bandwidths", nargs="+", default=["500Mbit", "2Gbit"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--against", help="a Python with another version, to run in alternation")
    args = parser.parse_args()
    if sys.platform != "linux" or os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("This needs Linux, root and two cores.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the namespaces are removed

    rows = []
    with ExitStack() as stack:
        pythons = filter(None, [sys.executable, args.against])
        clusters = [Cluster(stack, python, args.workers) for python in pythons]
        for name in args.workloads:
            for bandwidth in args.bandwidths:
                rows.append(compare(name, bandwidth, clusters, args))
                print(*rows[-1].values(), file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    main()
