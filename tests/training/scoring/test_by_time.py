"""Under a split by time, the test period moves nothing that is saved with the model."""

import json

import numpy as np
import pytest

import gnndask as gd
from gnndask.training.graphs_to_predict import split_as_trained
from tests.cli.commands import gnndask
from tests.timed_tables import OPTIONS, TEST_FROM, VAL_FROM, timed_tables, typed_graph
from tests.training.scoring.rare import assert_same_scores, rare_arrays

pd = pytest.importorskip("pandas")


def graph_with_future(seed):
    now, future = rare_arrays(), rare_arrays(seed=seed)
    days, (sources, targets) = np.arange(900) % 10, now["edge_index"]
    later = days >= 8
    nodes = pd.DataFrame(
        np.where(later[:, None], seed * future["x"], now["x"]), columns=[*"abcdef"]
    )
    nodes = nodes.assign(id=range(900), day=days, label=np.where(later, future["y"], now["y"]))
    edges = [
        pd.DataFrame({"source": sources, "target": targets, "day": np.arange(len(sources)) % 8}),
        pd.DataFrame(future["edge_index"].T, columns=["source", "target"]).assign(day=9),
    ]
    when = {"time": "day", "val_from": 6, "test_from": 8}
    return gd.from_tables(pd.concat(edges), nodes, standardize=True, **when)


@pytest.mark.parametrize("options", [{}, {"node_embedding": 2}])
def test_the_model_and_the_validation_scores_stay_the_same(options, tmp_path):
    model, how = gd.GraphSAGE([8], **options), {"epochs": 9, "threshold": "f1", "metric": "pr-auc"}
    first, second = (
        gd.train(model, graph_with_future(seed), out=tmp_path / str(seed), **how) for seed in (1, 2)
    )
    saved = [(run.path / "model.safetensors").read_bytes() for run in (first, second)]
    assert saved[0] == saved[1] and first.summary["test"] != second.summary["test"]
    assert first.summary["val"] == second.summary["val"]
    for key in ("trivial", "curves", "per_class"):
        assert first.summary[key]["val"] == second.summary[key]["val"]
    assert_same_scores(first.evaluate(), first.summary)
    test = first.summary["curves"]["test"][0]["pr_auc"]
    assert test == pytest.approx(first.summary["test"]["pr_auc"])


def test_new_tables_are_scored_by_the_runs_times(tmp_path, caplog):
    edges, nodes = timed_tables()
    old, sent = nodes[nodes.day < 90], edges.rename(columns={"day": "sent"})
    when = {"time": "day,sent", "val_from": VAL_FROM, "test_from": TEST_FROM}
    graph = gd.from_tables(sent, old, drop_unknown_edges=True, **when, **OPTIONS)
    run, folder = gd.train(gd.GraphSAGE([8]), graph, epochs=9, out=tmp_path / "run"), tmp_path / "a"

    def saved(edges, nodes):
        folder.mkdir(exist_ok=True)
        edges.to_csv(folder / "edges.csv", index=False)
        nodes.to_csv(folder / "nodes.csv", index=False)
        return folder

    right = run.predict(saved(sent, nodes))["prediction"] == nodes.label
    tables = "--nodes", folder / "nodes.csv", "--edges", folder / "edges.csv", "--json"
    for found in (run.evaluate(folder), json.loads(gnndask("evaluate", run.path, *tables).stdout)):
        assert found["test"]["accuracy"] == right[nodes.day >= TEST_FROM].mean()
        assert found["train"]["total"] == sum(nodes.day < VAL_FROM)
    nodes.id[nodes.day >= 90].to_csv(tmp_path / "ids.csv", index=False)
    done = gnndask("evaluate", run.path, *tables, "--ids", tmp_path / "ids.csv")
    found = json.loads(done.stdout)
    assert found["all"]["accuracy"] == right[nodes.day >= 90].mean()
    assert list(found["trivial"]) == ["all"]

    for changed, cause in (
        (nodes.drop(columns="day"), "No table has a column 'day'"),
        (nodes.assign(day=nodes.day + 100), "has no node before 50"),
        (nodes.assign(day=nodes.day.where(nodes.label == "ok", 99)), "before 50 has 'fraud'"),
    ):
        found = run.evaluate(saved(sent, changed))
        assert list(found["trivial"]) == ["all"] and found["all"]["accuracy"] == right.mean()
        assert cause in caplog.text


def test_each_of_several_tables_gets_its_time_column():
    graph = typed_graph(*timed_tables())
    recipe = graph.feature_recipe

    def read(**options):
        return typed_graph(*timed_tables(), recipe=recipe, **{"time": None} | options)

    assert split_as_trained(read, recipe, "classes", ["ok"]).fingerprint == graph.fingerprint
