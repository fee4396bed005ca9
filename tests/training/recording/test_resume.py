"""A run that is stopped and resumed has the bits of one that was not."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import Mock

import pytest

import gnndask as gd
from gnndask.runs import history
from gnndask.runs.folder import RunFolder
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.runner import LocalRunner
from gnndask.training.recording import recorder
from tests.cli.commands import PATIENCE, environment, gnndask, wait_for_epochs
from tests.cluster.outcomes import event_kinds, events
from tests.histories import read_metrics, without_times
from tests.samples import Written, random_arrays

MODEL = gd.GCN(hidden=[8], norm="batch")
GRAPH = gd.from_arrays(**random_arrays(0, nodes=200))


@pytest.fixture(autouse=True)
def rounds_of_one_epoch(monkeypatch):
    monkeypatch.setattr(LocalRunner, "round_seconds", 0)


@pytest.fixture
def ctrl_c_raises():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def train(out, model=MODEL, graph=GRAPH, **options):
    defaults = {"epochs": 12, "lr": 0.05, "resume": True, "device": "cpu"}
    return gd.train(model, graph, out=out, **defaults | options)


def stop_after(epoch, out, **options):
    def stop(record):
        if record["epoch"] == epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(out, on_epoch=stop, **options)


def result(out):
    run = gd.load_run(out)
    summary = run.summary | {"settings": None}
    return without_times(read_metrics(out)), summary, (out / "model.safetensors").read_bytes()


def files(out):
    return {at: (at.read_bytes(), at.stat().st_mtime_ns) for at in out.rglob("*") if at.is_file()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"patience": 3},
        {"eval_every": 0},
        {"members": 2, "patience": 3, "lr_schedule": "cosine", "group_lr": {"convs.0": 0.01}},
        {"eval_every": 5, "optimizer": "sgd", "momentum": 0.9},
    ],
    ids=str,
)
def test_a_run_that_is_stopped_after_every_epoch(options, tmp_path):
    whole = train(tmp_path / "whole", **options)
    for epoch in range(1, len(whole.history)):
        stop_after(epoch, tmp_path / "parts", **options)
    resumed = train(tmp_path / "parts", **options)
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert resumed.history == read_metrics(tmp_path / "parts")
    assert event_kinds(tmp_path / "parts")[:4] == ["started", "stopped", "resumed", "stopped"]


@pytest.mark.parametrize(
    "options",
    [{"members": 2}, {"eval_every": 0}, {"eval_every": 4}, {"eval_every": 4, "patience": 1}],
    ids=str,
)
def test_more_epochs_equal_asking_for_them_at_first(options, tmp_path, monkeypatch):
    monkeypatch.setattr(LocalRunner, "round_seconds", 10**6)
    for epochs in (0, 1, 4, 5, 6, 11):
        train(tmp_path / "growing", epochs=epochs, **options)
        train(tmp_path / str(epochs), epochs=epochs, **options)
        assert result(tmp_path / "growing") == result(tmp_path / str(epochs))


def test_a_kill_at_any_write_leaves_a_folder_that_resumes(tmp_path, monkeypatch):
    """A copy of the folder is what `kill -9` would leave at that moment."""
    out, copies, options = tmp_path / "run", [], {"epochs": 5, "eval_every": 2}

    def copy_first(function):
        def copy_and_call(*arguments):
            copies.append(shutil.copytree(out, tmp_path / str(len(copies))))
            return function(*arguments)

        return copy_and_call

    with monkeypatch.context() as patch:
        patch.setattr(recorder, "Monitors", quiet_monitors)
        patch.setattr(Path, "replace", copy_first(Path.replace))
        patch.setattr(os, "truncate", copy_first(os.truncate))
        train(out, epochs=3, eval_every=2, checkpoint_every=0)
        train(out, **options)
    assert len(copies) > 20
    monkeypatch.setattr(recorder, "Monitors", quiet_monitors)
    for copy in copies:
        for name in ("metrics.jsonl", "events.jsonl"):
            if (copy / "checkpoint.safetensors").exists():
                with (copy / name).open("a") as file:
                    file.write('{"epoch": ')
        train(copy, **options)
        assert result(copy) == result(out)
        if gd.load_run(copy).summary["settings"]["out"] == str(copy):
            assert event_kinds(copy)[-1] == "finished" and not list(copy.glob(".partial*"))


def quiet_monitors(*_):
    return nullcontext(Mock())


def test_a_live_run_can_be_read_and_cannot_be_joined(tmp_path):
    def look(record):
        live = gd.load_run(tmp_path)
        assert (live.summary["ending"], live.summary["epochs"]) == ("running", 0)
        assert len(live.history) == record["epoch"]
        assert len(live.predict(GRAPH)["id"]) == GRAPH.nodes
        with pytest.raises(gd.InputError, match="Another run is writing to"):
            train(tmp_path)

    assert train(tmp_path, epochs=2, on_epoch=look).summary["ending"] == "epochs"


def test_checkpoints_come_at_their_interval_and_the_monitors_hear_of_all(tmp_path, monkeypatch):
    stop_after(2, tmp_path)
    opened, monitors = [], Mock()
    monkeypatch.setattr(
        recorder, "Monitors", lambda *given: opened.extend(given) or nullcontext(monitors)
    )
    run = train(tmp_path, epochs=4, checkpoint_every=0)
    assert opened[:2] == [None, tmp_path]
    assert opened[3:5] == [run.history[:2], events(tmp_path)[:2]]
    saved, epochs, told = (
        [call.args[0] for call in method.call_args_list]
        for method in (monitors.saved, monitors.epochs, monitors.event)
    )
    assert [(each["epochs"], each["ending"]) for each in saved] == [
        *[(2, "running"), (3, "running"), (4, "epochs")]
    ]
    assert (epochs, told) == ([run.history[2:3], run.history[3:]], events(tmp_path)[2:])


def test_resuming_a_finished_run_does_nothing(tmp_path):
    command = "train", "demo", "--epochs=3", "--eval-every=2", f"--out={tmp_path}", "--resume"
    first = gnndask(*command)
    before = files(tmp_path)
    again = gnndask(*command, "--scheduler=pigeon://127.0.0.1:port", "--checkpoint-every=1")
    assert (again.returncode, again.stderr, files(tmp_path)) == (0, first.stderr, before)
    assert "Nothing is left to do" in again.stdout
    assert again.stdout.splitlines()[-2:] == first.stdout.splitlines()[-3:-1]  # the scores


def test_a_run_that_diverged_says_so_again(tmp_path):
    for _ in range(2):
        with pytest.raises(gd.TrainingError, match="turned NaN"):
            train(tmp_path, gd.GCN(), optimizer="sgd", lr=1e30)
    assert event_kinds(tmp_path) == ["started", "stopped"]


def test_what_differs_is_named_and_nothing_is_overwritten(tmp_path):
    stop_after(5, tmp_path)
    before = files(tmp_path)
    for changes, message in [
        ({"resume": False}, "never overwritten. Choose another --out, or add --resume"),
        ({"graph": gd.from_arrays(**random_arrays(1, nodes=200))}, "trained on other data"),
        ({"model": gd.GCN(hidden=[8, 4], norm="batch")}, "--hidden was 8, and is now 8,4"),
        ({"lr": 0.5, "patience": 9}, "--lr was 0.05, and is now 0.5; --patience was not set, and"),
        ({"group_lr": {"convs.0": 1}}, "--group-lr was not set, and is now convs.0=1"),
        ({"epochs": 4}, "it has done 5. Ask for more than that many"),
        ({"epochs": 5}, "it has done 5. Ask for more than that many"),
    ]:
        with pytest.raises(gd.InputError, match=message):
            train(tmp_path, **changes)
    assert files(tmp_path) == before
    assert len(train(tmp_path, partitions=3, threads=1).history[-1]["partitions"]) == 3


def test_another_model_of_ones_own_is_refused(tmp_path):
    train(tmp_path, Written(gd.nn.linear), epochs=0)
    with pytest.raises(gd.InputError, match="it has another model"):
        train(tmp_path, Written(lambda x, classes: gd.nn.linear(gd.nn.relu(x), classes)))


@pytest.mark.parametrize(
    ("name", "keep", "message"),
    [
        ("checkpoint.safetensors", None, "with no checkpoint to resume from"),
        ("checkpoint.safetensors", 500, "is not a whole gnndask checkpoint"),
        ("metrics.jsonl", 0, "metrics.jsonl has 0 of its 5 epochs"),
    ],
)
def test_a_damaged_run_is_not_resumed_or_started_over(name, keep, message, tmp_path):
    stop_after(5, tmp_path)
    if keep is None:
        (tmp_path / name).unlink()
    else:
        os.truncate(tmp_path / name, keep)
    before = files(tmp_path)
    with pytest.raises(gd.InputError, match=message):
        train(tmp_path)
    assert files(tmp_path) == before


def test_a_folder_of_other_things_is_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(gd.InputError, match="with no checkpoint to resume from"):
        train(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("swallowed", [False, True])
def test_ctrl_c_in_the_middle_of_a_round(swallowed, tmp_path, monkeypatch, ctrl_c_raises):
    train(tmp_path / "whole")
    out = tmp_path / "run"

    def interrupt(_):
        with suppress(*[KeyboardInterrupt] * swallowed):  # as a finaliser would
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        arm = lambda _: patch.setattr(LocalExchange, "check", interrupt)  # noqa: E731
        train(out, on_epoch=arm)
    assert RunFolder(out).read_checkpoint().state.epoch == len(read_metrics(out)) == 1 + swallowed
    train(out)
    assert result(out) == result(tmp_path / "whole")


def test_sigterm_saves_the_run_of_a_script_and_then_ends_it(tmp_path):
    script = (
        f"import gnndask as gd; gd.train(gd.GCN(), 'demo', epochs=10**9, out={str(tmp_path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=environment()) as process:
        try:
            wait_for_epochs(process, tmp_path)
            process.terminate()
            process.terminate()
            assert process.wait(PATIENCE) == -signal.SIGTERM
        finally:
            process.kill()
    run = gd.load_run(tmp_path)
    assert (run.summary["ending"], run.summary["epochs"]) == ("stopped", len(run.history))


def test_old_epochs_keep_their_partitions_on_disk_only(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_PARTITION_ENTRIES", 7)
    stop_after(9, tmp_path, partitions=2)
    run, written = train(tmp_path, partitions=2), read_metrics(tmp_path)
    assert run.history == [each | {"partitions": []} for each in written[:9]] + written[9:]
    assert all(len(record["partitions"]) == 2 for record in written)
