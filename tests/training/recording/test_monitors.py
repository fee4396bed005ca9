import logging
import shutil
import sys
import threading

import pytest

import gnndask as gd
from gnndask.runs.report import units
from gnndask.training.recording import monitors
from gnndask.training.recording.background import Background, Pace
from gnndask.training.recording.monitors import Monitors
from tests.cli.commands import PATIENCE, gnndask, wait_until
from tests.cli.test_report import charts
from tests.made_up_runs import event, record, summary
from tests.samples import random_arrays


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**random_arrays(0))


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


def test_a_run_leaves_the_report_that_the_command_would_write(graph, tmp_path):
    out = tmp_path / "run"
    gd.train(gd.GCN(), graph, epochs=3, out=out)
    (out / ".partial-0000-report.html").touch()
    run = gd.train(gd.GCN(), graph, epochs=7, out=out, resume=True)
    written = charts(out / "report.html")
    losses = [each["loss"] for each in run.history]
    assert written["Loss"]["lines"][0]["y"] == pytest.approx(losses, rel=1e-5)
    assert written["Loss"]["best"] == run.summary["best_epoch"]
    assert ">finished<" in (out / "report.html").read_text("utf-8")
    assert not list(out.glob(".partial*"))
    assert not gnndask("report", out).returncode
    assert charts(out / "report.html") == written


@pytest.mark.parametrize(
    ("task", "options", "shown"),
    [
        ("classes", {"members": 2}, ["Ensemble", "member 1, epoch", "By class", "Confusion"]),
        ("classes", {"metric": "roc-auc"}, ["Best val ROC-AUC"]),
        ("classes", {"eval_every": 0}, ["Training loss"]),
        ("multi-label", {}, ["Best val F1", "By label"]),
        ("regression", {}, ["Best val RMSE", "By target"]),
    ],
)
def test_each_kind_of_run_is_reported(task, options, shown, tmp_path, caplog):
    arrays = random_arrays(0, classes=2)
    y = {"classes": arrays["y"], "multi-label": arrays["x"] > 0, "regression": arrays["x"]}[task]
    graph = gd.from_arrays(**arrays | {"y": y}, task=task)
    summary = gd.train(gd.GCN(), graph, epochs=4, out=tmp_path, **options).summary
    html = (tmp_path / "report.html").read_text("utf-8")
    if "val" in summary:
        shown = [*shown, units.score(summary["val"][summary["metric"]], summary["metric"])]
    assert [text for text in shown if text not in html] == warnings(caplog) == []


def test_the_report_follows_the_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(monitors, "REPORT_PACE", Pace(0, PATIENCE))
    history, path = [record(1), record(2)], tmp_path / "report.html"
    with Monitors(None, tmp_path, summary(), [], []) as watching:
        wait_until(path.exists)
        watching.epochs(history)
        watching.saved(summary(history))
        assert wait_until(lambda: charts(path))["Loss"]["lines"][0]["x"] == [1, 2]
        assert ">unfinished<" in path.read_text("utf-8")
    assert ">failed<" in path.read_text("utf-8")  # its last summary never came


def test_a_report_that_cannot_be_written_is_one_warning(graph, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(monitors, "REPORT_PACE", Pace(0, PATIENCE))
    out = tmp_path / "run"
    gd.train(gd.GCN(), graph, epochs=0, out=out)
    (out / "report.html").unlink()
    (out / "report.html").mkdir()
    run = gd.train(gd.GCN(), graph, epochs=20, out=out, resume=True, checkpoint_every=0)
    (warning,) = warnings(caplog)
    assert len(run.history) == 20 and "report.html may be out of date" in warning


def test_figures_of_an_unknown_shape_are_one_warning(tmp_path, caplog):
    with Monitors(None, tmp_path, summary(), [{}], [{}]) as watching:
        watching.epochs([{"epoch": 2}])
        watching.epochs([record(3)])
        watching.event(event(3, "unheard-of"))
    assert len(warnings(caplog)) == 1
    assert charts(tmp_path / "report.html")["Loss"]["lines"][0]["x"] == [3]


def test_work_that_hangs_holds_up_neither_the_run_nor_its_end(caplog):
    freed, begun = threading.Event(), []
    work = Background("It", lambda: (begun.append(1), freed.wait(PATIENCE)), Pace(0, 0.05))
    wait_until(lambda: begun)
    for _ in range(100):
        work.ask()
    work.close()
    work.join()
    assert warnings(caplog) == [
        "It may be out of date: no answer in 0.05 s. Training is not affected."
    ]
    freed.set()
    wait_until(lambda: len(begun) == 2)  # once for all the requests


def test_tensorboard_reads_each_epoch_once_after_a_resume(graph, tmp_path):
    pytest.importorskip("tensorboardX")
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    out, options = tmp_path / "run", {"tensorboard": True, "eval_every": 2}
    gd.train(gd.GCN(), graph, epochs=4, out=out, **options)
    # As a kill leaves it: the events are ahead of the checkpoint.
    shutil.copy(out / "checkpoint.safetensors", tmp_path / "earlier")
    gd.train(gd.GCN(), graph, epochs=6, out=out, resume=True, **options)
    shutil.copy(tmp_path / "earlier", out / "checkpoint.safetensors")
    run = gd.train(gd.GCN(), graph, epochs=8, out=out, resume=True, **options)

    events = reading.EventAccumulator(str(out / "tensorboard"), purge_orphaned_data=False).Reload()
    losses, scores = events.Scalars("loss/training_pass"), events.Scalars("accuracy/val")
    assert [each.step for each in losses] == [*range(1, 9)]
    assert [each.value for each in losses] == pytest.approx([each["loss"] for each in run.history])
    expected = {each["epoch"]: each["val"]["accuracy"] for each in run.history[1::2]}
    assert {each.step: each.value for each in scores} == pytest.approx(expected)


def test_a_missing_extra_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    done = gnndask("train", "demo", "--tensorboard", "--out", tmp_path / "run")
    assert done.returncode == 2 and ".[tensorboard]" in done.stderr
    assert "epoch 1" not in done.stdout
