import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gnndask as gd
from gnndask.cli.submit import combine
from gnndask.cluster.launch import cuda
from gnndask.graph.store import write_store
from tests.cli.commands import ROOT, gnndask
from tests.launch.submitting import AWKWARD, MODEL, assert_trained_as_in_one_process, write_profile

QUEUE = {"launcher": "slurm", "memory": "4GB", "walltime": "26:30:00", "interface": "lo"}
LAUNCH = ROOT / "launch"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_the_profile_for_one_machine_trains(tmp_path):
    done = gnndask("submit", LAUNCH / "local.toml", "demo", *MODEL, "--epochs", 5, "--out", "run")
    assert done.returncode == 0, done.stderr
    assert_trained_as_in_one_process(tmp_path / "run", workers=2)


@pytest.mark.parametrize("path", sorted(LAUNCH.glob("*.toml")), ids=lambda path: path.stem)
def test_a_dry_run_of_each_profile_writes_nothing_with_its_examples_on_or_off(path, tmp_path):
    done = gnndask("submit", path, "demo", "--dry-run")
    assert done.returncode == 0 and done.stdout and "BEGIN" not in done.stdout, done.stderr
    assert not list(tmp_path.iterdir())

    lines = path.read_text().splitlines()
    enabled = [
        line[2:] if line[:2] == "# " and line.split()[2:3] == ["="] else line for line in lines
    ]
    (tmp_path / "all.toml").write_text("\n".join(enabled))
    done = gnndask("submit", "all.toml", "demo", "--dry-run")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("launcher", "header"),
    [
        ("slurm", ["--cpus-per-task=6", "--mem=8192M", "-t 26:30:00", "--gres=gpu:2", "-A lab"]),
        ("pbs", ["-l select=1:ncpus=6:mem=8192MB:ngpus=2", "-l walltime=26:30:00", "-A lab"]),
        ("lsf", ["-n 6", "-W 26:30", '-gpu "num=2:j_exclusive=yes"', '-P "lab"']),
    ],
)
def test_a_job_script_asks_for_its_resources_and_keeps_text_as_text(launcher, header, tmp_path):
    python = tmp_path / "my $python's"
    code = "import json, os, sys; print(json.dumps([os.environ['NOTE'], *sys.argv[1:]]))"
    python.write_text(f"#!{sys.executable}\n{code}")
    python.chmod(0o700)
    keys = {"launcher": launcher, "workers": 4, "workers_per_job": 2, "threads": 3, "gpu": True}
    keys |= {"account": "lab", "python": f"~/{python.name}", "env": {"NOTE": AWKWARD + "\nexit"}}
    path = write_profile(tmp_path, **QUEUE | keys, directives="--one\ntouch ran")
    script = gnndask("submit", path, "demo", "--dry-run").stdout
    directives = [line.partition(" ")[2] for line in script.splitlines() if line[:1] == "#"]
    assert {*header, "--one"} <= set(directives)

    note, *words = json.loads(subprocess.check_output(["bash", "-c", script]))
    assert note == AWKWARD + "\nexit" and not (tmp_path / "ran").exists()
    assert "--nthreads 3 --memory-limit 4.00GiB" in " ".join(words)
    assert "--nworkers 2 --gpu --protocol tls://" in " ".join(words)


def test_flags_win_over_the_config_and_that_over_the_profile(tmp_path):
    train = {"epochs": 1, "lr": 0.5, "seed": 3, "hidden": [4]}
    path = write_profile(tmp_path, launcher="local", train=train)
    (tmp_path / "config.toml").write_text("lr = 0.25\nepochs = 2")
    flags = ("--config", "config.toml", "--epochs", 0, "--out", "run")
    assert gnndask("submit", path, "demo", *flags).returncode == 0
    settings = json.loads((tmp_path / "run/summary.json").read_text())["settings"]
    assert [settings[name] for name in train] == [0, 0.25, 3, [4]]


@pytest.mark.parametrize(
    ("gpu", "given", "device"),
    [(True, "auto", "cuda"), (False, "auto", "cpu"), (True, "cpu", "cpu"), (False, "cuda", "cuda")],
)
def test_gpus_are_used_exactly_when_the_queue_is_asked_for_them(tmp_path, gpu, given, device):
    profile, options = combine(write_profile(tmp_path, **QUEUE, gpu=gpu), {"device": given})
    assert (profile.gpu, options["device"]) == (device == "cuda", device)


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ({}, ["absent"], "'absent' is not a file or folder"),
        ({}, ["demo", "--out", "."], "already exists"),
        ({}, ["demo", "--split", 9], "split"),
        ({}, ["demo", "--scheduler", "tcp://127.0.0.1:1"], "use gnndask train"),
        ({"train": {"epocs": 1}}, ["demo"], "'epocs' under [train] in"),
        ({"train": {"lr": -1}}, ["demo", "--dry-run"], "--lr is at least 0"),
        ({"folder": "my keys"}, ["demo"], "A queue cannot take the path"),
        ({"memory": "200MB"}, ["demo"], "the profile's memory is 200 MiB"),
        ({}, ["demo", "--hidden", "12000,12000"], "the profile's memory is 4.00 GiB"),
        ({}, ["demo", "--memory-budget", "200MB"], "--memory-budget is 200MB"),
        ({"memory": "100MB", "gpu": True}, ["demo"], "the profile's memory is 100 MiB"),
        ({"gpu": True}, ["demo", "--memory-budget", "200MB"], "needs sbatch"),
        ({}, ["demo"], "needs sbatch, which is not on the PATH"),
    ],
)
def test_a_mistake_is_found_before_anything_is_queued(
    tmp_path, monkeypatch, keys, arguments, message
):
    monkeypatch.setenv("PATH", "/absent")
    done = gnndask("submit", write_profile(tmp_path, **QUEUE | keys), *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_the_memory_that_submit_demands_is_a_little_less_than_real_workers_do(tmp_path):
    random, nodes = np.random.default_rng(0), 100_000
    x, y = np.ones((nodes, 8), np.float32), random.integers(3, size=nodes)
    edges = random.integers(nodes, size=(2, 10 * nodes))
    write_store(gd.from_arrays(edges, x=x, y=y, reorder=False), tmp_path / "store")
    flags = ("store", "--hidden", "512,512", "--workers", 2, "--threads", 1, "--device", "cpu")
    before = gnndask("submit", write_profile(tmp_path, **QUEUE), *flags, "--memory-budget", "1MB")
    real = gnndask("train", *flags, "--memory-budget", "1MB")
    demanded = int(re.search(r"more than (\d+)MB", before.stderr)[1])
    needed = int(re.search(r"--memory-budget (\d+)MB", real.stderr)[1])
    assert needed - 150 < demanded <= needed


@pytest.mark.parametrize(
    ("profile", "package", "extra"),
    [
        ("pbs", "dask_jobqueue", "jobqueue"),
        ("ssh", "asyncssh", "ssh"),
        ("dask-cuda", "dask_cuda", "dask-cuda"),
    ],
)
def test_a_missing_package_is_named_with_its_extra(monkeypatch, profile, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    done = gnndask("submit", LAUNCH / f"{profile}.toml", "demo")
    assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()


def test_dask_cuda_is_never_asked_for_more_workers_than_gpus(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace())
    monkeypatch.setattr(cuda, "gpus_here", lambda required: 2)
    done = gnndask("submit", LAUNCH / "dask-cuda.toml", "demo", "--workers", 3)
    assert done.returncode == 2 and "this machine has 2" in done.stderr
