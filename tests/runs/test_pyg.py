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
    ("kind", "norm", "ours", "theirs"),
    [
        ("gat", "none", {}, {}),
        ("gat", "layer", {"heads": 4}, {"heads": 4}),
        ("gat", "batch", {"heads": 2}, {"heads": 2}),
        ("gin", "none", {}, {}),
        ("gin", "batch", {}, {}),
        ("gin", "layer", {"aggregation": "max"}, {"aggr": "max"}),
        ("sage", "none", {"aggregation": "max"}, {"aggr": "max"}),
        ("sage", "layer", {"aggregation": "min"}, {"aggr": "min"}),
        ("sage", "batch", {"aggregation": "sum"}, {"aggr": "sum"}),
    ],
)
def test_other_convolutions_end_with_pygs_weights(kind, norm, ours, theirs, tmp_path):
    arrays = random_arrays(4, nodes=80, classes=4)
    graph, model = gd.from_arrays(**arrays), MODELS[kind]([8, 8], dropout=0, norm=norm, **ours)
    for epochs in (0, 5):
        run = gd.train(model, graph, epochs=epochs, optimizer="sgd", lr=0.05, eval_every=0)
        run.export_pyg(tmp_path / f"{epochs}")
    steps = "SGD", {"lr": 0.05}
    _, expected = train_in_pyg(
        tmp_path / "0", arrays, kind, [8, 8], norm, 5, steps, "float64", **theirs
    )
    found = load_file(tmp_path / "5")
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, rtol=1e-4, atol=1e-5, err_msg=key)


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


@pytest.mark.parametrize(
    ("model", "changes", "options", "lacking"),
    [
        (gd.GCN(residual=True), {}, {}, "--residual"),
        (gd.GCN(input_layer=True), {}, {}, "input layer"),
        (gd.GCN(output_layer=True), {}, {}, "--output-layer"),
        (gd.GCN(), {"node_type": np.arange(60) % 2}, {}, "input layer or typed nodes"),
        (gd.GCN(), {"y": np.linspace(0, 1, 60)}, {}, "scaling of regression"),
        (gd.GCN(), {}, {"members": 2}, "ensembles"),
        *[
            (kind([8, 4]), {}, {}, "hidden layers of different widths, .* --hidden 8,4")
            for kind in (gd.GCN, gd.GraphSAGE, gd.GAT, gd.GIN)
        ],
    ],
)
def test_export_names_what_pyg_lacks(model, changes, options, lacking, tmp_path):
    run = gd.train(model, gd.from_arrays(**random_arrays(0) | changes), epochs=0, **options)
    with pytest.raises(gd.InputError, match=f"basic models have no {lacking}"):
        run.export_pyg(tmp_path / "weights")
    assert not list(tmp_path.iterdir())
