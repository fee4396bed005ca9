"""What checkpoints, the report, the dashboard and TensorBoard add to an epoch of arxiv.

`direct` times each of them. `alternate` times whole epochs with all of them and with none, which
takes a quiet machine: the difference is smaller than the noise of a shared one.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager, nullcontext
from itertools import cycle
from pathlib import Path
from statistics import median
from unittest.mock import Mock, patch
from urllib.request import ProxyHandler, build_opener

import numpy as np
from distributed import Client, LocalCluster

import gnndask as gd
from benchmarks.workloads import print_table, store_of
from gnndask.cluster.dashboard.plugin import Publisher
from gnndask.runs.report import page
from gnndask.runs.report.digest import Digester
from gnndask.runs.tensorboard import EventFile
from gnndask.training.invocation import invocation_of
from gnndask.training.recording import recorder
from gnndask.training.recording.monitors import DASHBOARD_PACE
from gnndask.training.settings import Settings

MODEL = gd.GCN(hidden=[256, 256], norm="batch")
PARTITIONS = 8
LONG_RUN = 2000  # epochs; by then the curves have as many points as they ever will
POLL_SECONDS = 2.0  # of an open page
REPEATS = 21


def seconds_of(call):
    """Wall time, and the CPU time of this process, which the scheduler is in too."""
    started = time.perf_counter(), time.process_time()
    call()
    return np.subtract((time.perf_counter(), time.process_time()), started)


def typical(call):
    return np.median([seconds_of(call) for _ in range(REPEATS)], axis=0)


@contextmanager
def timing(owner, name):
    times, method = [], getattr(owner, name)

    def timed(*arguments):
        times.append(seconds_of(lambda: method(*arguments)))

    with patch.object(owner, name, timed):
        yield times


def without_monitors():
    return patch.object(recorder, "Monitors", lambda *_: nullcontext(Mock()))


def direct(store, epochs, epoch, folder):
    """As if the run waited for each. It waits only for the first two."""
    with (
        without_monitors(),
        timing(recorder.Recorder, "record") as recording,
        timing(recorder.Recorder, "_save") as saving,
    ):
        options = {"partitions": PARTITIONS, "checkpoint_every": 0, "device": "cpu"}
        run = gd.train(MODEL, store, epochs=epochs, out=folder / "run", **options)
    measured = median(record["train_seconds"] for record in run.history[1:])
    epoch = epoch or measured
    appending = np.median([whole - save for whole, save in zip(recording, saving, strict=True)], 0)

    digester = Digester("run", invocation_of(run.summary["settings"]), run.summary)
    numbered = zip(range(1, LONG_RUN + 1), cycle(run.history))
    history = [record | {"epoch": number} for number, record in numbered]
    digesting = seconds_of(lambda: [digester.epochs([each]) for each in history]) / LONG_RUN
    events = EventFile(folder)

    def report():
        page._render_classes.cache_clear()  # as after a checkpoint
        page.write_report([digester.digest()], folder / "report.html")

    _, first_report = seconds_of(report)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        publisher, opener = Publisher(client, None), build_opener(ProxyHandler({}))
        posting = typical(lambda: publisher.post(digester.digest()))
        view = client.dashboard_link.replace("/status", "/gnndask?view")
        polling = typical(lambda: opener.open(view).read())

    costs = {  # seconds each time, and seconds between two times
        "metrics.jsonl and the digest": (appending + digesting, epoch),
        "Checkpoint, model and summary": (np.median(saving, axis=0), Settings.checkpoint_every),
        "report.html": (typical(report), Settings.checkpoint_every),
        "Dashboard update": (posting, max(epoch, DASHBOARD_PACE.rest)),
        "One open page": (polling, POLL_SECONDS),
        "TensorBoard": (typical(lambda: (events.add(history[-1:]), events.write())), epoch),
    }
    shares = {name: each / every for name, (each, every) in costs.items()}
    rows = [
        {
            "Work": name,
            "Every": f"{costs[name][1]:.3g} s" if name in costs else "",
            "CPU time": f"{1e3 * costs[name][0][1]:.1f} ms" if name in costs else "",
            "Share": f"{cpu:.2%}",
            "Share in wall time": f"{wall:.2%}",
        }
        for name, (wall, cpu) in (shares | {"All": sum(shares.values())}).items()
    ]
    print_table(rows)
    print(f"An epoch's training took {measured:.2f} s.")
    print(f"A process's first report takes {first_report:.2f} s of CPU time.")


def alternate(store, epochs, rounds, folder):
    def epoch_seconds(**options):
        ends = []
        options |= {"epochs": epochs, "workers": 2, "device": "cpu"}
        gd.train(MODEL, store, on_epoch=lambda _: ends.append(time.perf_counter()), **options)
        # The mean, since a median would leave out the epochs that had a checkpoint.
        return (ends[-1] - ends[1]) / (epochs - 2)

    ratios = []
    for number in range(rounds):
        watched = epoch_seconds(out=folder / str(number), tensorboard=True)
        with without_monitors():
            ratios.append(watched / epoch_seconds())
    print(f"With them over without: {median(ratios):.3f} ({min(ratios):.3f}–{max(ratios):.3f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["direct", "alternate"], help="by default, both")
    parser.add_argument("--store", help="by default, the arxiv-sized graph is made")
    parser.add_argument("--epochs", type=int, help="by default, 8 and 60")
    parser.add_argument("--epoch-seconds", type=float, help="for the shares; by default, measured")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    store = args.store or store_of("arxiv")
    with tempfile.TemporaryDirectory() as folder:
        if args.part != "alternate":
            direct(store, args.epochs or 8, args.epoch_seconds, Path(folder))
        if args.part != "direct":
            alternate(store, args.epochs or 60, args.rounds, Path(folder))


if __name__ == "__main__":
    main()
