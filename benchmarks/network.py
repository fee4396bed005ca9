"""Two workers in network namespaces, over a rate-limited link, beside what `plan` predicts.

It needs Linux, root and iproute2. Every interface is made inside namespaces of its own, which have
no route to anything else, and goes with them.

    worker 0, scheduler and client ── veth, tbf at each end ── worker 1
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.workloads import GNNDASK, TRAINING, WORKLOADS, print_table, run, store_of
from gnndask.sizes import parse_bandwidth

ADDRESSES = "192.0.2.1", "192.0.2.2"  # reserved for documentation
SCHEDULER = f"tcp://{ADDRESSES[0]}:8786"
DASK = [sys.executable, "-m", "dask"]
WAIT = (
    f"from distributed import Client; Client({SCHEDULER!r}, timeout=120).wait_for_workers(2, 120)"
)


def call(command):
    subprocess.run(command.split(), check=True)


def make_namespaces(stack):
    names = [f"gnndask-{os.getpid()}-{side}" for side in range(2)]
    for name in names:
        call(f"ip netns add {name}")
        stack.callback(subprocess.run, ["ip", "netns", "delete", name])
    call(f"ip -n {names[0]} link add name wire type veth peer name wire netns {names[1]}")
    for name, address in zip(names, ADDRESSES, strict=True):
        call(f"ip -n {name} address add {address}/24 dev wire")
        call(f"ip -n {name} link set dev wire up")
        call(f"ip -n {name} link set dev lo up")
    return names


def limit(names, bandwidth):
    """The bucket holds 2 ms of traffic, and never less than one of the kernel's large packets."""
    rate = parse_bandwidth(bandwidth, "A bandwidth")
    bucket = f"rate {8 * rate:.0f}bit burst {max(rate / 500, 1 << 17):.0f} latency 20ms"
    for name in names:
        call(f"tc -n {name} qdisc replace dev wire root tbf {bucket}")


def inside(name, *command):
    return ["ip", "netns", "exec", name, *map(str, command)]


def start(stack, command, folder):
    log = stack.enter_context(Path(folder, "dask.log").open("a"))  # noqa: SIM115
    process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    stack.callback(process.wait)
    stack.callback(process.kill)


def start_cluster(stack, names, folder):
    """Each worker has one thread and a core of its own, as if on a machine of its own."""
    scheduler = "scheduler", "--host", ADDRESSES[0], "--no-dashboard"
    start(stack, inside(names[0], *DASK, *scheduler), folder)
    for name, address, core in zip(names, ADDRESSES, sorted(os.sched_getaffinity(0)), strict=False):
        worker = f"worker {SCHEDULER} --host {address} --nthreads 1 --memory-limit 0 --no-nanny"
        start(stack, inside(name, "taskset", "-c", core, *DASK, *worker.split()), folder)
    run(inside(names[0], sys.executable, "-c", WAIT))


def compare(name, bandwidth, namespace, epochs):
    store = store_of(name).resolve()
    options = f"{WORKLOADS[name].options} {TRAINING} --device cpu --threads 1".split()
    machines = "--workers", 2, "--bandwidth", bandwidth
    planned = json.loads(run([*GNNDASK, "plan", store, *options, *machines, "--json"]).output)
    with tempfile.TemporaryDirectory() as out:
        place = "--scheduler", SCHEDULER, "--epochs", epochs + 1, "--out", out
        run(inside(namespace, *GNNDASK, "train", store, *options, *place))
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    timed = [json.loads(line) for line in lines[1:]]
    seconds = [epoch["train_seconds"] for epoch in timed]
    waits = [min(each["wait_seconds"] for each in epoch["partitions"]) for epoch in timed]
    return {
        "Workload": name,
        "Link": bandwidth,
        "Halos": f"{sum(each['halo_bytes'] for each in timed[0]['partitions']) / 1e6:.0f} MB",
        "Measured": f"{median(seconds):.3g} s ({min(seconds):.3g}–{max(seconds):.3g})",
        "Predicted": f"{planned['epoch_seconds']:.3g} s",
        "Error": f"{planned['epoch_seconds'] / median(seconds) - 1:+.0%}",
        "Measured wait": f"{median(waits):.2g} s",
        "Predicted wait": f"{planned['wait_seconds']:.2g} s",
        "Load": f"{os.getloadavg()[0]:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["arxiv", "products-quarter"])
    parser.add_argument("--bandwidths", nargs="+", default=["500Mbit", "2Gbit"])
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    if sys.platform != "linux" or os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("This needs Linux, root and two cores.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the namespaces are removed

    rows = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        names = make_namespaces(stack)
        start_cluster(stack, names, folder)
        for name in args.workloads:
            for bandwidth in args.bandwidths:
                limit(names, bandwidth)
                rows.append(compare(name, bandwidth, names[0], args.epochs))
                print(*rows[-1].values(), file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    main()
