"""The programs of the CPU benchmark take turns, and end when it does."""

import sys

import numpy as np

from benchmarks.epochs import speed, take_turns
from benchmarks.workloads import HERE, TRAINING, WORKLOADS
from tests.samples import random_arrays


def test_each_program_runs_an_epoch_for_each_round(tmp_path):
    np.savez(tmp_path / "graph.npz", **random_arrays(0))
    options = f"{WORKLOADS['arxiv'].options} {TRAINING} --device cpu".split()
    command = [sys.executable, HERE / "own_epoch.py", tmp_path / "graph.npz", *options]
    (seconds,) = take_turns({"gnndask": command}, rounds=3).values()
    assert len(seconds) == 3
    assert min(seconds) > 0


def test_speed_is_the_median_of_the_pairs():
    assert speed([2, 9, 12], [1, 3, 2]) == "3.00 × (2.00–6.00)"
