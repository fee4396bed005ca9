"""`--rebalance` on two workers with a core each: equal, and with one at half speed. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import gnndask as gd
from benchmarks.workloads import print_table, store_of
from tests.cluster.outcomes import events
from tests.cluster.processes import running_cluster

MODEL = gd.GCN(hidden=[256, 256], norm="batch")


class Enough(Exception):
    pass


def watch(cluster, store, out, epochs):
    """The first epochs of a long run, since a move has to pay for itself in those that are left."""
    seconds = []

    def on_epoch(record):
        seconds.append([part["compute_seconds"] for part in record["partitions"]])
        if record["epoch"] == epochs:
            raise Enough

    try:
        gd.train(MODEL, store, client=cluster.client, rebalance=True, out=out, on_epoch=on_epoch)
    except Enough:
        moves = [event["epoch"] for event in events(out) if event["kind"] == "rebalanced"]
    ratios = np.max(seconds, axis=1) / np.min(seconds, axis=1)
    return {
        "Moves after epochs": ", ".join(map(str, moves)) or "none",
        "Slower / faster, epochs 2 to 4": f"{np.median(ratios[1:4]):.2f}",
        "Epochs 11 to 13": f"{np.median(ratios[10:13]):.2f}",
        f"Epochs 11 to {epochs}": f"{np.median(ratios[10:]):.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()
    store, cores, rows = store_of("arxiv").resolve(), sorted(os.sched_getaffinity(0))[:2], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(running_cluster(folder, "a", "b"))
        for worker, core in zip(cluster.workers.values(), cores, strict=True):
            for thread in Path(f"/proc/{worker.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {core})
        rows.append({"Workers": "equal"} | watch(cluster, store, folder / "equal", args.epochs))
        rival = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(rival.kill)
        os.sched_setaffinity(rival.pid, cores[1:])
        halved = watch(cluster, store, folder / "halved", args.epochs)
        rows.append({"Workers": "one shares its core with a busy loop"} | halved)
    print_table(rows)


if __name__ == "__main__":
    main()
