"""Small graphs and spaces, on which a search takes a moment."""

import json

import numpy as np

import gnndask as gd
from tests.samples import random_arrays

SPACE = {
    "model": ["gcn", "sage"],
    "width": [4, 8],
    "layers": {"low": 1, "high": 2},
    "lr": {"low": 1e-4, "high": 0.1, "log": True},
    "epochs": 16,
}


def learnable_arrays(seed=0, **options):
    """Each node's class shows in its features, through some noise."""
    arrays = random_arrays(seed, nodes=300, **options)
    arrays["x"][np.arange(300), arrays["y"]] += 2
    return arrays


def search(graph, **options):
    return gd.tune(graph, **{"space": SPACE, "trials": 10, "threads": 1} | options)


def trials_of(run):
    """The trials, without when and where they ran."""
    return [
        {name: value for name, value in trial.items() if name not in ("seconds", "worker")}
        for trial in run.summary["search"]["trials"]
    ]


def saved_trials(out):
    path = out / "trials.jsonl"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def assert_same_search(found, expected):
    assert trials_of(found) == trials_of(expected)
    assert found.summary["search"]["best"] == expected.summary["search"]["best"]
    np.testing.assert_equal(found.weights, expected.weights)
