"""Classes, labels and amounts: losses against PyTorch, and scores against scikit-learn."""

import json

import numpy as np
import pytest

import gnndask as gd
from gnndask.runtime import logit_scores
from tests.cli.commands import gnndask
from tests.reference.pytorch import TorchSage, torch
from tests.samples import random_arrays

metrics = pytest.importorskip("sklearn.metrics")

CLASSES = random_arrays(2, nodes=150, classes=4)
_mixed = CLASSES["x"] @ np.random.default_rng(0).standard_normal((6, 3))
LABELS = CLASSES | {"y": (_mixed > [0, 1, 2]).astype(float)}
AMOUNTS = CLASSES | {"y": _mixed * [1, 1000, 0.01] + [0, 5000, -1]}
TRAIN, MODEL = CLASSES["train_mask"], gd.GraphSAGE([8], dropout=0)


def assert_follows_torch(arrays, loss, **options):
    graph = gd.from_arrays(**arrays)
    start = gd.train(MODEL, graph, epochs=0).weights
    peer = TorchSage(arrays, {name: start[name] for name in start if "targets" not in name})
    run = gd.train(MODEL, graph, epochs=6, eval_every=0, optimizer="sgd", lr=0.3, **options)
    losses, _ = peer.train(6, torch.optim.SGD(peer.weights.values(), 0.3), loss)
    peer.assert_followed_by(run, losses)
    return run, peer


def test_class_weights(device):
    loss = torch.nn.CrossEntropyLoss(torch.tensor([1, 5, 1, 0.0], dtype=torch.float64))
    assert_follows_torch(CLASSES, loss, class_weights={1: 5, "3": 0}, device=device)


def test_only_the_ratios_of_class_weights_matter():
    assert_follows_torch(CLASSES, None, class_weights=dict.fromkeys(range(4), 1e308))


def test_balanced_classes():
    from sklearn.utils.class_weight import compute_class_weight

    weights = compute_class_weight("balanced", classes=np.arange(4), y=CLASSES["y"][TRAIN])
    loss = torch.nn.CrossEntropyLoss(torch.tensor(weights))
    assert_follows_torch(CLASSES, loss, balance_classes=True)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, np.ones(3)),
        ({"class_weights": "2=4"}, np.array([1.0, 1, 4])),
        ({"balance_classes": True}, 1 / LABELS["y"][TRAIN].mean(0) - 1),
    ],
)
def test_multi_label_loss(options, weights, device):
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weights))
    assert_follows_torch(LABELS, loss, device=device, **options)


def test_regression_learns_standard_scores_and_predicts_in_the_users_units(device):
    mean, deviation = AMOUNTS["y"][TRAIN].mean(0), AMOUNTS["y"][TRAIN].std(0)

    def loss(outputs, truth):
        standard = (truth - torch.tensor(mean)) / torch.tensor(deviation)
        return torch.nn.functional.mse_loss(outputs, standard)

    run, peer = assert_follows_torch(AMOUNTS, loss, device=device)
    found = (run.predict(device=device).mean - mean) / deviation
    np.testing.assert_allclose(found, peer.forward(False).detach(), atol=1e-4)


def scored(arrays, **options):
    """Each split's summary, rows for each class, truth and predicted outputs."""
    run = gd.train(gd.GCN([8]), gd.from_arrays(**arrays), epochs=12, lr=0.1, **options)
    outputs = run.predict(device=options.get("device", "cpu")).mean
    for split in ("train", "val", "test"):
        rows = arrays[f"{split}_mask"]
        yield run.summary, split, arrays["y"][rows], outputs[rows]


def assert_per_class(rows, truth, predicted):
    expected = metrics.precision_recall_fscore_support(truth, predicted, zero_division=0)
    found = [[row[key] for row in rows] for key in ("precision", "recall", "f1", "total")]
    np.testing.assert_allclose(found, expected)
    assert [row["name"] for row in rows] == [str(number) for number in range(len(rows))]


@pytest.mark.parametrize(("members", "metric"), [(1, "f1"), (3, "roc-auc")])
def test_scores_of_classes(members, metric, device, monkeypatch):
    monkeypatch.setattr(logit_scores, "CONFUSION_ROWS", 64)
    options = {"members": members, "metric": metric, "device": device, "partitions": 3}
    for summary, split, truth, outputs in scored(CLASSES, **options):
        predicted, confusion = outputs.argmax(1), np.zeros((4, 4), int)
        expected = {
            "loss": metrics.log_loss(truth, outputs),
            "accuracy": metrics.accuracy_score(truth, predicted),
            "f1": metrics.f1_score(truth, predicted, average="macro"),
            "roc_auc": metrics.roc_auc_score(truth, outputs, multi_class="ovr"),
        }
        for name in ("loss", "accuracy", summary["metric"]):
            assert summary[split][name] == pytest.approx(expected[name], rel=1e-5), name
        assert_per_class(summary["per_class"][split], truth, predicted)
        for label, guess, count in summary["confusion"][split]:
            confusion[label, guess] = count
        np.testing.assert_array_equal(confusion, metrics.confusion_matrix(truth, predicted))


@pytest.mark.parametrize("members", [1, 3])
def test_scores_of_labels(members, device):
    options = {"members": members, "metric": "roc-auc", "device": device, "partitions": 3}
    for summary, split, truth, outputs in scored(LABELS, **options):
        predicted = outputs > 0.5
        expected = {
            "loss": metrics.log_loss(truth.ravel(), outputs.ravel()),
            "accuracy": metrics.accuracy_score(truth, predicted),
            "f1": metrics.f1_score(truth, predicted, average="macro"),
            "micro_f1": metrics.f1_score(truth, predicted, average="micro"),
            "roc_auc": metrics.roc_auc_score(truth, outputs),
        }
        assert {name: summary[split][name] for name in expected} == pytest.approx(expected, 1e-5)
        assert_per_class(summary["per_class"][split], truth, predicted)
        assert "confusion" not in summary


@pytest.mark.parametrize("members", [1, 3])
def test_scores_of_amounts(members, device):
    options = {"members": members, "device": device, "partitions": 3}
    for summary, split, truth, outputs in scored(AMOUNTS, **options):
        each = [(row, [k]) for k, row in enumerate(summary["per_class"][split])]
        for found, columns in [(summary[split], [0, 1, 2]), *each]:
            pair = truth[:, columns], outputs[:, columns]
            expected = {
                "rmse": metrics.mean_squared_error(*pair) ** 0.5,
                "mae": metrics.mean_absolute_error(*pair),
                "r2": metrics.r2_score(*pair),
            }
            assert {name: found[name] for name in expected} == pytest.approx(expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("arrays", "metric", "key", "best"),
    [
        (CLASSES, "loss", "loss", min),
        (LABELS, None, "f1", max),
        (AMOUNTS, None, "rmse", min),
        (AMOUNTS, "mae", "mae", min),
    ],
)
def test_the_best_epoch_has_the_best_score(arrays, metric, key, best):
    run = gd.train(gd.GCN([8]), gd.from_arrays(**arrays), epochs=25, lr=0.3, metric=metric)
    line = best(run.history, key=lambda line: line["val"][key])
    assert (run.summary["best_epoch"], run.summary["val"]) == (line["epoch"], line["val"])


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize(("arrays", "key"), [(LABELS, "f1"), (AMOUNTS, "rmse")])
def test_the_commands_take_every_task(arrays, key, members, tmp_path):
    np.savez(tmp_path / "graph.npz", **arrays)
    run = tmp_path / "run"
    for command in [
        ("train", tmp_path / "graph.npz", "--epochs=3", f"--members={members}", "--out", run),
        ("predict", run, "--out", tmp_path / "predictions.csv"),
    ]:
        assert (result := gnndask(*command)).returncode == 0, result
        assert key in result.stdout.lower() or command[0] == "predict"
    assert json.loads((run / "summary.json").read_text())["metric"] == key


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (CLASSES, {"metric": "rmse"}, "task is classes, so --metric is one of accuracy"),
        (AMOUNTS, {"metric": "f1"}, "task is regression, so --metric is one of rmse"),
        (AMOUNTS, {"balance_classes": True}, "no classes to weigh"),
        (AMOUNTS | {"y": AMOUNTS["y"] * 1e-25}, {}, "'0' has a standard deviation of .*e-25"),
        (CLASSES, {"class_weights": "4=2"}, "no such class. There are 0, 1, 2, 3"),
        (CLASSES, {"class_weights": "0=0,1=0,2=0,3=0"}, "a weight of zero"),
    ],
)
def test_a_setting_that_does_not_suit_the_task_is_named(arrays, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.train(MODEL, gd.from_arrays(**arrays), **options)
