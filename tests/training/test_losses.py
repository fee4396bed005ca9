"""The losses beyond the defaults against PyTorch, and PR-AUC against scikit-learn."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.nn.network import TARGET_MEAN, TARGET_SCALE
from gnndask.training.jobs import make_job
from gnndask.training.settings import Settings
from tests.cli.commands import gnndask
from tests.harness import Runner, with_request
from tests.reference.pytorch import TorchSage, torch
from tests.samples import random_arrays
from tests.training.test_tasks import AMOUNTS, CLASSES, LABELS, MODEL, TRAIN, scored

metrics = pytest.importorskip("sklearn.metrics")
F = torch.nn.functional
WEIGHTS = torch.tensor([1, 5, 1, 0.5], dtype=torch.float64)


def focal(gamma, weights):
    def loss(logits, truth):
        each = F.cross_entropy(logits, truth, reduction="none")
        return (weights[truth] * (1 - (-each).exp()) ** gamma * each).sum() / weights[truth].sum()

    return loss


def binary_focal(logits, truth):
    each = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    return ((1 - (-each).exp()) ** 2 * each).mean()


def binary_smoothed(logits, truth):
    return F.binary_cross_entropy_with_logits(logits, 0.8 * truth + 0.1, pos_weight=WEIGHTS[:3])


def huber(outputs, truth):
    mean, deviation = (torch.tensor(f(AMOUNTS["y"][TRAIN], axis=0)) for f in (np.mean, np.std))
    return F.huber_loss(outputs, (truth - mean) / deviation, delta=0.7)


CASES = {
    "smoothed": (
        CLASSES,
        torch.nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.2),
        {"label_smoothing": 0.2, "class_weights": "1=5,3=0.5"},
    ),
    "focal": (CLASSES, focal(2, WEIGHTS), {"loss": "focal", "class_weights": "1=5,3=0.5"}),
    "gentle focal": (CLASSES, focal(0.5, WEIGHTS**0), {"loss": "focal", "focal_gamma": 0.5}),
    "labels, focal": (LABELS, binary_focal, {"loss": "focal"}),
    "labels, smoothed": (LABELS, binary_smoothed, {"label_smoothing": 0.2, "class_weights": "1=5"}),
    "huber": (AMOUNTS, huber, {"loss": "huber", "huber_delta": 0.7}),
}


@pytest.mark.parametrize("case", CASES)
def test_three_workers_follow_pytorch(case, device):
    arrays, loss, options = CASES[case]
    graph = gd.from_arrays(**arrays)
    job, _ = make_job(MODEL, graph, Settings(epochs=5, optimizer="sgd", lr=0.3, **options))
    runner = Runner(with_request(job, device=device), graph, 4, 3, np.float32, batch_rows=64)
    start = runner.layout.named(runner.layout.initial(0))
    peer = TorchSage(arrays, {n: start[n] for n in start.keys() - {TARGET_MEAN, TARGET_SCALE}})
    state, records = runner.train()
    losses, _ = peer.train(5, torch.optim.SGD(peer.weights.values(), 0.3), loss)
    np.testing.assert_allclose([record["loss"] for record in records], losses, 2e-5)
    np.testing.assert_allclose([r["train"]["loss"] for r in records[:-1]], losses[1:], 2e-5)
    for name, expected in peer.weights.items():
        np.testing.assert_allclose(
            runner.layout.view(state.weights, name), expected.detach(), 1e-4, 1e-5
        )


@pytest.mark.parametrize("arrays", [CLASSES, LABELS], ids=["classes", "labels"])
def test_a_focal_loss_stays_finite_where_the_model_is_sure(arrays, device):
    graph = gd.from_arrays(**arrays | {"x": 1e4 * arrays["x"]})
    run = gd.train(MODEL, graph, epochs=2, loss="focal", focal_gamma=0.5, device=device)
    assert all(np.isfinite(array).all() for array in run.weights.values())


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (CLASSES, {"loss": "huber"}, "--loss is one of cross-entropy, focal, not huber"),
        (AMOUNTS, {"loss": "focal"}, "--loss is one of mse, huber, not focal"),
        (AMOUNTS, {"label_smoothing": 0.1}, "--label-smoothing is for --loss cross-entropy"),
        (CLASSES, {"focal_gamma": 1}, "--focal-gamma is for --loss focal"),
        (AMOUNTS, {"metric": "pr-auc"}, "--metric is one of rmse, mae, loss, not pr-auc"),
    ],
)
def test_what_does_not_suit_is_refused(arrays, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.train(MODEL, gd.from_arrays(**arrays), **options)


@pytest.mark.parametrize(
    "arrays", [CLASSES, LABELS, random_arrays(1, 150, classes=2)], ids=range(3)
)
def test_pr_auc_is_average_precision_on_any_workers(arrays, device):
    for summary, split, truth, outputs in scored(arrays, metric="pr-auc", device=device):
        ranking = outputs[:, 1] if outputs.shape[1] == 2 else outputs
        expected = metrics.average_precision_score(truth, ranking)
        assert summary[split]["pr_auc"] == pytest.approx(expected, abs=1e-6)
    graph = gd.from_arrays(**arrays)
    job, _ = make_job(MODEL, graph, Settings(epochs=1, metric="pr-auc"))
    alone, shared = (
        Runner(with_request(job, device=device), graph, n, n).train()[1][0] for n in (1, 3)
    )
    assert shared["val"]["pr_auc"] == pytest.approx(alone["val"]["pr_auc"], abs=1e-6)


@pytest.mark.parametrize(("names", "positive"), [(["fraud", "ok"], 0), (["no", "yes"], 1)])
def test_of_two_named_classes_pr_auc_is_of_yes_or_of_the_rarer(names, positive, device):
    common = CLASSES["y"] > 0
    arrays = CLASSES | {"y": np.array(names)[common.astype(int)]}
    for summary, split, truth, outputs in scored(arrays, metric="pr-auc", device=device):
        expected = metrics.average_precision_score(truth == names[positive], outputs[:, positive])
        assert summary[split]["pr_auc"] == pytest.approx(expected, abs=1e-6)


def test_the_command_shows_and_resumes_them(tmp_path):
    command = (
        "train",
        "demo",
        "--loss=focal",
        "--metric=pr-auc",
        "--device=cpu",
        "--out",
        tmp_path / "r",
    )
    assert "val accuracy" in (shown := gnndask(*command, "--epochs=2").stdout) and "pr_auc" in shown
    assert "PR-AUC" in (tmp_path / "r" / "report.html").read_text()
    refused = gnndask(*command, "--epochs=3", "--resume", "--focal-gamma=1")
    assert "--focal-gamma was 2.0, and is now 1.0" in refused.stderr
