"""What a GPU epoch asks of the host: its time, launches, waits and bytes over the bus.

The real command runs against `idle_gpu.py`, so this needs no GPU. An epoch is timed from its start
to the next one's. Counts are medians over the epochs.
"""

import argparse
import shlex
import sys
import tempfile
import time
from statistics import median

import numpy as np

from benchmarks import idle_gpu
from benchmarks.workloads import TRAINING, WORKLOADS, print_table, store_of
from gnndask.backends.cuda.pinned_offload import PinnedOffload
from gnndask.cli.main import main as gnndask
from gnndask.runtime.trainer import Trainer

WARM_EPOCHS = 3


def count_rows_that_kernels_fetch():
    """They cross the bus with no copy that the stand-in could see."""
    get_rows = PinnedOffload.get_rows

    def counted(space, array, offset, index):
        idle_gpu.counts["bytes in"] += np.count_nonzero(index.on_host >= 0) * array[0].nbytes
        get_rows(space, array, offset, index)

    PinnedOffload.get_rows = counted


def measure(store, options, epochs):
    starts, epoch = [], Trainer._epoch

    def timed(*arguments):
        starts.append((time.perf_counter(), idle_gpu.counts.copy()))
        return epoch(*arguments)

    Trainer._epoch = timed
    with tempfile.TemporaryDirectory() as folder:
        command = f"train {store} {options} --device cuda --epochs {WARM_EPOCHS + epochs + 1}"
        sys.argv = ["gnndask", *shlex.split(command), "--out", folder]
        try:
            gnndask()
        except SystemExit as stop:
            if stop.code:
                raise
        finally:
            Trainer._epoch = epoch
    steps = list(zip(starts[WARM_EPOCHS:-1], starts[WARM_EPOCHS + 1 :], strict=True))
    seconds = [after[0] - before[0] for before, after in steps]
    counts = {name: median(b[1][name] - a[1][name] for a, b in steps) for name in idle_gpu.counts}
    return {
        "Host, median": f"{1e3 * median(seconds):.3g} ms",
        "Mean, with logs and rounds": f"{1e3 * sum(seconds) / len(seconds):.3g} ms",
        **{
            name.capitalize(): f"{counts[name]:g}"
            for name in ("launches", "timing events", "waits")
        },
        "To the GPU": f"{counts['bytes in'] / 1e9:.2f} GB",
        "From it": f"{counts['bytes out'] / 1e9:.2f} GB",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["arxiv"], help=", ".join(WORKLOADS))
    parser.add_argument("--options", default="", help="more of train's, as '--precision tf32'")
    parser.add_argument("--epochs", type=int, default=1000)
    args = parser.parse_args()
    idle_gpu.install()
    count_rows_that_kernels_fetch()
    rows = [
        {"Workload": f"{name} {args.options}".strip()}
        | measure(
            store_of(name), f"{WORKLOADS[name].options} {TRAINING} {args.options}", args.epochs
        )
        for name in args.workloads
    ]
    print_table(rows)


if __name__ == "__main__":
    main()
