"""However a run ends, its terminal, summary, page and model agree."""

import logging
import re
import signal

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.store import write_store
from gnndask.runtime import single_pass
from tests.cli.commands import PATIENCE, gnndask, started, wait_for_epochs
from tests.samples import random_arrays

ARRAYS = random_arrays(3, nodes=400)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("endings") / "store"
    write_store(gd.from_arrays(**ARRAYS), path)
    return path


def page(out):
    """The state, and each score tile's label, value and detail."""
    html = (out / "report.html").read_text("utf-8")
    tile = r'id="tile-(val|test)" class="card"><span>(.*?)</span><b>(.*?)</b><small>(.*?)<'
    tiles = {split: rest for split, *rest in re.findall(tile, html)}
    return re.search(r'class="badge \w+">(.*?)<', html)[1], tiles


def accuracy_of_the_model(out, split):
    right = gd.load_run(out).predict().probabilities.argmax(axis=1) == ARRAYS["y"]
    return np.mean(right[ARRAYS[f"{split}_mask"]])


def assert_agreement(out, terminal):
    for split in ("val", "test"):
        accuracy = accuracy_of_the_model(out, split)
        assert gd.load_run(out).summary[split]["accuracy"] == accuracy
        assert page(out)[1][split][1] == f"{100 * accuracy:.2f} %"
        assert f"{split} accuracy {100 * accuracy:.2f} %" in terminal


def stop_with(error, epoch=30):
    def on_epoch(record):
        if record["epoch"] == epoch:
            raise error

    return on_epoch


@pytest.mark.parametrize("flags", [[], ["--workers=2"]])
def test_an_ensemble_that_is_interrupted_is_scored_as_it_is_saved(flags, store, tmp_path):
    options = ["--members=3", "--hidden=8", "--lr=0.05", "--epochs=100000000", *flags]
    with started("train", store, *options, "--out", tmp_path) as process:
        wait_for_epochs(process, tmp_path, 40)
        process.send_signal(signal.SIGINT)
        terminal, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors, page(tmp_path)[0]) == (130, "", "interrupted")
    assert_agreement(tmp_path, terminal)
    summary = gd.load_run(tmp_path).summary
    epochs = ", ".join(str(member["best_epoch"]) for member in summary["members"])
    assert f"after epochs {epochs} " in terminal and summary["error"] is None


@pytest.mark.parametrize("members", [1, 2])
def test_an_error_is_told_from_an_interruption(members, store, tmp_path, caplog):
    caplog.set_level(logging.INFO, "gnndask")
    options = {"members": members, "epochs": 10**6, "out": tmp_path}
    with pytest.raises(KeyError):
        gd.train(gd.GCN([8]), store, on_epoch=stop_with(KeyError("<b>")), **options)
    summary = gd.load_run(tmp_path).summary
    assert (summary["ending"], summary["error"]) == ("stopped", "KeyError: '<b>'")
    assert page(tmp_path)[0] == "failed"
    assert "KeyError: &#39;&lt;b&gt;&#39;" in (tmp_path / "report.html").read_text("utf-8")
    assert_agreement(tmp_path, caplog.text)
    options["epochs"] = summary["epochs"] + 1
    resumed = gd.train(gd.GCN([8]), store, resume=True, **options)
    whole = gd.train(gd.GCN([8]), store, **options | {"out": None})
    assert (resumed.summary["error"], resumed.summary["test"]) == (None, whole.summary["test"])


def test_an_ensemble_that_diverges_is_scored_too(store, tmp_path):
    with pytest.raises(gd.TrainingError, match="turned NaN") as caught:
        gd.train(gd.GCN([8]), store, members=2, optimizer="sgd", lr=1e5, out=tmp_path)
    assert page(tmp_path)[0] == "diverged"
    assert_agreement(tmp_path, str(caught.value))


def test_an_ensemble_that_cannot_be_scored_shows_only_its_members(store, tmp_path, monkeypatch):
    options = {"members": 2, "out": tmp_path, "resume": True}
    gd.train(gd.GCN([8]), store, epochs=2, **options)  # whose scores must not be taken over
    monkeypatch.setattr(single_pass, "_using", None)
    with pytest.raises(KeyboardInterrupt):
        gd.train(gd.GCN([8]), store, epochs=10**6, on_epoch=stop_with(KeyboardInterrupt), **options)
    summary = gd.load_run(tmp_path).summary
    mean = np.mean([member["test"]["accuracy"] for member in summary["members"]])
    assert "test" not in summary
    assert page(tmp_path)[1]["test"][:2] == ["Members&#39; test accuracy", f"{100 * mean:.2f} %"]


def test_a_killed_run_is_reported_as_killed_with_the_weights_that_it_saved(store, tmp_path):
    gd.train(gd.GCN(), store, epochs=1, out=tmp_path)
    options = ["--epochs=100000000", "--checkpoint-every=100000", "--resume"]
    with started("train", store, *options, "--out", tmp_path) as process:
        wait_for_epochs(process, tmp_path, 40)
        process.send_signal(signal.SIGSTOP)
        assert not gnndask("report", tmp_path).returncode
        state, tiles = page(tmp_path)
        assert state == "unfinished" and tiles["val"][2].endswith("unsaved")
    assert not gnndask("report", tmp_path).returncode
    state, tiles = page(tmp_path)
    accuracy = accuracy_of_the_model(tmp_path, "test")
    assert (state, *tiles["test"][1:]) == ("killed", f"{100 * accuracy:.2f} %", "at epoch 1")
