import itertools
import json
import resource
import signal
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from safetensors.numpy import load_file

import gnndask as gd
from gnndask.nn.network import Network
from gnndask.runs import folder
from tests.cli.commands import gnndask
from tests.histories import read_metrics, without_times
from tests.reference import dense
from tests.samples import random_arrays

SPLITS = ("train", "val", "test")
ARRAYS = random_arrays(0, nodes=200)
MODEL = gd.GCN(hidden=[8], norm="batch")


def train(out, **options):
    return gd.train(MODEL, gd.from_arrays(**ARRAYS), out=out, **options)


def test_metrics_have_a_line_per_epoch_whose_partitions_add_up(tmp_path):
    run = train(tmp_path, epochs=7, eval_every=3, partitions=3)
    records = read_metrics(tmp_path)
    assert records == run.history
    assert [record["epoch"] for record in records] == list(range(1, 8))
    for record in records:
        splits = SPLITS if record["epoch"] in (3, 6, 7) else ()
        partitions = record["partitions"]
        assert record.keys() == {
            *["epoch", "loss", "lr", "train_seconds", "eval_seconds", "partitions"],
            *splits,
        }
        assert record["train_seconds"] > 0 and (record["eval_seconds"] > 0) == bool(splits)
        assert [part["partition"] for part in partitions] == [0, 1, 2]
        keys = "partition worker loss_sum compute_seconds wait_seconds halo_bytes memory_bytes"
        assert all(part.keys() == {*keys.split(), *splits} for part in partitions)
        loss_sum = sum(part["loss_sum"] for part in partitions)
        assert loss_sum == pytest.approx(record["loss"] * ARRAYS["train_mask"].sum(), rel=1e-12)
        for split in splits:
            scores = record[split]
            assert scores.keys() == {"loss", "accuracy", "correct", "total"}
            assert scores["total"] == ARRAYS[f"{split}_mask"].sum()
            assert scores["accuracy"] == scores["correct"] / scores["total"]
            for count in ("correct", "total"):
                assert sum(part[split][count] for part in partitions) == scores[count]


def test_the_summary_and_the_model_are_those_of_the_best_epoch(tmp_path):
    run = train(tmp_path, epochs=30, lr=0.05, seed=4)
    summary = json.loads((tmp_path / "summary.json").read_text())
    best = max(run.history, key=lambda record: record["val"]["accuracy"])
    assert summary == run.summary == gd.load_run(tmp_path).summary
    assert 1 < summary["best_epoch"] == best["epoch"] < summary["epochs"] == 30
    assert (summary["val"], summary["test"]) == (best["val"], best["test"])
    assert (summary["recoveries"], summary["ending"]) == (0, "epochs")
    assert summary["settings"].items() >= {"model": "gcn", "hidden": [8], "lr": 0.05}.items()
    assert (
        summary["versions"].items() >= {"gnndask": gd.__version__, "numpy": np.__version__}.items()
    )
    network = Network.trace(MODEL, 6, 3)
    logits = dense.forward(network, ARRAYS, load_file(tmp_path / "model.safetensors"))
    assert dense.cross_entropy(logits, ARRAYS, "val_mask") == pytest.approx(best["val"]["loss"])


def test_lines_are_written_as_training_goes(tmp_path):
    written = []
    train(tmp_path, epochs=5, on_epoch=lambda _: written.append(len(read_metrics(tmp_path))))
    assert written[0] == 1 and all(count > epoch for epoch, count in enumerate(written))


def test_nothing_is_written_without_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert train(None, epochs=1).path is None
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_and_a_bad_path_is_refused_before_the_data_is_read(tmp_path):
    train(tmp_path / "run", epochs=1)
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    for out, message in [
        ("run", "never overwritten"),
        ("run/summary.json", "never overwritten"),
        ("link", "never overwritten"),
        ("run/summary.json/below", "summary.json is not a folder"),
        ("x" * 300, "Cannot create the run"),
    ]:
        with pytest.raises(gd.InputError, match=message):
            gd.train(MODEL, "no such data", out=tmp_path / out)
    assert {path: path.read_bytes() for path in (tmp_path / "run").iterdir()} == before


@contextmanager
def files_of_at_most(nbytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_fails_midway_leaves_whole_lines_and_a_run_that_opens(tmp_path, monkeypatch):
    append = folder.RunFolder.append

    def append_to_a_full_disk(self, records):
        with files_of_at_most(10_000):
            append(self, records)

    monkeypatch.setattr(folder.RunFolder, "append", append_to_a_full_disk)
    with pytest.raises(gd.TrainingError, match=r"Cannot write .*metrics\.jsonl: File too large"):
        train(tmp_path, epochs=100)
    run = gd.load_run(tmp_path)
    assert (run.summary["ending"], run.summary["epochs"]) == ("stopped", len(run.history))
    assert 0 < len(run.history) < 100


@pytest.mark.parametrize("writer", ["write_checkpoint", "write_model"])
def test_a_full_disk_is_a_clear_error_and_the_last_checkpoint_opens(writer, tmp_path, monkeypatch):
    write, calls = getattr(folder, writer), itertools.count()

    def write_until_the_disk_is_full(*given):
        with files_of_at_most(100) if next(calls) >= 2 else nullcontext():
            write(*given)

    with monkeypatch.context() as patch:
        patch.setattr(folder, writer, write_until_the_disk_is_full)
        with pytest.raises(gd.TrainingError, match=r"^Cannot write .*tensors: File too large\.$"):
            train(tmp_path, epochs=9, checkpoint_every=0)
    assert not list(tmp_path.glob(".partial*"))
    assert gd.load_run(tmp_path).summary["epochs"] == 1
    resumed = train(tmp_path, epochs=9, resume=True)
    assert without_times(resumed.history) == without_times(train(None, epochs=9).history)


def test_a_last_line_that_is_half_written_is_not_read(tmp_path):
    run = train(tmp_path, epochs=2)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"epoch": 3, "lo')
    assert gd.load_run(tmp_path).history == run.history


def test_ctrl_c_waits_for_the_files_to_agree(tmp_path, monkeypatch, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    def then_interrupt(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given: (function(*given), signal.raise_signal(signal.SIGINT))
        )

    then_interrupt(folder.RunFolder, "append")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, epochs=100)
    run = gd.load_run(tmp_path)
    assert (run.summary["epochs"], len(run.history), run.summary["best_epoch"]) == (1, 1, 1)

    then_interrupt(folder, "write_model")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, epochs=100, resume=True)
    assert gd.load_run(tmp_path).summary.items() >= {"epochs": 1, "ending": "stopped"}.items()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("summary.json", "{", "is damaged"),
        ("summary.json", "[]", "is damaged"),
        ("summary.json", '{"version": 99}', "version 99"),
        ("metrics.jsonl", '{"epoch": ', "is damaged"),
        ("metrics.jsonl", '{"epoch": \n', "is damaged"),
        ("model.safetensors", "", "not a whole gnndask model"),
    ],
)
def test_a_damaged_run_is_refused(name, content, message, tmp_path):
    train(tmp_path, epochs=1)
    (tmp_path / name).write_text(content)
    with pytest.raises(gd.InputError, match=message):
        _ = gd.load_run(tmp_path).history


def test_a_missing_folder_is_told_from_one_with_no_run(tmp_path):
    with pytest.raises(gd.InputError, match="it does not exist"):
        gd.load_run(tmp_path / "missing")
    with pytest.raises(gd.InputError, match="it has no summary"):
        gd.load_run(tmp_path)


@pytest.mark.parametrize("content", [None, "not JSON\n"])
def test_the_model_is_used_without_the_metrics(content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, metrics = gd.train(MODEL, "demo", epochs=2, out="run"), tmp_path / "run/metrics.jsonl"
    metrics.unlink() if content is None else metrics.write_text(content)
    np.testing.assert_equal(dict(gd.load_run("run").predict()), dict(run.predict()))
    for line in ("predict run --out p.csv", "export run --pyg weights", "explain run --node 0"):
        assert gnndask(*line.split()).returncode == 0
