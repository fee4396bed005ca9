"""Checks the examples of docs/extending.md. `test_extending.py` runs it where they are applied."""

import json
from pathlib import Path

import numpy as np
import pytest

import gnndask as gd
from tests.emulation import emulated_cupy
from tests.manual import run_example

RANDOM = np.random.default_rng(0)
NODES = 60
EDGES, X = RANDOM.integers(NODES, size=(2, 200)), RANDOM.normal(size=(NODES, 5))
CLASSES, VALUES = RANDOM.choice(3, NODES, p=[0.6, 0.3, 0.1]), RANDOM.normal(3, 5, NODES)
TRAIN = np.arange(NODES) < 40
MODEL = run_example("docs/extending.md", "class Normed")["Normed"]()


def graph_of(y):
    return gd.from_arrays(EDGES, X, y, train_mask=TRAIN, val_mask=~TRAIN)


def check_op_and_loss(device):
    graph, options = graph_of(VALUES), {"loss": "quantile", "quantile": 0.9, "device": device}
    assert gd.check(MODEL, graph, **options)
    gd.train(MODEL, graph, epochs=3, out=device, **options)
    run = gd.load_run(device)
    predicted = run.predict(graph, device=device)["prediction"]

    weights = run.weights
    hidden = X @ weights["linear0.weight"] + weights["linear0.bias"]
    hidden /= np.sqrt((hidden**2).mean(axis=1, keepdims=True) + 1e-5)
    outputs = (hidden @ weights["linear1.weight"] + weights["linear1.bias"])[:, 0]
    deviation = VALUES[TRAIN].std()
    np.testing.assert_allclose(predicted, outputs * deviation + VALUES[TRAIN].mean(), atol=1e-4)

    errors = (predicted - VALUES)[~TRAIN] / deviation
    expected = np.maximum(0.1 * errors, -0.9 * errors).mean()
    assert run.summary["val"]["loss"] == pytest.approx(expected, rel=1e-4)
    assert run.evaluate(graph, device=device)["val"]["loss"] == pytest.approx(expected, rel=1e-4)


def check_metric():
    run = gd.train(MODEL, graph_of(CLASSES), epochs=3, metric="balanced-accuracy")
    predicted, truth = run.predict()["prediction"][TRAIN], CLASSES[TRAIN]
    recalls = [np.mean(predicted[truth == each] == each) for each in set(truth)]
    assert run.summary["train"]["balanced_accuracy"] == pytest.approx(np.mean(recalls))


def check_reader():
    path, arrays = Path("graph.json"), {"edges": EDGES.T, "features": X, "labels": CLASSES}
    path.write_text(json.dumps({key: each.tolist() for key, each in arrays.items()}))
    assert gd.load(path).fingerprint == gd.from_arrays(EDGES, X, CLASSES).fingerprint
    path.write_text("[]")
    with pytest.raises(gd.InputError, match="is not JSON with"):
        gd.load(path)


if __name__ == "__main__":
    check_reader()
    check_op_and_loss("cpu")
    with emulated_cupy():
        check_op_and_loss("cuda")
    check_metric()
