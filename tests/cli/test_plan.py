import json
import re
import subprocess
import sys

import numpy as np
import pytest

import gnndask as gd
from gnndask import memory_caps
from gnndask.backends import host_memory
from gnndask.graph.store import write_store
from gnndask.runtime.runner import LocalRunner
from gnndask.training.setting_up import set_up
from tests.cases import further_after
from tests.cli import commands

PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def gnndask(*arguments, through=()):
    command = [*through, sys.executable, "-m", "gnndask", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_plan_shows_each_part_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = gnndask("plan", "demo", "--workers", 2, "--device", "cpu")
    for part in ("As written", "Training:", "send_halo", "Buffers", "Partition", "Peak memory"):
        assert part in text
    assert not any(tmp_path.iterdir())


SIZE = "--nodes 111059956 --edges 1615685872 --features 128 --classes 172"


def test_plan_from_a_size_and_a_config_says_what_it_assumed(tmp_path):
    (tmp_path / "plan.toml").write_text(
        'bandwidth = "10 Gbit/s"\ntrain-share = 0.011\ngpu = "A100"'
    )
    options = [*SIZE.split(), "--undirected", "--workers", 64, "--config", tmp_path / "plan.toml"]
    text = commands.gnndask("plan", *options).stdout
    for part in (
        "No such run has been timed",
        "TCP at 10 Gbit/s",
        "Modelled: halos",
        "1,735,312",
        "Waiting",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give DATA, or a graph's size"),
        ("--nodes 10 --edges 20", "needs --features, --classes too"),
        ("--nodes 3 --edges 7 --features 1 --classes 2", "3 nodes cannot have 7"),
        ("demo --nodes 10", "--nodes describes a graph in place of DATA"),
        ("demo --bandwidth 1Gbit", "Say how many, with --workers"),
        ("demo --workers 2 --bandwidth 10", "a rate such as 10Gbit"),
        ("demo --workers 2 --latency 1", "--latency is for the link"),
        ("demo --gpu a100 --device cpu", "each name a device"),
        (f"{SIZE} --train-share 60", "--train-share is at most 1"),
    ],
)
def test_what_cannot_be_predicted_is_refused(options, message):
    done = commands.gnndask("plan", *options.split())
    assert done.returncode == 2 and message in done.stderr


def test_the_predicted_halo_bytes_are_those_that_training_sends(tmp_path):
    options = ["demo", "--model", "sage", "--workers", 2, "--partitions", 3, "--eval-every", 0]
    planned = json.loads(gnndask("plan", *options, "--json"))
    gnndask("train", *options, "--epochs", 1, "--out", tmp_path)
    sent = [entry["halo_bytes"] for entry in gd.load_run(tmp_path).history[0]["partitions"]]
    assert [entry["halo_bytes"] for entry in planned["partitions"]] == sent
    assert planned["halo_bytes"] == sum(sent) > 0
    assert sum(entry["nodes"] for entry in planned["partitions"]) == gd.load("demo").nodes


@pytest.mark.parametrize("copies_features", further_after(1, [[], ["--normalize-features"]]))
def test_the_predicted_peak_is_within_15_per_cent(tmp_path, copies_features):
    random, nodes = np.random.default_rng(0), 100_000
    x, y = random.standard_normal((nodes, 128), np.float32), random.integers(8, size=nodes)
    graph = gd.from_arrays(random.integers(nodes, size=(2, 20 * nodes)), x, y, reorder=False)
    options = [write_store(graph, tmp_path / "store").location, "--hidden", "256,256"]
    options += ["--norm", "batch", "--epochs", 1, "--device", "cpu", *copies_features]
    for number in range(2):  # the first time may compile kernels, which takes memory too
        out = tmp_path / f"run{number}"
        peak = gnndask("train", *options, "--out", out, through=[sys.executable, "-c", PEAK])
    planned = json.loads(gnndask("plan", *options, "--json"))["peak_memory_bytes"]
    assert planned == pytest.approx(int(peak), rel=0.15)


def test_the_smallest_budget_that_plan_names_does_for_train(tmp_path):
    options = "demo", "--hidden", 256, "--epochs", 1, "--device", "cpu", "--memory-budget"
    smallest = re.search(r"--memory-budget (\w+)", gnndask("plan", *options, "1MB"))[1]
    gnndask("train", *options, smallest, "--out", tmp_path / "run")
    assert len(gd.load_run(tmp_path / "run").history) == 1


@pytest.mark.parametrize(("size", "meant"), [("2GB", "2,000,000,000"), ("2GiB", "2,147,483,648")])
def test_a_budget_is_shown_in_bytes(size, meant, caplog):
    with caplog.at_level("INFO", "gnndask"):
        set_up(gd.GCN(), "demo", {"memory_budget": size})
    assert f"The memory budget is {meant} bytes for each worker." in caplog.messages


def test_a_run_that_cannot_fit_is_refused_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "available_bytes", lambda: 30 << 20)
    monkeypatch.setattr(LocalRunner, "run_round", lambda *_: pytest.fail("it started"))
    with pytest.raises(gd.InputError, match=r"needs at least .* 30 MiB is free.*workers.*bfloat16"):
        gd.train(gd.GCN([2048]), "demo", device="cpu", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_control_group_limits_the_free_memory(tmp_path, monkeypatch):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "job" / "memory.max").write_text("5000\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    monkeypatch.setattr(memory_caps, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory_caps, "MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "job" / "memory.stat").write_text("anon 1000\n")
    assert host_memory.available_bytes() == 4000
