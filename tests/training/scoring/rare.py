"""Graphs with something to learn, whose positive class is rare."""

import numpy as np

import gnndask as gd
from tests.samples import random_arrays

SPLITS = ("train", "val", "test")
MODEL = gd.GraphSAGE([8], dropout=0.1)


def rare_arrays(task="binary", seed=0, nodes=900, noise=0.6, **more):
    arrays = random_arrays(seed, nodes=nodes, **more)
    signal = arrays["x"][:, :3] + noise * np.random.default_rng(seed).standard_normal((nodes, 3))
    arrays["y"] = {
        "binary": (signal[:, 0] > 1.4).astype(int),
        "classes": np.digitize(signal[:, 0], [0.3, 1.2]),
        "multi-label": signal > [1.4, 0.8, -0.5],
        "regression": 50 + 9 * signal[:, :2],
    }[task]
    return arrays | {"task": task.replace("binary", "classes")}


def trained(arrays, **options):
    return gd.train(MODEL, gd.from_arrays(**arrays), **{"epochs": 12, "lr": 0.05} | options)


def assert_same_scores(found, expected, rounding=1e-5):
    for split in SPLITS:
        for scores, wanted in ((found, expected), (found["trivial"], expected["trivial"])):
            assert scores[split].keys() == wanted[split].keys()
            np.testing.assert_allclose(
                [scores[split][key] for key in wanted[split]], [*wanted[split].values()], rounding
            )
    assert found.get("confusion") == expected.get("confusion")
