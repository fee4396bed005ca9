"""Settings that are each right alone, and have to be right together."""

import shutil
import sys

import numpy as np
import pytest

import gnndask as gd
from gnndask.cli.train import run_training
from gnndask.graph.partition import partition
from gnndask.graph.shard import Shard
from gnndask.graph.store import write_store
from tests.samples import random_arrays

ARRAYS = random_arrays(0, nodes=300, classes=5)


def with_target(scale, shift=0.0):
    return gd.from_arrays(
        **ARRAYS | {"y": scale * ARRAYS["x"][:, 0].astype(float) + shift}, task="regression"
    )


def test_a_model_with_outputs_of_its_own_is_not_scored_on_the_graphs_labels(monkeypatch):
    from gnndask.backends.cpu.backend import CpuBackend

    with gd.steps(gd.GCN([8]), gd.from_arrays(**ARRAYS), outputs=2, precision="bfloat16") as steps:
        run = steps.to_run()
    monkeypatch.setattr(CpuBackend, "softmax_cross_entropy", lambda *_: pytest.fail("it scored"))
    assert run.predict().mean.shape == (300, 2)


@pytest.mark.parametrize(
    ("scale", "shift", "kept"), [(0.1, 0, False), (100, 0, False), (110, 5020, True)]
)
def test_saved_units_are_kept_only_for_targets_of_about_that_size(scale, shift, kept, tmp_path):
    first = gd.train(gd.GraphSAGE([8]), with_target(100, 5000), epochs=1, out=tmp_path / "first")
    graph = with_target(scale, shift)
    second = gd.train(gd.GraphSAGE([8]), graph, epochs=0, init_from=first.path)
    expected = first if kept else gd.train(gd.GraphSAGE([8]), graph, epochs=0)
    for name in ("targets.mean", "targets.scale"):
        assert second.weights[name] == expected.weights[name]


@pytest.mark.parametrize("scale", [1e-21, 1e22])
def test_targets_whose_squares_are_beyond_float32_are_refused(scale):
    with pytest.raises(gd.InputError, match=r"standard deviation of .* Give it in units"):
        gd.train(gd.GCN(), with_target(scale))


def test_a_run_is_resumed_without_the_run_that_it_started_from(tmp_path):
    graph, model = gd.from_arrays(**ARRAYS), gd.GCN([8])
    first = gd.train(model, graph, epochs=2, out=tmp_path / "first").path
    expected = gd.train(model, graph, epochs=6, init_from=first)
    options = {"init_from": first, "out": tmp_path / "second", "resume": True}
    gd.train(model, graph, epochs=3, **options)
    shutil.rmtree(first)
    assert (
        gd.train(model, graph, epochs=6, **options).history[-1]["val"]
        == expected.history[-1]["val"]
    )


def test_a_resumed_run_with_no_validation_nodes_drops_the_scores_of_its_old_end(tmp_path):
    graph = gd.from_arrays(**ARRAYS | {"val_mask": np.zeros(300, bool)})
    options = {"out": tmp_path / "run", "resume": True}
    assert "test" in gd.train(gd.GCN([8]), graph, epochs=3, **options).summary
    with pytest.raises(ZeroDivisionError):
        gd.train(
            gd.GCN([8]),
            graph,
            epochs=10**6,
            on_epoch=lambda line: 1 / (line["epoch"] - 9),
            **options,
        )
    summary = gd.load_run(options["out"]).summary
    assert summary["best_epoch"] > 3 and not {"test", "confusion"} & summary.keys()


def test_resuming_a_finished_run_writes_a_report_that_is_missing(tmp_path):
    graph, options = (
        gd.from_arrays(**ARRAYS),
        {"epochs": 2, "out": tmp_path / "run", "resume": True},
    )
    report = gd.train(gd.GCN([8]), graph, **options).path / "report.html"
    report.unlink()
    gd.train(gd.GCN([8]), graph, **options)
    assert "<html" in report.read_text()


@pytest.mark.parametrize(("dropout", "warns"), [(0, True), (0.5, False)])
def test_members_that_cannot_differ_are_warned_of(dropout, warns, tmp_path, caplog):
    graph, model = gd.from_arrays(**ARRAYS), gd.GCN([8], dropout)
    first = gd.train(model, graph, epochs=1, out=tmp_path / "first").path
    gd.train(model, graph, epochs=1, members=3, init_from=first)
    assert ("their uncertainty will be zero" in caplog.text) == warns


def test_normalising_a_stores_features_makes_no_copy_before_a_plan_asks_for_one(tmp_path):
    graph = write_store(gd.from_arrays(**ARRAYS), tmp_path / "store")
    shard = Shard.cut(graph, partition(graph, 1), 0, 0)
    assert shard.normalized().features is shard.features
    by_hand = ARRAYS | {"x": ARRAYS["x"] / np.abs(ARRAYS["x"]).sum(axis=1, keepdims=True)}
    found = gd.train(gd.GCN([8]), graph, epochs=3, normalize_features=True).history[-1]
    expected = gd.train(gd.GCN([8]), gd.from_arrays(**by_hand), epochs=3).history[-1]
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-6)


def test_weights_that_were_not_loaded_are_not_frozen(tmp_path):
    graph = with_target(1)
    first = gd.train(gd.GraphSAGE([8]), graph, epochs=1, out=tmp_path / "first").path
    with pytest.raises(gd.InputError, match=r"No weights of .* It is --model sage"):
        gd.train(gd.GCN([8]), graph, init_from=first)
    with pytest.raises(gd.InputError, match=r"would keep convs\.0\..* at random values"):
        gd.train(gd.GraphSAGE([9]), graph, init_from=first, freeze="convs.0")


def test_weights_for_features_of_another_scale_are_warned_of(tmp_path, caplog):
    graph = gd.from_arrays(**ARRAYS)
    first = gd.train(gd.GCN([8]), graph, epochs=0, out=tmp_path / "first").path
    gd.train(gd.GCN([8]), graph, epochs=0, init_from=first)
    assert "not scaled as they were" not in caplog.text
    gd.train(gd.GCN([8]), graph, epochs=0, init_from=first, normalize_features=True)
    assert "not scaled as they were" in caplog.text


@pytest.mark.parametrize("members", [1, 2])
def test_a_model_of_ones_own_trains_and_resumes_by_the_command(members, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(
        "from gnndask import nn\n"
        "class Mine(nn.Model):\n"
        "    def forward(self, x, classes):\n"
        "        x = nn.tanh(nn.linear(x, 8))\n"
        "        return nn.linear(nn.concatenate(x, nn.aggregate(x, 'mean')), classes)\n"
    )
    options = {"out": tmp_path / "run", "resume": True, "members": members}
    for epochs in ({"epochs": 30}, {}):
        run_training("demo", {"module": f"{tmp_path / 'mine.py'}:Mine", **options, **epochs})
    run = gd.load_run(options["out"])
    assert len(run.history) == 30 and run.summary["test"]["accuracy"] > 0.5
    assert len(run.predict()["prediction"]) == run.summary["graph"]["nodes"]
    with pytest.raises(gd.InputError, match="needs --module or Python"):
        run_training("demo", options)
