"""From a login host to three nodes, each a network namespace with its own address and name.

Only the login host and n1 see the store. The link of n2 is slow, and that of n3 is cut mid-run.
"""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import gnndask as gd
from tests.cli.commands import PATIENCE, ROOT, environment, gnndask, wait_until
from tests.cluster.network import Network, missing_requirement
from tests.cluster.outcomes import assert_undisturbed, events, workers_of
from tests.launch.sshd import running_sshd
from tests.launch.submitting import MODEL, marked, records, submitted

NODES = "n1", "n2", "n3"
DELAY_SECONDS = 0.05  # each way
OPTIONS = {"epochs": 150, "optimizer": "sgd", "lr": 0.05}
FLAGS = *(f"--{name}={value}" for name, value in OPTIONS.items()), "--eval-every=1"
FLAGS += ("--worker-timeout=5",)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("unshared") / "demo.store"
    assert gnndask("prepare", "demo", "--out", path).returncode == 0
    return path


@pytest.fixture(scope="module")
def undisturbed(store):
    return gd.train(gd.GCN(hidden=[8], dropout=0.5), store, **OPTIONS).history


@pytest.fixture
def network(store, tmp_path):
    if reason := missing_requirement():
        pytest.skip(reason)
    with Network(tmp_path, ["login", *NODES]) as network:
        for name in ("n2", "n3"):
            network[name].hide(store.parent)
        sees = [store.name in network[name].run("ls", store.parent) for name in NODES]
        assert sees == [True, False, False]
        yield network


@pytest.fixture
def slurm(network, tmp_path):
    """Gives the variables for SLURM's commands."""
    pytest.importorskip("dask_jobqueue")
    if not shutil.which("sbatch"):
        pytest.skip("needs SLURM and munge")
    script = Path(__file__).with_name("with_slurm.sh")
    command = network["login"].command("bash", script, "sh", "-c", 'echo "$SLURM_CONF"; cat')
    nodes = " ".join(f"{name}={network[name].pid}" for name in NODES)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(NODES=nodes), text=True, **pipes) as holder:
        configuration = holder.stdout.readline().strip()
        assert configuration, "SLURM did not start"
        yield {"SLURM_CONF": configuration, "MARK": str(tmp_path)}


def disturb(network, run, wait_for, has_ended):
    """The cut lasts until the command has ended."""
    with ExitStack() as cut:
        with network.delayed("n2", DELAY_SECONDS):  # which also keeps the run from ending early
            wait_for(lambda: any(len(workers_of(each)) == 3 for each in records(run)))
            cut.enter_context(network.cut("n3"))
            wait_for(lambda: len(workers_of(records(run)[-1])) < 3)
        wait_until(has_ended)


def assert_outlasted(network, run, undisturbed):
    assert_undisturbed(run, undisturbed)
    lost = " ".join(each["message"] for each in events(run) if each["kind"] == "worker-lost")
    assert re.search(rf"tls://{network['n3'].address}:\d+ has been silent", lost)
    on_three = [each for each in records(run) if len(workers_of(each)) == 3]
    assert all(part["halo_bytes"] for each in on_three for part in each["partitions"])
    assert min(each["train_seconds"] for each in on_three) > DELAY_SECONDS
    wait_until(lambda: not marked(str(run.parent)))


def submit(network, folder, profile, store, **variables):
    prefix = network["login"].command(cwd=folder)
    with submitted(folder, profile, *FLAGS, data=store, prefix=prefix, **variables) as run:
        disturb(network, folder / "run", run.wait_for, lambda: run.process.poll() is not None)
        assert run.status() == 0, run.output
    return run


def test_through_ssh(network, store, undisturbed, tmp_path):
    keys = store.parent / "keys"
    profile = {
        "launcher": "ssh",
        "hosts": NODES,
        "identity_file": str(tmp_path / "user"),
        "interface": "auto",
        "folder": str(keys),
        "threads": 1,
        "env": {"PYTHONPATH": str(ROOT), "MARK": str(tmp_path)},
    }
    with ExitStack() as stack:
        for name in NODES:
            host = network[name]
            stack.enter_context(running_sshd(tmp_path, host.address, host.command()))
        (tmp_path / ".ssh").mkdir()
        (tmp_path / ".ssh/known_hosts").write_text(f"n? {(tmp_path / 'host.pub').read_text()}")
        run = submit(network, tmp_path, profile, store, SSH_AUTH_SOCK="")
        assert run.said("Scheduler").startswith(f"tls://{network['n1'].address}:")
        assert_outlasted(network, tmp_path / "run", undisturbed)
    assert [network[name].run("ls", keys) for name in NODES] == ["", "", ""]


def test_as_slurm_jobs(network, slurm, store, undisturbed, tmp_path):
    profile = {"launcher": "slurm", "workers": 3, "memory": "2GB", "walltime": "10m"}
    profile |= {"interface": "auto", "directives": ["--exclusive"]}
    run = submit(network, tmp_path, profile, store, **slurm)
    assert run.said("Scheduler").startswith(f"tls://{network['login'].address}:")
    assert_outlasted(network, tmp_path / "run", undisturbed)
    assert not list((tmp_path / ".gnndask").iterdir())


@pytest.mark.further  # .ci/newest-python runs it
def test_inside_a_slurm_allocation(network, slurm, store, undisturbed, tmp_path):
    command, said, run = tmp_path / "gnndask", tmp_path / "said", tmp_path / "run"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P -m gnndask "$@"')
    command.chmod(0o700)
    variables = environment(HOME=str(tmp_path), **slurm)
    variables["PATH"] = f"{tmp_path}:{variables['PATH']}"

    def on_login(*words):
        return network["login"].run(*words, env=variables, timeout=PATIENCE)

    def has_ended():
        return on_login("squeue", "--noheader", "--states=PENDING,RUNNING") == ""

    def wait_for(condition):
        wait_until(lambda: condition() or has_ended())
        assert condition(), said.read_text()

    job = on_login(
        *("sbatch", "--parsable", "--nodes=3", f"--output={said}", f"--chdir={tmp_path}"),
        *(ROOT / "launch/train.sbatch", store, *MODEL, *FLAGS, "--threads=1", f"--out={run}"),
        *("--device=cpu",),
    )
    disturb(network, run, wait_for, has_ended)
    assert "ExitCode=0:0" in on_login("scontrol", "show", "job", job), said.read_text()
    assert workers_of(records(run)[0]) == set(NODES)
    assert_outlasted(network, run, undisturbed)
