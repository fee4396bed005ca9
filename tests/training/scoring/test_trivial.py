"""The trivial scores, and the warning of a model that does not beat them."""

import numpy as np
import pytest

import gnndask as gd
from tests.cli.commands import gnndask
from tests.training.scoring.rare import MODEL, SPLITS, rare_arrays, trained

dummy, metrics = pytest.importorskip("sklearn.dummy"), pytest.importorskip("sklearn.metrics")


def fitted(estimator, arrays):
    return estimator.fit(arrays["x"][arrays["train_mask"]], arrays["y"][arrays["train_mask"]])


@pytest.mark.parametrize("metric", ["f1", "roc-auc", "pr-auc"])
@pytest.mark.parametrize("task", ["binary", "classes", "multi-label"])
def test_those_of_classes_are_scikit_learns_dummys(task, metric):
    arrays = rare_arrays(task)
    found, majority = trained(arrays, epochs=1, metric=metric), dummy.DummyClassifier()
    fitted(majority, arrays)
    for split in SPLITS:
        x, y = (arrays[name][arrays[f"{split}_mask"]] for name in "xy")
        predicted, p = majority.predict(x), np.array(majority.predict_proba(x))
        marks = y if y.ndim == 2 else np.eye(y.max() + 1)[y][:, task == "binary" :]
        pairs = zip(y.T, p, strict=True) if y.ndim == 2 else [(y, p)]
        expected = {
            "accuracy": metrics.accuracy_score(y, predicted),
            "f1": metrics.f1_score(y, predicted, average="macro"),
            "loss": np.mean([metrics.log_loss(*pair) for pair in pairs]),
            "roc_auc": 0.5,
            "pr_auc": metrics.average_precision_score(marks, np.zeros(marks.shape)),
        }
        trivial = found.summary["trivial"][split]
        assert trivial.keys() == found.summary[split].keys()
        for key in ("accuracy", "loss", metric.replace("-", "_")):
            assert trivial[key] == pytest.approx(expected[key]), key


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_those_of_a_regression_are_the_training_means(offset):
    arrays = rare_arrays("regression")
    arrays["y"] += offset
    found, mean = trained(arrays, epochs=1).summary, fitted(dummy.DummyRegressor(), arrays)
    x, y = (arrays[name][arrays["test_mask"]] for name in "xy")
    expected = {
        "rmse": metrics.mean_squared_error(y, mean.predict(x)) ** 0.5,
        "mae": metrics.mean_absolute_error(y, mean.predict(x)),
        "r2": metrics.r2_score(y, mean.predict(x)),
    }
    assert {key: found["trivial"]["test"][key] for key in expected} == pytest.approx(expected, 1e-4)
    assert found["trivial"]["train"]["loss"] == pytest.approx(1)


@pytest.mark.parametrize("task", ["binary", "classes", "multi-label", "regression"])
def test_only_a_model_that_has_learned_nothing_is_warned_of(task, caplog):
    caplog.set_level("WARNING", "gnndask.training.scoring.verdict")
    arrays = rare_arrays(task, nodes=3000, noise=0.2)
    assert trained(arrays, epochs=40).summary["warning"] is None and not caplog.text
    noise = arrays | {"y": np.random.default_rng(0).permutation(arrays["y"])}
    warning = trained(noise, epochs=40).summary["warning"]
    assert " better than " in warning and "gnndask tune" in warning
    assert warning in caplog.text


def test_the_advice_follows_the_cause():
    arrays = rare_arrays()
    noise = arrays | {"y": np.random.default_rng(0).permutation(arrays["y"])}
    rare = trained(noise).summary["warning"]
    assert "have the class '1', so try --metric pr-auc --balance-classes --threshold f1." in rare
    arrays["y"][~arrays["train_mask"]] = 1 - arrays["y"][~arrays["train_mask"]]
    unlike = trained(arrays, metric="roc-auc", balance_classes=True, threshold=0.5, eval_every=12)
    assert "no better than chance" in unlike.summary["warning"]
    assert "It does fit the training nodes" in unlike.summary["warning"]
    assert "so try" not in unlike.summary["warning"]


def test_the_command_prints_them_under_the_scores(tmp_path):
    arrays = rare_arrays()
    del arrays["task"]
    np.savez(tmp_path / "graph.npz", **arrays | {"x": 0 * arrays["x"]})
    done = gnndask("train", tmp_path / "graph.npz", "--epochs", 9, "--out", tmp_path / "run")
    val, test = (1 - arrays["y"][arrays[f"{split}_mask"]].mean() for split in ("val", "test"))
    assert f"\nTrivial:      val accuracy {val:.1%}  test accuracy {test:.1%}\n" in done.stdout
    assert done.stderr.startswith("Warning: The model is no better than predicting '0' for every")
    assert done.stderr.count("Warning") == 1 and not done.returncode


def test_a_loop_of_ones_own_has_them_too():
    graph = gd.from_arrays(**rare_arrays())
    with gd.steps(MODEL, graph) as steps:
        found = steps.to_run().summary["trivial"]
    assert found == gd.train(MODEL, graph, epochs=1).summary["trivial"]
