"""`--threshold`, and the curves beside it."""

import json

import duckdb
import numpy as np
import pytest
from safetensors import safe_open

import gnndask as gd
from tests.cli.commands import gnndask
from tests.training.scoring.rare import MODEL, assert_same_scores, rare_arrays, trained

metrics = pytest.importorskip("sklearn.metrics")
ARRAYS = rare_arrays()


def version_of(run):
    with safe_open(run.path / "model.safetensors", "numpy") as file:
        return json.loads(file.metadata()["gnndask"])["version"]


def assert_best(rule, truth, probabilities, predicted):
    precision, recall, _ = metrics.precision_recall_curve(truth, probabilities)
    own, own_recall, f1, _ = metrics.precision_recall_fscore_support(truth, predicted, labels=[1])
    if rule == "f1":
        assert f1 == pytest.approx(max(2 * precision * recall / (precision + recall + 1e-30)))
    elif rule == "precision>=0.7":
        assert own >= 0.7 and own_recall == recall[precision >= 0.7].max()
    elif rule == "recall>=0.9":
        assert own_recall >= 0.9 and own == precision[recall >= 0.9].max()
    else:
        assert np.array_equal(predicted, probabilities >= rule)


@pytest.mark.parametrize("rule", ["f1", "precision>=0.7", "recall>=0.9", 0.3])
@pytest.mark.parametrize("members", [1, 2])
def test_a_rule_is_met_on_the_validation_nodes_and_the_scores_are_at_it(rule, members, tmp_path):
    trained(ARRAYS, threshold=rule, members=members, metric="pr-auc", out=tmp_path)
    run, graph, y = gd.load_run(tmp_path), gd.from_arrays(**ARRAYS), ARRAYS["y"]
    found, val, test = run.predict(graph), ARRAYS["val_mask"], ARRAYS["test_mask"]
    assert_best(rule, y[val], found["p_1"][val], found["prediction"][val])
    assert np.array_equal(found["prediction"], found["p_1"] >= run.summary["threshold"])
    scores, predicted = run.summary["test"], found["prediction"][test]
    assert scores["accuracy"] == metrics.accuracy_score(y[test], predicted)
    assert scores["f1"] == pytest.approx(metrics.f1_score(y[test], predicted, average="macro"))
    recall = run.summary["per_class"]["test"][1]["recall"]
    assert recall == metrics.recall_score(y[test], predicted)
    assert_same_scores(run.evaluate(graph), run.summary)
    assert version_of(run) == 3


def test_tied_nodes_stay_together():
    arrays = ARRAYS | {"x": np.sign(ARRAYS["x"] - 1) * [1, 1, 0, 0, 0, 0]}
    alone = gd.GCN([], output_layer=True)
    found = gd.train(alone, gd.from_arrays(**arrays), epochs=30, lr=0.1, threshold="f1").predict()
    val = arrays["val_mask"]
    assert len(set(found["p_1"])) == 4
    assert_best("f1", arrays["y"][val], found["p_1"][val], found["prediction"][val])


def test_no_test_label_moves_it_and_it_moves_no_weight(tmp_path):
    flipped = ARRAYS | {"y": np.where(ARRAYS["test_mask"], 1 - ARRAYS["y"], ARRAYS["y"])}
    first, second = (trained(arrays, threshold="f1") for arrays in (ARRAYS, flipped))
    assert first.summary["threshold"] == second.summary["threshold"]
    np.testing.assert_equal(first.weights, (plain := trained(ARRAYS, out=tmp_path)).weights)
    assert version_of(plain) == 1 and "threshold" not in plain.summary


@pytest.mark.parametrize("options", [{"precision": "bfloat16"}, {"partitions": 3, "members": 2}])
def test_it_is_for_the_rarer_class_on_any_device_and_with_node_types(options, device, tmp_path):
    arrays = rare_arrays(nodes=200, types=2)
    named = arrays | {"y": np.where(arrays["y"], "fraud", "ok")}
    run = trained(named, epochs=3, threshold="recall>=0.9", device=device, **options)
    found, val = run.predict(device=device), arrays["val_mask"]
    assert run.summary["positive"] == "fraud"
    flagged = found["prediction"] == "fraud"
    assert_best("recall>=0.9", arrays["y"][val], found["p_fraud"][val], flagged[val])
    parts = run.predict_parts(tmp_path / "parts", device=device).path
    written = duckdb.execute("FROM read_parquet($1) ORDER BY row", [f"{parts}/*"]).fetchnumpy()
    assert written["prediction"].tolist() == found["prediction"].tolist()


def test_each_label_has_its_own(caplog):
    arrays = rare_arrays("multi-label")
    val, y = arrays["val_mask"], arrays["y"]
    y[val, 1] = False
    run = trained(arrays, threshold="f1", members=2)
    found, thresholds = run.predict(), run.summary["threshold"]
    marks = np.array([[name in cell.split(";") for name in "012"] for cell in found["prediction"]])
    assert np.array_equal(marks, found.probabilities >= [thresholds[name] for name in "012"])
    for label in (0, 2):
        assert_best("f1", y[val, label], found.probabilities[val, label], marks[val, label])
    assert thresholds["1"] == 0.5 and "No validation node has '1'" in caplog.text
    micro = metrics.f1_score(y[val], marks[val], average="micro")
    assert run.summary["val"]["micro_f1"] == pytest.approx(micro)


def test_a_precision_out_of_reach_gives_the_most_precise_with_a_warning(caplog):
    arrays = ARRAYS | {"x": 0 * ARRAYS["x"]}
    run = trained(arrays, threshold="precision>=0.99")
    assert "No threshold gives '1' a precision of 0.99" in caplog.text
    assert run.summary["per_class"]["val"][1]["recall"] > 0


def test_resuming_keeps_it_or_chooses_another_without_training(tmp_path):
    options = {"out": tmp_path, "resume": True}
    trained(ARRAYS, epochs=5, threshold="f1", **options)
    longer, expected = trained(ARRAYS, **options), trained(ARRAYS, threshold="f1")
    assert longer.summary["threshold"] == expected.summary["threshold"]
    other = trained(ARRAYS, threshold="recall>=0.9", on_epoch=pytest.fail, **options)
    assert other.summary["per_class"]["val"][1]["recall"] >= 0.9
    assert gd.load_run(tmp_path).summary == other.summary
    saved = (tmp_path / "summary.json").stat().st_mtime_ns
    trained(ARRAYS, **options)
    assert (tmp_path / "summary.json").stat().st_mtime_ns == saved


def test_predict_takes_another_and_chooses_one_for_a_run_that_was_stopped(tmp_path):
    arrays = {name: array for name, array in ARRAYS.items() if name != "task"}
    np.savez(data := tmp_path / "graph.npz", **arrays)
    with pytest.raises(ZeroDivisionError):
        options = {"threshold": "f1", "out": tmp_path / "run", "epochs": 10**6}
        gd.train(MODEL, data, on_epoch=lambda line: 1 / (line["epoch"] - 9), **options)
    run, val = gd.load_run(tmp_path / "run"), ARRAYS["val_mask"]
    unlabelled = gd.from_arrays(ARRAYS["edge_index"], ARRAYS["x"])
    for given in (None, "recall>=0.9", 0.3):
        found = run.predict(unlabelled, threshold=given)
        assert_best(given or "f1", ARRAYS["y"][val], found["p_1"][val], found["prediction"][val])
    data.unlink()
    with pytest.raises(gd.InputError, match="Give --threshold as a number"):
        run.predict(unlabelled)


@pytest.mark.parametrize("threshold", [None, "f1"])
def test_the_initial_weights_are_plotted_too(threshold, tmp_path, caplog):
    trained(ARRAYS, epochs=0, threshold=threshold, out=tmp_path)
    assert "Precision and recall" in (tmp_path / "report.html").read_text() and not caplog.text


def test_a_number_needs_no_evaluation():
    found = trained(ARRAYS, threshold=0.1, eval_every=0).predict()
    assert np.array_equal(found["prediction"], found["p_1"] >= 0.1)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (rare_arrays("classes"), {}, "two classes or for multi-label targets, and not for 3 cl"),
        (rare_arrays("regression"), {}, "and not for a regression"),
        (ARRAYS | {"val_mask": None}, {}, "validation nodes, and none is of the class '1'"),
        (ARRAYS, {"eval_every": 0}, "needs evaluation"),
        (ARRAYS, {"threshold": "precision"}, "In a shell, > needs the quotes"),
        *(
            (ARRAYS, {"threshold": given}, "--threshold is f1, ")
            for given in (1.5, True, "recall>=80", "recall<=0.5", "nan", "", "0,3", [0.5])
        ),
    ],
)
def test_a_mistake_is_refused_before_training(arrays, options, message):
    with pytest.raises(gd.InputError, match=message):
        trained(arrays, **{"threshold": "f1"} | options, on_epoch=pytest.fail)


def test_the_commands_print_and_use_it(tmp_path):
    np.savez(tmp_path / "graph.npz", **{k: v for k, v in ARRAYS.items() if k != "task"})
    (tmp_path / "config.toml").write_text("threshold = 0.25\nepochs = 5")
    run, out = tmp_path / "run", tmp_path / "out.csv"
    done = gnndask(
        "train", tmp_path / "graph.npz", "--config", tmp_path / "config.toml", "--out", run
    )
    assert "\nThreshold 0.25 for '1': val precision 0." in done.stdout
    for flags, threshold in ((), 0.25), (("--threshold", "0.4"), 0.4):
        assert not gnndask("predict", run, "--out", out, *flags).returncode
        table = np.genfromtxt(out, delimiter=",", names=True)
        assert np.array_equal(table["prediction"], table["p_1"] >= threshold)


@pytest.mark.parametrize(("task", "names"), [("binary", "1"), ("multi-label", "012")])
def test_the_curves_are_scikit_learns(task, names):
    arrays = rare_arrays(task)
    run, test = trained(arrays, metric="pr-auc"), arrays["test_mask"]
    curves = run.summary["curves"]["test"]
    assert [curve["name"] for curve in curves] == list(names)  # the rarest first
    for at, curve in enumerate(curves):
        y, p = (
            arrays["y"][test].reshape(test.sum(), -1)[:, at],
            run.predict()[f"p_{names[at]}"][test],
        )
        assert curve["pr_auc"] == pytest.approx(metrics.average_precision_score(y, p))
        points = np.column_stack(metrics.precision_recall_curve(y, p)[:2])
        for point in zip(curve["precision"], curve["recall"], strict=True):
            assert np.abs(points - point).max(axis=1).min() < 1e-4
        bins = np.split(np.argsort(p), np.cumsum(curve["nodes"])[:-1])
        assert curve["recall"][-1] == 1 and sum(curve["nodes"]) == len(y) and len(bins) == 10
        np.testing.assert_allclose(curve["predicted"], [p[rows].mean() for rows in bins], 1e-3)
        np.testing.assert_allclose(curve["observed"], [y[rows].mean() for rows in bins], 1e-3)
