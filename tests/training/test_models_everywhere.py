"""Every kind of model and setting gives one answer: on each device, on a cluster, and resumed."""

import numpy as np
import pytest

import gnndask as gd
from tests.cases import further_after
from tests.cli.commands import PATIENCE, started
from tests.cluster.processes import running_cluster
from tests.histories import ROUNDING, difference, directed_arrays, losses
from tests.manual import run_example
from tests.reference.pyg import train_in_pyg
from tests.samples import random_arrays

ARRAYS = random_arrays(6, nodes=120)
TYPED = {"node_type": np.arange(120) // 50}
RELATED = random_arrays(6, nodes=120, weighted=True, relations=4, edge_features=3)
CASES = {
    "relations": (gd.RGCN([6], bases=2, edge_weights=True), RELATED | TYPED, {"members": 2}),
    "edge features": (gd.GINE([6], aggregation="mean", norm="batch"), RELATED, {"clip": 0.5}),
    "both": (
        gd.SimpleHGN([6, 6], heads=2, attention_dropout=0.2, unit_logits=True),
        RELATED | TYPED,
        {"members": 2},
    ),
    "attention": (
        gd.GAT([6], heads=2, attention_dropout=0.3, residual=True, norm="layer"),
        {},
        {"optimizer": "adamw", "weight_decay": 0.1, "class_weights": "1=3", "warmup": 2},
    ),
    "typed labels": (
        gd.GIN([6], aggregation="max", output_layer=True),
        TYPED | {"y": ARRAYS["x"][:, :3] > 0},
        {"batch_rows": "1=7", "balance_classes": True, "clip": 0.1, "metric": "roc-auc"},
    ),
    "ensemble on amounts": (
        gd.GraphSAGE([6], aggregation="min", input_layer=True, norm="batch", init="he"),
        {"y": ARRAYS["x"][:, :2] * 50 + 7},
        {"members": 2, "member_features": "5=1", "accumulate": 2, "freeze": "input"},
    ),
    "typed ensemble": (
        gd.GAT([4], heads=2, input_dropout=0.2, attention_dropout=0.2),
        TYPED,
        {"members": 3, "metric": "loss", "lr_schedule": "step", "lr_decay_every": 2},
    ),
    "learned rows": (
        gd.GraphSAGE([6], node_embedding=5, input_dropout=0.2, norm="batch"),
        TYPED,
        {"members": 2, "clip": 0.1, "accumulate": 2, "freeze": "node_embedding.1"},
    ),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), "a", "b") as cluster:
        yield cluster.client


def train(case, **options):
    model, changes, own = CASES[case]
    options = {"epochs": 5, "lr": 0.001, "device": "cpu"} | own | options
    return gd.train(model, gd.from_arrays(**ARRAYS | changes), **options)


def assert_agree(found, expected, **place):
    assert difference(losses(found.history), losses(expected.history)) < ROUNDING
    assert found.summary["test"] == pytest.approx(expected.summary["test"], 1e-4, 1e-5)
    assert found.summary.get("confusion") == expected.summary.get("confusion")
    outputs = found.predict(**place).member_outputs
    np.testing.assert_allclose(outputs, expected.predict(device="cpu").member_outputs, 1e-3, 1e-3)


@pytest.mark.parametrize("case", CASES)
def test_on_cuda(case, cuda_device):
    assert_agree(train(case, device="cuda", partitions=2), train(case), device="cuda")


@pytest.mark.parametrize("case", CASES)
def test_on_two_workers(case, client):
    found = train(case, client=client, partitions=3)
    assert found.summary["workers"] == 2
    assert_agree(found, train(case), client=client, device="cpu")


@pytest.mark.parametrize("case", CASES)
def test_in_bfloat16(case):
    found, expected = train(case, precision="bfloat16"), train(case)
    assert 0 < difference(losses(found.history), losses(expected.history)) < 0.02
    np.testing.assert_allclose(
        found.predict().mean, expected.predict().mean, 0.05, 0.02 * expected.predict().mean.max()
    )


@pytest.mark.parametrize("case", CASES)
def test_saved_resumed_and_loaded(case, tmp_path):
    expected = train(case)
    train(case, epochs=2, out=tmp_path)
    train(case, out=tmp_path, resume=True)
    found, graph = gd.load_run(tmp_path), gd.from_arrays(**ARRAYS | CASES[case][1])
    np.testing.assert_array_equal(losses(found.history), losses(expected.history))
    for key in ("best_epoch", "test", "per_class", "members"):
        assert found.summary.get(key) == expected.summary.get(key)
    ours, theirs = (run.predict(graph, embeddings=True) for run in (found, expected))
    np.testing.assert_equal(dict(ours), dict(theirs))
    np.testing.assert_equal(ours.embeddings, theirs.embeddings)


@pytest.mark.parametrize("data", further_after(1, ["generated", "chameleon"]))
def test_gat_on_two_workers_follows_pyg(data, client, request, tmp_path, record_property):
    arrays, hidden, differences = directed_arrays(data, request), [32, 32], []
    graph, model = gd.from_arrays(**arrays), gd.GAT(hidden, heads=4, dropout=0)
    assert not graph.symmetric
    for seed in range(3):
        gd.train(model, graph, epochs=0, seed=seed).export_pyg(start := tmp_path / f"{seed}")
        run = gd.train(model, graph, epochs=8, lr=0.001, seed=seed, client=client)
        assert run.summary["workers"] == 2
        steps = "Adam", {"lr": 0.001}
        expected, _ = train_in_pyg(start, arrays, "gat", hidden, "none", 8, steps, heads=4)
        differences.append(difference(losses(run.history), expected))
    record_property("differences", list(map(float, differences)))
    assert np.median(differences) < ROUNDING


def test_a_model_of_ones_own_trains_on_a_cluster_and_predicts_without_its_source(client, tmp_path):
    model = run_example("docs/models.md", "class GCNII")["GCNII"](layers=4)
    np.savez(data := tmp_path / "graph.npz", **ARRAYS)
    gd.train(model, data, epochs=5, lr=0.001, client=client, out=tmp_path / "run")
    with started("predict", tmp_path / "run", "--out", tmp_path / "found.csv") as process:
        assert process.wait(PATIENCE) == 0, process.communicate()
    found = np.loadtxt(tmp_path / "found.csv", delimiter=",", skiprows=1)[:, 2:]
    expected = gd.train(model, data, epochs=5, lr=0.001).predict().probabilities
    np.testing.assert_allclose(found, expected, atol=1e-5)
