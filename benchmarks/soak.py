"""Strikes workers and links at random moments, while runs follow each other on four hosts.

    python -m benchmarks.soak --faults 1000

It needs root, since each host is a network namespace. Every 50 faults there is a new cluster, with
TLS and without in turn. It fails if training hangs, or if any run differs from an undisturbed one.
The seed fixes the faults and the pauses between them; where in a run each one lands is up to the
machine.
"""

import argparse
import itertools
import logging
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import gnndask as gd
from benchmarks.workloads import print_table
from gnndask.cluster.heartbeat_monitor import in_background
from gnndask.cluster.runner import ClusterRunner
from tests.cli.commands import PATIENCE, wait_until
from tests.cluster.forked import cluster_across_hosts
from tests.cluster.outcomes import Smooth, assert_undisturbed, event_kinds
from tests.histories import difference, losses
from tests.samples import random_arrays

HOSTS = "abcd"
TIMEOUT_SECONDS = 2
LONGEST_SECONDS = 3 * TIMEOUT_SECONDS  # a fault is too short to be noticed, or far longer
MOST_IN_A_ROW = 4  # faults, with no wait for an epoch between them
FAULTS_PER_CLUSTER = 50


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


class Faults(ExitStack):
    """Each fault is a method that says what it struck. Leaving waits for all of them to pass."""

    def __init__(self, cluster, chance):
        super().__init__()
        self._cluster, self._chance, self._numbers = cluster, chance, itertools.count(1)
        self.alive = {host: cluster.workers[host] for host in HOSTS}

    def strike(self):
        ended = [host for host, process in self.alive.items() if not process.is_alive()]
        assert not ended, f"workers ended by themselves, on hosts {ended}"
        count = len(self.alive)
        weights = {
            self.join: 2 * (len(HOSTS) - count),
            self.kill: count * 2 / 3,
            self.crash_host: count / 3,
            self.freeze: 1.5 * (count > 0),
            self.cut_host: 1.0 * (count > 0),
            self.cut_pair: 1.5 * (count > 1),
        }
        (fault,) = self._chance.choices(list(weights), list(weights.values()))
        return fault.__name__.replace("_", " "), fault()

    def join(self):
        host = self._chance.choice(sorted(set(HOSTS) - self.alive.keys()))
        name = f"{host}{next(self._numbers)}"
        self._cluster.start_worker(name, host)
        self.alive[host] = self._cluster.workers[name]
        return name

    def kill(self):
        self.alive.pop(host := self._any()).kill()
        return host

    def crash_host(self):
        """Its worker dies, and nobody is told until the host is back."""
        self.alive.pop(host := self.cut_host()).kill()
        return host

    def freeze(self):
        process = self.alive[host := self._any()]
        os.kill(process.pid, signal.SIGSTOP)
        self._later(lambda: process in self.alive.values() and os.kill(process.pid, signal.SIGCONT))
        return host

    def cut_host(self):
        self._later(self._cluster.network.cut(host := self._any()).close)
        return host

    def cut_pair(self):
        """Both workers still reach the scheduler."""
        pair = self._chance.sample(sorted(self.alive), 2)
        self._later(self._cluster.network.cut(*pair).close)
        return " and ".join(pair)

    def _any(self):
        return self._chance.choice(sorted(self.alive))

    def _later(self, undo):
        timer = threading.Timer(self._chance.uniform(0, LONGEST_SECONDS), undo)
        timer.start()
        self.callback(timer.join)


def soak(cluster, count, chance, epochs=150, say=lambda _: None):
    """Gives the counts of faults, runs, epochs and events, and the largest error of a loss."""
    struck = Counter()
    with patch.object(ClusterRunner, "round_seconds", 0.05), Faults(cluster, chance) as faults:
        runs, in_a_row = Runs(cluster, epochs), MOST_IN_A_ROW
        for _ in range(count):
            if faults.alive and (chance.random() < 0.7 or in_a_row >= MOST_IN_A_ROW):
                runs.wait_for_an_epoch()
                in_a_row = 0
            in_a_row += 1
            time.sleep(chance.expovariate(2))
            fault, victim = faults.strike()
            struck[fault] += 1
            say(f"{fault} {victim}, after {runs.counts['epochs']} epochs")
        if not faults.alive:
            faults.join()
        runs.enough = True
        runs.outcome.result(2 * PATIENCE)
    return struck + runs.counts, runs.worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A new folder for the runs and the logs.")
    args = parser.parse_args()
    logging.basicConfig(format="    %(message)s")
    chance, numbers, total, worst = random.Random(args.seed), itertools.count(1), Counter(), 0.0

    def say(line):
        print(f"{next(numbers)}/{args.faults}: {line}", flush=True)

    with tempfile.TemporaryDirectory() as temporary:
        for turn, done in enumerate(range(0, args.faults, FAULTS_PER_CLUSTER)):
            count, tls = min(FAULTS_PER_CLUSTER, args.faults - done), turn % 2 == 0
            folder = (args.keep or Path(temporary)).resolve() / f"cluster-{turn}"
            folder.mkdir(parents=True)
            with cluster_across_hosts(folder, HOSTS, tls) as cluster:
                counts, error = soak(cluster, count, chance, say=say)
            total.update({"faults": count, "under TLS": count * tls, **counts})
            worst = max(worst, error)
            print_table([{**total, "largest relative error of a loss": f"{worst:.1e}"}])


if __name__ == "__main__":
    main()
