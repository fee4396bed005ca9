"""`gnndask evaluate`."""

import json

import numpy as np
import pytest

import gnndask as gd
from tests.cli.commands import gnndask
from tests.training.cases import CASES
from tests.training.scoring.rare import MODEL, assert_same_scores, rare_arrays, trained

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize("name", CASES)
def test_the_training_graph_gets_the_summarys_scores(name):
    case = CASES[name]
    run = gd.train(case.model, case.graph(), epochs=3, **case.options)
    assert_same_scores(run.evaluate(), run.summary, rounding=1e-4)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {"loss": "focal", "balance_classes": True, "metric": "pr-auc", "members": 2}),
        ("classes", {"label_smoothing": 0.2, "class_weights": {"2": 5}, "metric": "roc-auc"}),
        ("multi-label", {"label_smoothing": 0.2, "balance_classes": True, "members": 2}),
        ("multi-label", {"loss": "focal", "class_weights": {"0": 3}, "metric": "pr-auc"}),
        ("regression", {"loss": "huber", "huber_delta": 0.5, "precision": "bfloat16"}),
    ],
)
def test_so_it_does_with_any_loss(task, options, device):
    run = trained(rare_arrays(task, nodes=150), epochs=2, device=device, **options)
    assert_same_scores(run.evaluate(device=device), run.summary, rounding=1e-4)


def test_another_graphs_classes_are_found_by_name(caplog):
    old, new = rare_arrays("classes"), rare_arrays("classes", seed=1)
    run = trained(old | {"y": np.array(["b", "c", "d"])[old["y"]]})
    y = np.array(["b", "a", "d"])[new["y"]]
    masks = dict.fromkeys(("train_mask", "val_mask"), np.zeros(len(y), bool))
    graph = gd.from_arrays(**new | masks | {"y": y})
    found, right = run.evaluate(graph), run.predict(graph)["prediction"] == y
    assert found["all"]["accuracy"] == right[y != "a"].mean() and "train" not in found
    assert found["test"]["accuracy"] == right[(y != "a") & new["test_mask"]].mean()
    assert f"no class 'a', so it gets {sum(y == 'a')} nodes wrong" in caplog.text


def test_the_positive_class_stays_that_of_training():
    metrics = pytest.importorskip("sklearn.metrics")
    old, new = rare_arrays(), rare_arrays(seed=1)
    run = trained(old | {"y": np.where(old["y"], "fraud", "ok")})
    common = new["x"][:, 0] > -0.5
    graph = gd.from_arrays(**new | {"y": np.where(common, "fraud", "ok")})
    expected = metrics.average_precision_score(common, run.predict(graph)["p_fraud"])
    assert run.evaluate(graph, metric="pr-auc")["all"]["pr_auc"] == pytest.approx(expected)


def write_tables(folder, seed, **labels):
    arrays = rare_arrays("regression", seed, nodes=200)
    folder.mkdir()
    nodes = pd.DataFrame(arrays["x"], columns=list("abcdef")).rename_axis("id")
    nodes.assign(**{name: make(arrays["y"]) for name, make in labels.items()}).to_csv(
        folder / "nodes.csv"
    )
    edges = pd.DataFrame(arrays["edge_index"].T, columns=["source", "target"])
    edges.to_csv(folder / "edges.csv", index=False)
    return folder / "edges.csv", folder / "nodes.csv"


@pytest.mark.parametrize("names", [["price"], ["price", "size"]])
def test_tables_are_read_for_the_models_targets(names, tmp_path):
    labels = {name: lambda y, at=at: y[:, at].round() for at, name in enumerate(names)}
    first = write_tables(tmp_path / "old", 0, **labels)
    edges, nodes = write_tables(tmp_path / "new", 1, **dict(reversed(labels.items())))
    graph = gd.from_tables(*first, label=names, task="regression", standardize=True)
    run = gd.train(MODEL, graph, epochs=20, out=tmp_path / "run")
    errors = run.predict(tmp_path / "new").mean - pd.read_csv(nodes)[names].to_numpy()
    printed = [
        json.loads(gnndask("evaluate", run.path, *flags, "--json").stdout)
        for flags in ([tmp_path / "new"], ["--edges", edges, "--nodes", nodes])
    ]
    for found in (run.evaluate(tmp_path / "new"), *printed):
        assert found["all"]["mae"] == pytest.approx(np.abs(errors).mean())


def test_the_command_prints_a_table_and_warns_of_a_model_that_no_longer_works(tmp_path):
    write_tables(tmp_path / "old", 0, label=lambda y: y[:, 0] > 50)
    write_tables(tmp_path / "new", 1, outcome=lambda y: y[:, 0] < 50)
    run = gd.train(MODEL, tmp_path / "old", epochs=30, threshold="f1", out=tmp_path / "run")
    done = gnndask("evaluate", run.path)
    own, trivial = (each["test"]["accuracy"] for each in (run.summary, run.summary["trivial"]))
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[-5].startswith("Split Nodes accuracy (trivial) F1 (trivial)") and not done.stderr
    assert f" {100 * own:.2f} % ({100 * trivial:.2f} %) " in lines[-2]
    assert lines[-1].startswith("Threshold ")
    done = gnndask("evaluate", run.path, tmp_path / "new")
    assert done.returncode == 2 and "name their column with --label" in done.stderr
    done = gnndask("evaluate", run.path, tmp_path / "new", "--label", "outcome")
    assert "\nall " in done.stdout and "no better than chance" in done.stderr


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": np.linspace(0, 1, 900), "task": "regression"}, {}, "The model's task is classes"),
        ({"class_names": ["no", "yes"]}, {}, "lacks the model's class '0', '1'. It has 'no'"),
        ({}, {"split": 1}, "There is no --split 1"),
        ({}, {"metric": "rmse"}, "so --metric is one of accuracy"),
    ],
)
def test_a_mistake_is_named(changes, options, message):
    with pytest.raises(gd.InputError, match=message):
        trained(rare_arrays(), epochs=1).evaluate(
            gd.from_arrays(**rare_arrays() | changes), **options
        )


def test_a_drawn_split_is_not_shown_even_if_the_graph_is_rebuilt():
    new = {name: each for name, each in rare_arrays(seed=1).items() if "mask" not in name}
    run, graph = trained(rare_arrays(), epochs=1, undirected=True), gd.from_arrays(**new)
    found = run.evaluate(graph)
    assert list(found["trivial"]) == ["all"] and found["all"]["total"] == graph.nodes


def test_chosen_nodes_with_no_label_are_left_out(caplog):
    arrays = rare_arrays()
    run = trained(arrays, epochs=1)
    graph = gd.from_arrays(arrays["edge_index"], x=arrays["x"], y=np.r_[-1, arrays["y"][1:]])
    assert run.evaluate(graph, ids=[0, 5, 5, 9])["all"]["total"] == 2
    assert "Left out 1 chosen node with no label" in caplog.text
    with pytest.raises(gd.InputError, match="None of the chosen nodes has a label"):
        run.evaluate(graph, ids=[0])
