"""`gnndask tune`, and the spaces that people write for it."""

import json
from pathlib import Path

import numpy as np
import pytest

import gnndask as gd
from gnndask.tuning.request import read_request
from tests.cli.commands import ROOT, gnndask
from tests.manual import code_blocks
from tests.tuning.searches import learnable_arrays, trials_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("graph.npz", **learnable_arrays())


def tune(space, *flags):
    Path("space.toml").write_bytes(space.encode())
    return gnndask("tune", "graph.npz", "--space=space.toml", *flags)


def test_the_manuals_space_is_searched_within_its_limits():
    done = tune(*code_blocks("docs/tuning.md", "toml"), "--trials=12", "--epochs=8")
    assert done.returncode == 0, done.stderr
    assert "trial 12/12  val accuracy" in done.stdout and "Wrote runs/graph" in done.stdout
    assert "test" not in done.stdout.partition("is the best")[0]
    for trial in trials_of(gd.load_run("runs/graph")):
        settings = trial["settings"]
        assert trial["state"] != "failed" and "epochs" not in settings
        assert 0.001 <= settings["lr"] <= 0.03 and 2 <= len(settings["hidden"]) <= 6
        assert ("heads" in settings) == (settings["model"] == "gat")


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[Model]\r\nModel = ["GCN", "sage", "gcn"]\r\n[training.LR]\r\nLow=1e-3\r\nHIGH = 1',
        'lr.low = 0.001\nlr.high = 1.0\nlr.log = false\nmodel = [\n  "gcn",\n  "sage",\n]  # two',
    ],
)
def test_a_space_may_take_any_form_of_toml(text):
    Path("space.toml").write_bytes(text.encode())
    clean = {"model": ["gcn", "sage"], "lr": {"low": 0.001, "high": 1}}
    found, expected = (read_request({"space": each}) for each in ("space.toml", clean))
    assert found.dimensions == expected.dimensions


@pytest.mark.parametrize(
    ("space", "flags", "message"),
    [
        ("", "", "space.toml names no setting."),
        ("model = [gcn]", "", "Text needs quotes"),
        ("learning-rate = [0.1]", "", "no setting 'learning_rate' in space.toml. Did you mean lr?"),
        ("rate = { low = 1, high = 2 }", "", "no setting 'rate' in space.toml"),
        ("lr = [0.1]\n[a]\nLR = [0.2]", "", "space.toml sets lr twice."),
        ("lr = []", "", "In space.toml, lr has no choices."),
        ('lr = ["fast"]', "", "In space.toml, lr is a number, not 'fast'."),
        ('model = ["gcn", "mlp"]', "", "In space.toml, model is one of gcn, sage"),
        ("dropout = { low = 0, high = 1 }", "", "In space.toml, dropout is below 1, not 1."),
        ("layers = { low = 1, high = 2.5 }", "", "layers is a whole number, not 2.5."),
        ("lr = { low = 1, high = 0.1 }", "", "lr has a low of 1.0, which is not below its high"),
        ("lr = { low = 0, high = 1, log = true }", "", "needs a low above 0."),
        ("lr = { min = 0, max = 1 }", "", "lr is a value, a list, or a range such as { low ="),
        ("lr = { low = 0, high = 1, step = 0.5 }", "", "lr is a value, a list, or a range"),
        ("norm = { low = 0, high = 1 }", "", "norm is no number, so it takes a list"),
        ("class-weights.1 = { low = 1, high = 9 }", "", "class-weights takes no range."),
        ("hidden = [32, 64]", "", "Write [[32, 64]] for one, or width = [32, 64] for several."),
        ("hidden = [[8]]\nlayers = 2", "", "has hidden, which leaves no room for layers"),
        ("heads = [1, 2]", "", "--heads is for --model gat or hgn, which no trial has."),
        ("momentum = [0.5, 0.9]", "", "--momentum is for --optimizer sgd, which no trial has."),
        ("workers = [1, 2]", "", "space.toml cannot set workers. Give it to tune, as --workers."),
        ('metric = ["f1"]', "", "space.toml cannot set metric."),
        ("trials = 5", "", "space.toml cannot set trials."),
        ('module = "a.py:B"', "", "no setting 'module'"),
        ("epochs = [0, 5]", "", "--epochs 0 trains nothing"),
        ("balance-classes = [true, false]", "--metric=loss", "--metric loss cannot compare"),
        ("class-weights = [{ fraud = 2 }]", "", "--class-weights names 'fraud', and there is no"),
        ("lr = 0.1", "--eval-every=0", "--eval-every 0 gives no scores"),
        ("lr = 0.1", "--trials=0", "--trials is at least 1, not 0."),
        ("lr = 0.1", "--time-limit=20", "--time-limit is a time with its unit"),
        ("lr = 0.1", "--model=gcn --heads=2", "--heads is for --model gat or hgn."),
        ("lr = 0.1", "--metric=rmse", "so --metric is one of"),
        ("lr = 0.1", "--split=1", "There is no --split 1"),
        ("lr = 0.1", "--label=y", "Run gnndask prepare with it"),
        ("lr = 0.1", "--space=none.toml", "Cannot read the space none.toml: No such file"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(space, flags, message):
    done = tune(space, "--out=run", *flags.split())
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
    assert not Path("run").exists()


def test_a_graph_without_validation_nodes_is_refused():
    np.savez("graph.npz", **learnable_arrays() | {"val_mask": np.zeros(300, bool)})
    done = gnndask("tune", "graph.npz")
    assert done.returncode == 2 and "the graph has no such nodes" in done.stderr
    assert not Path("runs").exists()


def test_a_dry_run_of_submit_checks_the_search():
    profile = ROOT / "launch/local.toml"
    assert (
        "as gnndask tune does"
        in gnndask("submit", profile, "demo", "--trials=3", "--dry-run").stdout
    )
    done = gnndask("submit", profile, "demo", "--space=none.toml", "--dry-run")
    assert done.returncode == 2 and "Cannot read the space" in done.stderr


def test_a_damaged_or_newer_search_is_refused():
    assert tune("lr = [0.1, 0.2]", "--epochs=2", "--out=run").returncode == 0
    saved = json.loads(Path("run/search.json").read_text())
    for name, text, message in (
        ("trials.jsonl", '{"number": "one"}\n', "The run run is damaged"),
        ("search.json", json.dumps(saved | {"version": 2}), "is a search of version 2"),
    ):
        Path("run", name).write_text(text)
        done = tune("lr = [0.1, 0.2]", "--epochs=2", "--out=run", "--resume")
        assert done.returncode == 2 and message in done.stderr
