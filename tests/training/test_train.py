import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import gnndask as gd
from gnndask.backends import host_memory
from gnndask.training.train import MOST_EPOCHS
from tests.cases import further_after
from tests.histories import losses, without_times
from tests.samples import Written, random_arrays

KIPF = gd.GCN(hidden=[16], dropout=0.5, input_dropout=0.5)


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**random_arrays(0, nodes=300))


@pytest.mark.parametrize(
    ("name", "least"), further_after(1, [("cora", 0.810), ("citeseer", 0.698)])
)
def test_kipfs_gcn_reaches_the_papers_accuracy(name, least, real_data, record_property):
    graph = gd.load(real_data / name)
    options = {"epochs": 200, "lr": 0.01, "weight_decay": 5e-4, "normalize_features": True}
    runs = (gd.train(KIPF, graph, seed=seed, threads=1, **options) for seed in range(10))
    accuracies = [run.summary["test"]["accuracy"] for run in runs]
    record_property("accuracies", accuracies)
    assert np.mean(accuracies) >= least


def test_the_demo_needs_its_edges():
    alone = Written(lambda x, classes: gd.nn.linear(gd.nn.relu(gd.nn.linear(x, 64)), classes))
    with_edges, without = (
        gd.train(model, "demo", epochs=60).summary["test"]["accuracy"]
        for model in (gd.GCN(), alone)
    )
    assert with_edges > 0.9 and without < 0.7


@pytest.mark.parametrize("eval_every", [1, 3])
@pytest.mark.parametrize("metric", ["accuracy", "f1", "roc-auc"])
def test_patience_stops_where_the_full_history_says(graph, metric, eval_every, tmp_path):
    options = {"epochs": 60, "metric": metric, "eval_every": eval_every, "lr": 0.05}
    full, best = gd.train(gd.GCN(), graph, **options).history, None
    for last in (record for record in full if "val" in record):
        key = metric.replace("-", "_")
        if best is None or last["val"][key] > best["val"][key]:
            best = last
        elif last["epoch"] - best["epoch"] >= 5:
            break
    run = gd.train(gd.GCN(), graph, patience=5, out=tmp_path / "patient", **options)
    assert (run.summary["ending"], run.summary["best_epoch"]) == ("patience", best["epoch"])
    assert without_times(run.history) == without_times(full[: last["epoch"]])

    gd.train(gd.GCN(), graph, out=tmp_path / "short", **options | {"epochs": best["epoch"]})
    kept, expected = (
        load_file(tmp_path / run / "model.safetensors") for run in ("patient", "short")
    )
    np.testing.assert_equal(kept, expected)


def test_evaluating_does_not_disturb_training(graph):
    model = gd.GraphSAGE(hidden=[8, 8], norm="batch")
    always, never = (gd.train(model, graph, epochs=8, eval_every=n, lr=0.001) for n in (1, 0))
    found = [record["loss"] for record in never.history]
    np.testing.assert_allclose(found, losses(always.history)[:, 0], rtol=1e-5)
    assert never.summary["best_epoch"] == 8 and "val" not in never.summary


def test_threads_change_no_bit_and_the_seed_does():
    graph, model = gd.load("demo"), gd.GCN(norm="batch")
    one, three, other = (
        without_times(gd.train(model, graph, epochs=3, device="cpu", **options).history)
        for options in ({"threads": 1}, {"threads": 3}, {"threads": 1, "seed": 1})
    )
    assert one == three != other


def test_every_epoch_is_reported_once_however_many_rounds_there_are():
    seen, epochs = [], 2 * MOST_EPOCHS + 3
    graph = gd.from_arrays(**random_arrays(0))
    run = gd.train(gd.GCN(hidden=[]), graph, epochs=epochs, eval_every=0, on_epoch=seen.append)
    assert [record["epoch"] for record in seen] == list(range(1, epochs + 1))
    assert seen == run.history


@pytest.mark.parametrize("sparse", [False, True])
def test_data_options_equal_changing_the_data(sparse):
    arrays = random_arrays(0, sparse=sparse)
    sums = np.abs(arrays["x"]).sum(axis=1, keepdims=True)
    other = random_arrays(1)
    masks = {key: np.stack([other[key], arrays[key]], 1) for key in arrays if key.endswith("mask")}
    changed = arrays | {
        "x": arrays["x"] / np.where(sums, sums, 1),
        "edge_index": np.hstack([arrays["edge_index"], arrays["edge_index"][::-1]]),
    }
    options = {"undirected": True, "normalize_features": True, "split": 1}
    found = gd.train(gd.GCN(), gd.from_arrays(**arrays | masks), epochs=3, **options)
    expected = gd.train(gd.GCN(), gd.from_arrays(**changed), epochs=3)
    np.testing.assert_allclose(losses(found.history), losses(expected.history), rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"epoch": 3}, "no setting 'epoch'. Did you mean epochs"),
        ({}, {"epochs": 2.5}, "--epochs is a whole number, not 2.5"),
        ({}, {"epochs": True}, "--epochs is a whole number, not True"),
        ({}, {"lr": 10**400}, "--lr is a number"),
        ({}, {"undirected": "yes"}, "--undirected is true or false"),
        ({}, {"out": 3}, "--out is a path"),
        ({}, {"split": 1}, "no --split 1: the graph has only split 0"),
        ({}, {"client": "tcp://scheduler:8786"}, "client must be a running"),
        ({}, {"client": object(), "workers": 2}, "client and --workers each name a cluster"),
        ({"val_mask": None}, {"patience": 3}, "--patience needs validation nodes"),
        ({"val_mask": np.arange(60) == 1}, {"metric": "roc-auc"}, "needs two classes among"),
        ({"y": np.zeros(60, int)}, {}, "at least two classes"),
    ],
)
def test_a_mistake_is_named(changes, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.train(gd.GCN(), gd.from_arrays(**random_arrays(0) | changes), **options)


def test_the_model_and_the_graph_are_checked(graph):
    with pytest.raises(gd.InputError, match=r"Expected a model such as gd\.GCN\(\)"):
        gd.train("gcn", graph)
    with pytest.raises(gd.InputError, match=r"not its class. Write GCN\(\)"):
        gd.train(gd.GCN, graph)
    with pytest.raises(gd.InputError, match=r"Expected a graph .* not dict"):
        gd.train(gd.GCN(), {})


@pytest.mark.parametrize("workers", [None, 2])
def test_cuda_without_a_gpu_is_an_error_and_auto_is_not(graph, workers, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gd.InputError, match="A GPU run needs CuPy"):
        gd.train(gd.GCN(), graph, device="cuda", workers=workers, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert gd.train(gd.GCN(), graph, epochs=1).summary["device"] == "cpu"


def test_auto_takes_a_gpu(graph, cuda_device):
    assert gd.train(gd.GCN(hidden=[4]), graph, epochs=1).summary["device"] == "cuda"


def test_a_run_of_more_values_than_memory_is_refused_before_it_allocates(monkeypatch):
    monkeypatch.setattr(host_memory, "available_bytes", lambda: 2**27)
    graph = gd.from_arrays(**random_arrays(0, nodes=2**15 + 1), reorder=False)
    with pytest.raises(gd.InputError, match=r"needs at least [\d,.]+ .iB .* 128 MiB is free"):
        gd.train(gd.GCN(hidden=[2**16], norm="batch"), graph, device="cpu")


def test_subsets_are_given_up_where_their_edges_would_not_fit(monkeypatch, caplog):
    graph = gd.from_arrays(**random_arrays(0, nodes=400, train=0.6))
    expected = gd.train(gd.GCN(), graph, epochs=3, device="cpu")
    share = 1.5 * 4 * graph.edges / host_memory.available_bytes()
    monkeypatch.setattr("gnndask.training.runners.EDGES_SHARE", share)
    with caplog.at_level("INFO", "gnndask"):
        found = gd.train(gd.GCN(), graph, epochs=3, device="cpu")
    assert "every row is computed" in caplog.text
    assert found.history[-1]["loss"] == pytest.approx(expected.history[-1]["loss"], 1e-5)
