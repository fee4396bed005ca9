"""Training on a split by time: what each pass sees, and what the future cannot change."""

import json

import numpy as np
import pytest

import gnndask as gd
from gnndask.errors import InputError
from gnndask.graph.graph import SPLITS
from gnndask.training import train as training
from tests.cli.commands import gnndask
from tests.timed_tables import (
    TEST_FROM,
    VAL_FROM,
    timed_graph,
    timed_tables,
    typed_graph,
    with_another_future,
)

metrics = pytest.importorskip("sklearn.metrics")
EDGES, NODES = timed_tables()
MODEL = gd.GCN([16], dropout=0.3, norm="batch")
SETTINGS = {"epochs": 8, "lr": 0.05, "metric": "pr-auc", "balance_classes": True}


@pytest.fixture(scope="module")
def graph():
    return timed_graph(EDGES, NODES)


def assert_same_weights(run, other):
    assert run.weights.keys() == other.weights.keys()
    for name, weights in run.weights.items():
        np.testing.assert_array_equal(weights, other.weights[name])


def column(run, key):
    return [record.get(key) for record in run.history]


@pytest.mark.parametrize("members", [1, 2])
def test_the_test_period_changes_no_weight_and_no_validation_score(graph, members, device):
    other = timed_graph(*with_another_future(EDGES, NODES, TEST_FROM))
    settings = SETTINGS | {"members": members, "device": device, "epochs": 4}
    first, second = (gd.train(MODEL, each, **settings) for each in (graph, other))
    assert_same_weights(first, second)
    assert column(first, "val") == column(second, "val")
    assert first.summary["val"] == second.summary["val"]
    assert first.summary["test"] != second.summary["test"]
    assert column(first, "test") == [None] * 4


@pytest.mark.parametrize("model", [gd.RGCN([8]), gd.GINE([8], norm="batch"), gd.SimpleHGN([8])])
def test_several_tables_with_relations_and_edge_features(model):
    futures = [with_another_future(EDGES, NODES, start) for start in (TEST_FROM, VAL_FROM)]
    first, same_val, other = (
        gd.train(model, typed_graph(*tables), epochs=3, undirected=True)
        for tables in ((EDGES, NODES), *futures)
    )
    assert_same_weights(first, same_val)
    assert column(first, "val") == column(same_val, "val") != column(other, "val")
    assert column(first, "loss") == column(other, "loss")
    assert first.evaluate()["test"] == pytest.approx(first.summary["test"], abs=1e-5)


def test_training_is_that_on_the_training_period_alone(graph):
    other = timed_graph(*with_another_future(EDGES, NODES, VAL_FROM))
    settings = SETTINGS | {"eval_every": 8}
    early = NODES[NODES.day < VAL_FROM].drop(columns="day").assign(split="train")
    plain = timed_graph(
        EDGES[EDGES.day < VAL_FROM], early, time=None, val_from=None, test_from=None
    )
    first, *others = (gd.train(MODEL, each, **settings) for each in (graph, other, plain))
    for run in others:
        assert_same_weights(first, run)
    assert column(gd.train(MODEL, other, **SETTINGS), "loss") == column(first, "loss")


@pytest.mark.parametrize("options", [{}, {"members": 2}, {"precision": "bfloat16"}])
def test_each_score_is_that_of_predictions_on_its_graph(graph, options):
    run = gd.train(MODEL, graph, **SETTINGS, **options)
    truth = NODES.set_index("id").label
    for split, seen in enumerate((graph.for_validation, graph.for_validation, graph)):
        found, rows = run.predict(seen), seen.input_rows[seen.splits[:, 0] == split]
        fraud, scores = truth[found["id"][rows]] == "fraud", run.summary[SPLITS[split]]
        wanted = metrics.average_precision_score(fraud, found.probabilities[rows, 0])
        assert scores["pr_auc"] == pytest.approx(
            wanted, abs=0.02 if "precision" in options else 1e-6
        )
        assert (
            scores["total"]
            == sum(n for *_, n in run.summary["confusion"][SPLITS[split]])
            == len(rows)
        )
    assert len(run.predict()["id"]) == len(NODES)


def test_resuming_gives_the_same_run_and_a_test_score_that_was_cut_short(
    graph, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    whole = gd.train(MODEL, graph, **SETTINGS)
    gd.train(MODEL, graph, **SETTINGS | {"epochs": 3}, out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "with_test_scores", interrupt)
        gd.train(MODEL, graph, **SETTINGS, out=tmp_path, resume=True)
    assert "test" not in gd.load_run(tmp_path).summary
    gd.train(MODEL, graph, **SETTINGS, out=tmp_path, resume=True)
    resumed = gd.load_run(tmp_path)
    assert_same_weights(resumed, whole)
    for key in (*SPLITS, "confusion", "per_class"):
        assert resumed.summary[key] == whole.summary[key]


def test_steps_cannot_keep_the_split(graph):
    with pytest.raises(InputError, match="for_training"), gd.steps(MODEL, graph):
        pass


def test_the_plan_counts_both_graphs_and_the_report_shows_the_test_score(tmp_path):
    store = timed_graph(EDGES, NODES, out=tmp_path / "store").location
    whole, first = (
        json.loads(gnndask("plan", data, "--device=cpu", "--json").stdout)
        for data in (store, f"{store}/train")
    )
    assert whole["partitions"] == first["partitions"]
    assert whole["memory"]["edges"] > 2 * first["memory"]["edges"]
    assert gnndask("train", store, "--epochs=3", "--out", tmp_path / "run").returncode == 0
    accuracy = gd.load_run(tmp_path / "run").summary["test"]["accuracy"]
    assert f"{100 * accuracy:.1f}" in (tmp_path / "run" / "report.html").read_text()


LEARNED = gd.GCN([8], node_embedding=4, norm="batch")


@pytest.mark.parametrize("options", [{}, {"members": 2}, {"freeze": "node_embedding"}])
def test_later_nodes_have_zeros_for_learned_rows(graph, options, device):
    run = gd.train(LEARNED, graph, epochs=3, lr=0.05, device=device, **options)
    tables = [each for name, each in run.weights.items() if name.endswith("node_embedding")]
    assert {len(each) for each in tables} == {np.sum(NODES.day < VAL_FROM)}
    truth = NODES.set_index("id").label
    for split, seen in enumerate((graph.for_validation, graph.for_validation, graph)):
        found, rows = run.predict(seen), seen.input_rows[seen.splits[:, 0] == split]
        wanted = metrics.log_loss(truth[found["id"][rows]], found.probabilities[rows])
        assert run.summary[SPLITS[split]]["loss"] == pytest.approx(wanted, 1e-5)
