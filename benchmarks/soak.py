"""Kills, freezes and adds workers at random moments, while runs follow each other on a cluster.

    python -m benchmarks.soak --faults 100

It fails if training hangs, or if any run differs from an undisturbed one. The seed fixes the
faults and the pauses between them; where in a run each one lands is up to the machine.
"""

import argparse
import itertools
import logging
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import gnndask as gd
from benchmarks.workloads import print_table
from gnndask.cluster.team import ClusterTeam
from gnndask.cluster.watch import in_background
from tests.cli.commands import PATIENCE, wait_until
from tests.cluster.outcomes import Smooth, assert_undisturbed, event_kinds
from tests.cluster.processes import running_cluster
from tests.histories import difference, losses
from tests.samples import random_arrays

TIMEOUT_SECONDS = 2
MOST_WORKERS = 4
MOST_IN_A_ROW = 4  # faults, with no wait for an epoch between them


class Runs:
    """One after the other, until told to stop."""

    def __init__(self, cluster, epochs):
        self.graph = gd.from_arrays(**random_arrays(0, nodes=2000, degree=6, features=32))
        self.options = {"epochs": epochs, "lr": 0.001, "device": "cpu"}
        self.expected = gd.train(Smooth(), self.graph, **self.options).history
        self.counts, self.worst, self.enough = Counter(), 0.0, False
        self.outcome = in_background(lambda: self._train(cluster))

    def wait_for_an_epoch(self):
        before = self.counts["epochs"]
        wait_until(lambda: self.outcome.done() or self.counts["epochs"] > before)
        if self.outcome.done():
            self.outcome.result()

    def _train(self, cluster):
        while not self.enough:
            out = cluster.folder / f"soak-{self.counts['runs']}"
            run = gd.train(
                Smooth(),
                self.graph,
                client=cluster.client,
                out=out,
                worker_timeout=TIMEOUT_SECONDS,
                worker_wait=PATIENCE,
                on_epoch=lambda _: self.counts.update(["epochs"]),
                **self.options,
            )
            assert_undisturbed(out, self.expected)
            self.worst = max(self.worst, difference(losses(run.history), losses(self.expected)))
            self.counts.update(["runs", *event_kinds(out)])


def soak(cluster, faults, seed, epochs=150, say=lambda _: None):
    """Gives the counts of faults, runs, epochs and events, and the largest error of a loss."""
    chance, names = random.Random(seed), (f"w{number}" for number in itertools.count())
    alive, thaws, struck = sorted(cluster.workers), [], Counter()
    with patch.object(ClusterTeam, "round_seconds", 0.05):
        runs, in_a_row = Runs(cluster, epochs), MOST_IN_A_ROW
        for number in range(1, faults + 1):
            if alive and (chance.random() < 0.7 or in_a_row >= MOST_IN_A_ROW):
                runs.wait_for_an_epoch()
                in_a_row = 0
            in_a_row += 1
            ended = {name: cluster.workers[name].poll() for name in alive}
            assert set(ended.values()) <= {None}, f"a worker ended by itself: {ended}"
            time.sleep(chance.expovariate(1.5))
            weights = len(alive), 2 * bool(alive), MOST_WORKERS - len(alive)
            (fault,) = chance.choices(["kill", "freeze", "join"], weights)
            name = next(names) if fault == "join" else chance.choice(alive)
            if fault == "join":
                cluster.start_worker(name)
                alive.append(name)
            elif fault == "kill":
                cluster.workers.pop(name).kill()
                alive.remove(name)
            else:  # for too short a time to be noticed, for about that long, or for far longer
                seconds, process = chance.uniform(0, 4 * TIMEOUT_SECONDS), cluster.workers[name]
                process.send_signal(signal.SIGSTOP)
                thaws.append(threading.Timer(seconds, process.send_signal, [signal.SIGCONT]))
                thaws[-1].start()
            struck[fault] += 1
            say(f"{number}/{faults}: {fault} {name}, after {runs.counts['epochs']} epochs")
        if not alive:
            cluster.start_worker(next(names))
        runs.enough = True
        runs.outcome.result(2 * PATIENCE)
    for thaw in thaws:
        thaw.join()
    return struck + runs.counts, runs.worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A new folder for the runs and the logs.")
    args = parser.parse_args()
    logging.basicConfig(format="    %(message)s")
    if args.keep:
        args.keep.mkdir()
    with (
        tempfile.TemporaryDirectory() as folder,
        running_cluster((args.keep or Path(folder)).resolve(), "a", "b", "c") as cluster,
    ):
        counts, worst = soak(
            cluster, args.faults, args.seed, say=lambda line: print(line, flush=True)
        )
    print_table([{**counts, "largest relative error of a loss": f"{worst:.1e}"}])


if __name__ == "__main__":
    main()
