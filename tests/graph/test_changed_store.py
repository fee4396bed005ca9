"""A store that is changed in place is refused, and a sound one is not read whole at each start."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph import integrity
from gnndask.graph.store import MANIFEST, write_store
from gnndask.runtime.runner import LocalRunner
from tests.cli.commands import PATIENCE, gnndask, started, wait_for_epochs
from tests.histories import without_times
from tests.samples import random_arrays

GRAPH = gd.from_arrays(**random_arrays(0, nodes=600), ids=np.arange(600) * 2)
MODEL = gd.GCN([4], input_dropout=0.1)  # which reads the features in every epoch


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GNNDASK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(LocalRunner, "round_seconds", 0)
    write_store(GRAPH, tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def whole_reads(monkeypatch):
    """Every store counts as large."""
    reads, verify = [], integrity.verify
    monkeypatch.setattr(integrity, "SMALL_STORE", 0)
    monkeypatch.setattr(integrity, "verify", lambda *given: reads.append(1) or verify(*given))
    return reads


def change(path, rows=slice(1), seconds_later=1):
    """In place, at a time that does not depend on the file system's clock."""
    time = path.stat().st_mtime_ns + seconds_later * 10**9
    array = np.load(path, mmap_mode="r+")
    array[rows] += 1
    array.flush()
    os.utime(path, ns=(time, time))


def as_the_release_wrote_it(store):
    manifest = json.loads((store / MANIFEST).read_text())
    del manifest["files"], manifest["ids"]
    (store / MANIFEST).write_text(json.dumps(manifest))


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", ["node.features", "ids"])
def test_every_command_refuses_one_changed_row(size, name, store, request):
    if size == "large":
        request.getfixturevalue("whole_reads")
    assert gnndask("train", store, "--epochs", 1, "--out", "run").returncode == 0
    change(store / f"{name}.npy")
    for line in (
        "train store --epochs 2 --out run --resume",
        "train store --out other",
        "predict run --out p.csv",
        "predict run store --out p.csv",
        "explain run --node 0",
        "prepare store --out again",
    ):
        result = gnndask(*line.split())
        assert result.returncode == 2 and "has changed since" in result.stderr, line


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_file_overwritten_at_the_same_time_is_found_by_its_samples(prefix, store, whole_reads):
    change(store / "node.features.npy", slice(None), seconds_later=0)
    with pytest.raises(gd.InputError, match=r"node\.features\.npy has changed"):
        gd.load(f"{prefix}{store}")
    assert not whole_reads


@pytest.mark.parametrize(("how", "reads"), [("moved", 0), ("copied", 1), ("old", 1), ("URL", 0)])
def test_a_sound_store_is_read_whole_once_at_most(how, reads, store, whole_reads):
    store = store.rename(store.with_name("moved"))
    if how == "copied":
        store = shutil.copytree(store, store.with_name("copy"))
        os.utime(store / "node.labels.npy", (0, 0))
    elif how == "old":
        as_the_release_wrote_it(store)
    data = f"file://{store}" if how == "URL" else store
    for _ in range(3):
        assert gd.load(data).fingerprint == GRAPH.fingerprint
    assert len(whole_reads) == reads
    change(store / "node.features.npy")
    with pytest.raises(gd.InputError, match="has changed since"):
        gd.load(data)


def test_a_graph_that_is_open_already_is_refused_too(store):
    graph = gd.load(store)
    run = gd.train(MODEL, graph, epochs=1)
    with gd.steps(MODEL, graph) as steps:
        change(store / "node.features.npy")
        for use in (steps.forward, run.predict, lambda: gd.train(MODEL, graph)):
            with pytest.raises(gd.InputError, match="was changed while it was in use"):
                use()


def test_a_run_drops_the_round_that_read_changed_data_and_resumes_on_a_sound_store(store):
    def spoil(line):
        if line["epoch"] == 1:
            os.utime(store / "node.features.npy", (0, 0))
        if line["epoch"] == 2:
            change(store / "node.features.npy", slice(None))

    with pytest.raises(gd.InputError, match=r"node\.features\.npy was changed while"):
        gd.train(MODEL, store, epochs=4, out="run", on_epoch=spoil)
    assert gd.load_run("run").summary["epochs"] == 2
    resumed = gd.train(MODEL, GRAPH, epochs=4, out="run", resume=True)
    assert without_times(resumed.history) == without_times(gd.train(MODEL, GRAPH, epochs=4).history)


@pytest.mark.parametrize("place", [[], ["--workers=2"]], ids=["alone", "two workers"])
def test_a_store_cut_short_under_a_run_is_named(place, store):
    out, options = store.with_name("run"), ["--input-dropout=0.1", "--epochs=1000000", *place]
    with started("train", store, "--out", out, *options) as process:
        wait_for_epochs(process, out)
        os.truncate(store / "node.features.npy", 0)
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2 and "Traceback" not in errors, errors
    assert "node.features.npy was cut short while it was in use" in errors


@pytest.mark.parametrize(
    ("cut", "status"), [("store/node.features.npy", 2), ("own.npy", -signal.SIGBUS)]
)
def test_only_a_stores_bus_error_is_put_down_to_it(cut, status, store):
    np.save("own.npy", np.ones(5000))
    program = f"""
import os, resource, numpy as np, gnndask as gd
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
arrays = gd.load("store").features, np.load("own.npy", mmap_mode="r")
os.truncate({cut!r}, 0)
print([array.sum() for array in arrays])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "was cut short" in done.stderr) == (status, status == 2)
