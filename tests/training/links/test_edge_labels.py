"""Labels on edges, from the tables to the answers."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gnndask as gd
from tests.histories import without_times
from tests.link_samples import payment_tables

MODEL = gd.GraphSAGE(hidden=[], dropout=0)
QUICK = {"dimensions": 8, "device": "cpu", "lr": 0.02}
FRAUD = {"edge_label": "fraud", "edge_features": ["amount"]}
BY_TIME = {"time": "day", "val_from": 30, "test_from": 40}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud")
    graph = gd.from_tables(*payment_tables(), **FRAUD, **BY_TIME, out=folder / "store")
    options = {"metric": "pr-auc", "threshold": "f1", "balance_classes": True, "partitions": 3}
    gd.train(MODEL, graph, epochs=40, out=folder / "run", **options, **QUICK)
    return gd.load_run(folder / "run")


def test_predictions_give_the_runs_own_scores(run):
    test = payment_tables()[0].query("day >= 40")
    found, scores = pd.DataFrame(run.predict(pairs=test)), run.summary["test"]
    assert list(found) == ["source", "target", "score", "prediction", "p_no", "p_yes"]
    assert found.score.equals(found.p_yes) and found.source.tolist() == test.source.tolist()
    assert scores["pr_auc"] > 0.85 and run.summary["warning"] is None
    is_fraud = test.fraud == "yes"
    assert scores["pr_auc"] == pytest.approx(metrics.average_precision_score(is_fraud, found.score))
    assert scores["f1"] == pytest.approx(
        metrics.f1_score(test.fraud, found.prediction, average="macro")
    )
    assert run.summary["trivial"]["test"]["pr_auc"] == pytest.approx(is_fraud.mean())
    assert run.evaluate()["test"] == pytest.approx(scores, rel=1e-5)
    assert (run.predict(pairs=test, threshold=0)["prediction"] == "yes").all()
    assert "<th>Edges" in (run.path / "report.html").read_text()


def test_new_tables_are_answered_and_scored_whole(run, tmp_path):
    edges, nodes = payment_tables(1, accounts=80)
    unlabelled = gd.from_tables(edges.drop(columns="fraud"), nodes, recipe=run.feature_recipe)
    score = run.predict(unlabelled, pairs=edges)["score"]
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    found = run.evaluate(tmp_path)
    expected = metrics.average_precision_score(edges.fraud == "yes", score)
    assert found["all"]["pr_auc"] == pytest.approx(expected) and "train" not in found


def test_new_edges_without_the_earlier_ones_get_a_warning(run, caplog):
    edges, nodes = payment_tables()
    for rows, warned in ((edges, False), (edges[-50:], True)):
        run.predict(gd.from_tables(rows, nodes, recipe=run.feature_recipe), pairs=rows)
        assert ("Give the earlier edges" in caplog.text) == warned


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_values_between_two_types_with_no_node_table(offset, tmp_path):
    edges = payment_tables(rows=1500)[0].rename(columns={"source": "user", "target": "shop"})
    edges["fee"] += offset
    ends = {"source": "user", "target": "shop", "bipartite": True}
    graph = gd.from_tables(edges, edge_label="fee", **ends, **BY_TIME, out=tmp_path / "store")
    run = gd.train(gd.LightGCN(hops=1), graph, epochs=60, decoder="dot", **QUICK | {"lr": 0.05})
    test = edges.query("day >= 40")
    errors = run.predict(pairs=test)["prediction"] - test.fee
    assert run.summary["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert run.summary["test"]["r2"] > 0.8
    again = gd.from_tables(edges, recipe=run.feature_recipe)
    assert again.edges > graph.edges and len(run.predict(again, pairs=test)["score"]) == len(test)


@pytest.mark.parametrize("split", [BY_TIME, {}])
def test_held_out_labels_change_no_weight(split):
    edges, nodes = payment_tables()
    edges = edges.rename(columns={"amount": "weight"})
    graph = gd.from_tables(edges, nodes, edge_label="weight", **split)
    assert not graph.weighted and not graph.multigraph
    own = graph.labelled
    edges.loc[np.isin(edges.weight.astype("f4"), own.targets[own.splits > 0]), "weight"] = 0.5
    other = gd.from_tables(edges, nodes, edge_label="weight", **split)
    assert not np.array_equal(other.labelled.targets, own.targets)
    first, second = (gd.train(MODEL, g, epochs=3, eval_every=0, **QUICK) for g in (graph, other))
    assert all(np.array_equal(first.weights[name], second.weights[name]) for name in first.weights)


def test_new_tables_keep_the_label_and_its_placeholder_apart(tmp_path):
    edges, nodes = payment_tables()
    edges = edges.assign(weight=edges.fee.mask(edges.day == 0, -999), split="test")
    how = {"edge_label": "weight", "unlabelled": [-999]}
    run = gd.train(gd.GCN(), gd.from_tables(edges.drop(columns="split"), nodes, **how), epochs=1)
    assert not gd.from_tables(edges, nodes, recipe=run.feature_recipe).weighted
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    assert run.evaluate(tmp_path)["all"]["total"] == 490
    again = gd.from_tables(edges.drop(columns="split"), nodes, recipe=run.feature_recipe, **how)
    assert again.fingerprint == run.summary["graph"]["fingerprint"]


@pytest.mark.parametrize("standardize", [False, True])
def test_a_warm_start_on_later_edges(standardize, caplog):
    model, how = gd.GINE(hidden=[]), FRAUD | {"standardize": standardize}
    first, later = (gd.from_tables(*payment_tables(seed), **how) for seed in (0, 1))
    start = gd.train(model, first, epochs=1, **QUICK)
    warm = gd.train(model, later, epochs=1, init_from=start, **QUICK)
    assert warm.summary["labelled"] == "edges" and warm.summary["test"]["total"]
    assert ("start anew: decoder" in caplog.text) == standardize


def test_a_drawn_split_keeps_a_pair_together_and_out_of_the_graph():
    edges, nodes = payment_tables(accounts=20)
    edges.loc[:9, "fraud"] = None
    graph = gd.from_tables(edges, nodes, **FRAUD)
    own = graph.labelled
    splits = pd.Series(own.splits[:, 0]).groupby([*np.sort(own.pairs).T])
    assert len(own.pairs) == 490 and splits.nunique().max() == 1 and splits.max().nunique() == 3
    assert graph.multigraph.edges == 10 + np.count_nonzero(own.splits == 0)


def test_one_relation_among_several_tables():
    edges, nodes = payment_tables()
    knows = edges[["source", "target", "fee"]][:50]
    tables = {"knows": knows, "pays": edges.assign(day=1.7e9 + edges.day / 7)}
    features = ["knows.fee", "pays.amount", "pays.day", "pays.band"]
    graph = gd.from_tables(tables, nodes, edge_label="fraud", edge_features=features)
    assert graph.labelled.features.shape == (500, 5)
    run = gd.train(gd.RGCN(hidden=[]), graph, epochs=3, **QUICK)
    found = run.predict(pairs=tables["pays"])
    losses = -np.log(np.where(edges.fraud == "yes", found["p_yes"], found["p_no"]))
    sums = (run.summary[s]["loss"] * run.summary[s]["total"] for s in ("train", "val", "test"))
    assert sum(sums) == pytest.approx(losses.sum(), rel=1e-5)
    assert sum(cell[2] for cell in run.summary["confusion"]["val"]) == run.summary["val"]["total"]


def test_resuming_a_warm_start_and_a_search(tmp_path, caplog):
    graph = gd.from_tables(*payment_tables(), **FRAUD)
    whole = gd.train(MODEL, graph, epochs=4, **QUICK)
    gd.train(MODEL, graph, epochs=2, out=tmp_path, **QUICK)
    resumed = gd.train(MODEL, graph, epochs=4, out=tmp_path, resume=True, **QUICK)
    assert without_times(resumed.history) == without_times(whole.history)
    warm = gd.train(MODEL, graph, epochs=1, init_from=whole, **QUICK | {"lr": 0})
    assert warm.summary["test"] == pytest.approx(whole.summary["test"])
    other = gd.from_tables(*payment_tables(), edge_label="fraud", edge_features=["day"])
    gd.train(MODEL, other, epochs=0, init_from=whole, **QUICK)
    assert "start anew: decoder.0.weight" in caplog.text
    best = gd.tune(graph, trials=2, epochs=10, dimensions=8, device="cpu")
    scores = [trial["score"] for trial in best.summary["search"]["trials"]]
    assert best.summary["val"]["roc_auc"] == pytest.approx(max(scores))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_features": ["fraud"]}, "both the edges' label and a feature"),
        ({"edge_label": "day", **BY_TIME}, "both the edges' label and a feature, a time"),
        ({"edge_label": "fee", "weight": "fee"}, "--weight and --edge-label both name"),
        ({"edge_label": "nothing"}, "has no column 'nothing' for --edge-label"),
        ({"label": "risk"}, "--label or --edge-label"),
        ({"task": "multi-label"}, "one class or one value"),
        ({"edge_label": "band", "task": "regression"}, "data row 1: label column 'band'"),
        ({"memory_budget": "2GB"}, "read tables in memory"),
    ],
)
def test_tables_that_are_refused(options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.from_tables(*payment_tables(), **{"edge_label": "fraud"} | options)


def test_what_a_run_on_labelled_edges_refuses(run):
    graph, pairs = gd.load(run.summary["settings"]["data"]), payment_tables()[0]
    for refused, message in (
        (lambda: run.predict(pairs=[(0, 1)]), "reads an edge's 'amount'"),
        (lambda: run.predict(pairs=pairs.drop(columns="amount")), "has no column 'amount'"),
        (run.predict, "Name them with --pairs"),
        (run.recommend, "needs a run on links"),
        (lambda: run.explain(0), "labels are on edges"),
        (lambda: gd.check(MODEL, graph), "labels are on edges"),
        (lambda: gd.train(MODEL, graph, negatives=3), "--negatives is for links"),
        (lambda: gd.train(MODEL, graph, loss="bpr"), "one of cross-entropy, focal"),
        (lambda: gd.train(MODEL, graph, members=2), "--members is for node labels"),
    ):
        with pytest.raises(gd.InputError, match=message):
            refused()
