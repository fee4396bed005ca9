"""PyG, started from our exported weights, takes the same steps as we do."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import gnndask as gd
from gnndask.nn.models import MODELS
from tests.cli.commands import gnndask
from tests.histories import ROUNDING, difference, directed_arrays, losses
from tests.reference.pyg import train_in_pyg
from tests.samples import Written, random_arrays

HIDDEN = [32, 32]


@pytest.mark.parametrize("norm", ["none", "batch", "layer"])
@pytest.mark.parametrize(
    ("data", "kind"), [("generated", "gcn"), ("generated", "sage"), ("chameleon", "gcn")]
)
def test_eight_adam_steps_agree(data, kind, norm, tmp_path, request, record_property):
    arrays = directed_arrays(data, request)
    graph, model = gd.from_arrays(**arrays), MODELS[kind](hidden=HIDDEN, dropout=0, norm=norm)
    assert not graph.symmetric
    differences = []
    for seed in range(3):
        start, exported = tmp_path / f"{seed}", tmp_path / f"{seed}.safetensors"
        gd.train(model, graph, epochs=0, seed=seed, out=start)
        assert gnndask("export", start, "--pyg", exported).returncode == 0
        ours = losses(gd.train(model, graph, epochs=8, lr=0.001, seed=seed).history)
        single, double = (
            train_in_pyg(exported, arrays, kind, HIDDEN, norm, 8, ("Adam", {"lr": 0.001}), dtype)[0]
            for dtype in ("float32", "float64")
        )
        # In float32, PyG's Adam makes steps of the rounding noise in a bias before batch norm,
        # whose true gradient is zero. That moves its validation loss, and not its training loss.
        sound = slice(1 if norm == "batch" else 2)
        differences.append([difference(ours[:, sound], single[:, sound]), difference(ours, double)])
    record_property("differences", np.median(differences, axis=0).tolist())
    assert np.median(differences, axis=0).max() < ROUNDING


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("Adam", {"lr": 0.01}),
        ("Adam", {"lr": 0.01, "weight_decay": 0.05}),
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "weight_decay": 0.05, "momentum": 0.9}),
    ],
)
def test_optimisers_and_running_statistics_follow_torch(name, keywords, device, tmp_path):
    arrays = random_arrays(3)
    graph, model = gd.from_arrays(**arrays), gd.GraphSAGE(hidden=[8], dropout=0, norm="batch")
    options = {"optimizer": name, "eval_every": 0, "device": device, **keywords}
    for epochs in (0, 6):
        gd.train(model, graph, epochs=epochs, **options).export_pyg(tmp_path / f"{epochs}")
    _, expected = train_in_pyg(
        tmp_path / "0", arrays, "sage", [8], "batch", 6, (name, keywords), "float64"
    )
    found = load_file(tmp_path / "6")
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, rtol=1e-5, atol=2e-6, err_msg=key)


def test_export_refuses_what_it_cannot_do(tmp_path):
    graph, taken = gd.from_arrays(**random_arrays(0)), tmp_path / "taken"
    gd.train(gd.GCN(), graph, epochs=0, out=tmp_path / "gcn")
    gd.train(Written(gd.nn.linear), graph, epochs=0, out=tmp_path / "own")
    taken.write_text("mine")
    for run, file, message in [
        ("gcn", taken, "already exists"),
        ("gcn", taken / "file", "Cannot write"),
        ("own", tmp_path / "new", "Only the built-in models"),
        ("none", tmp_path / "new", "is not a run folder"),
    ]:
        result = gnndask("export", tmp_path / run, "--pyg", file)
        assert (result.returncode, message in result.stderr) == (2, True), result
    assert taken.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gcn", "own", "taken"]
