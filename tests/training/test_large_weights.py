"""Memory budgets and caps, where the weights or the node numbers are what is large."""

import re
import resource
import subprocess

import numpy as np
import pytest

import gnndask as gd
from gnndask import memory_caps
from tests.cli.commands import COMMAND, environment
from tests.cluster.test_budget import command
from tests.samples import random_arrays


@pytest.fixture
def data(tmp_path):
    np.savez(tmp_path / "graph.npz", **random_arrays(0, nodes=50))
    return tmp_path / "graph.npz"


def test_the_smallest_budget_is_kept_by_a_run_and_by_its_resumption(data, tmp_path):
    train = ["train", data, "--hidden=2500,2500", "--eval-every=2", "--out", tmp_path / "run"]
    _, output = command(*train, "--epochs=3", "--memory-budget=1MB")
    smallest = int(re.search(r"would do is --memory-budget (\d+)MB", output)[1])
    for more in (["--epochs=3"], ["--epochs=5", "--resume"]):
        status, output = command(*train, *more, f"--memory-budget={smallest}MB")
        assert status == 0, output
        assert int(output.split()[-1]) <= smallest * 1e6


@pytest.mark.parametrize(("name", "layers"), [("train", 2), ("check", 100)])
def test_weights_that_cannot_fit_are_never_drawn(name, layers, data):
    hidden, out = ",".join(["20000"] * layers), data.parent / "run"
    status, output = command(name, data, f"--hidden={hidden}", "--memory-budget=1GB", "--out", out)
    assert status == 2 and re.search("Error: .*weights", output), output
    assert int(output.split()[-1]) < 1e9


@pytest.mark.parametrize(
    ("cap", "flag"), [(resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")]
)
def test_prepare_is_refused_under_a_ulimit(cap, flag, tmp_path):
    np.savez(tmp_path / "graph.npz", edge_index=[[0], [10**8]])
    done = subprocess.run(
        [*COMMAND, "prepare", tmp_path / "graph.npz", "--out", tmp_path / "store"],
        preexec_fn=lambda: resource.setrlimit(cap, (3 << 30, 3 << 30)),
        env=environment(OPENBLAS_NUM_THREADS="1"),  # each thread reserves address space
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert f"under ulimit {flag}. Every number up to the largest" in done.stderr


@pytest.mark.parametrize(
    ("line", "cap", "held"),
    [
        ("0::/job/step", "job/memory.max", "anon"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes", "total_rss"),
    ],
)
def test_preparing_is_refused_in_a_small_control_group(line, cap, held, tmp_path, monkeypatch):
    (tmp_path / "membership").write_text(line)
    (tmp_path / cap).parent.mkdir(parents=True)
    (tmp_path / cap).write_text(f"{3 << 30}\n")
    (tmp_path / cap).with_name("memory.stat").write_text(f"{held} {1 << 30}\ncache {1 << 30}\n")
    monkeypatch.setattr(memory_caps, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory_caps, "MEMBERSHIP", tmp_path / "membership")
    with pytest.raises(gd.InputError, match=r"there is 2.00 GiB within the limit of this job"):
        gd.from_arrays([[0], [10**8]])
