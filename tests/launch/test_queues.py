"""No PBS or LSF takes part: shell scripts stand for their commands, and for nvidia-smi."""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack

import dask
import pytest

from tests.cli.commands import ROOT, environment, gnndask, wait_until
from tests.launch.submitting import (
    assert_trained_as_in_one_process,
    marked,
    submitted,
    write_profile,
)

PROFILE = {"memory": "2GB", "walltime": "1h", "interface": "lo", "dashboard": 0, "threads": 3}


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on the PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def write(name, lines):
        (tmp_path / name).write_text(f"#!/bin/bash\n{lines}\n")
        (tmp_path / name).chmod(0o700)

    return write


def test_lsf_gets_the_script_on_its_input_and_its_job_is_killed_at_the_end(program, tmp_path):
    start = "setsid bash job >job.log 2>&1 </dev/null &"
    program("bsub", f'cat >job; {start} echo "Job <$!> is submitted to queue <normal>."')
    program("bkill", 'echo "$1" >>killed; kill -KILL -- "-$1"')
    profile = PROFILE | {"launcher": "lsf", "threads": 1, "env": {"MARK": str(tmp_path)}}
    with submitted(tmp_path, profile, "--epochs", "5") as run:
        assert run.status() == 0, run.output
    assert_trained_as_in_one_process(tmp_path / "run", workers=1)
    assert f"Submitted job {(tmp_path / 'killed').read_text().split()[0]}\n" in run.output
    wait_until(lambda: not marked(str(tmp_path)))


@pytest.mark.parametrize(
    ("launcher", "command", "lines", "reason"),
    [
        ("lsf", "bsub", "echo 'gpu: No such queue.' >&2; exit 255", "gpu: No such queue."),
        ("lsf", "bsub", "echo 'esub: name a project'; exit 255", "esub: name a project"),
        ("pbs", "qsub", "exit 38", "qsub ended with status 38."),
    ],
)
def test_a_refusal_is_reported_in_the_queues_words(
    program, tmp_path, launcher, command, lines, reason
):
    program(command, lines)
    with submitted(tmp_path, PROFILE | {"launcher": launcher}) as run:
        assert run.status() == 2
    assert f"Error: Could not submit a job: {reason}\n" in run.output


def test_a_bsub_that_never_answers_ends_with_the_wait(program, tmp_path):
    program("bsub", "exec sleep 1000")  # it keeps trying while LSF's daemon is down
    profile = PROFILE | {"launcher": "lsf"}
    with submitted(tmp_path, profile, "--worker-wait", "2", MARK=str(tmp_path)) as run:
        assert run.status() == 1
    assert "After 2 s there were only 0 of 1 workers" in run.output
    wait_until(lambda: not marked(str(tmp_path)))


@pytest.mark.parametrize("launcher", ["slurm", "pbs", "lsf"])
def test_a_sites_settings_fill_in_and_never_override(tmp_path, monkeypatch, launcher):
    monkeypatch.setattr("gnndask.cluster.launch.context.new_name", lambda: "name")
    keys = {"launcher": launcher, "queue": "mine", "account": "lab", "worker_interface": "ib1"}
    path = write_profile(tmp_path, **PROFILE | keys, folder=str(tmp_path))
    plain = gnndask("submit", path, "demo", "--dry-run").stdout

    site = dict.fromkeys(["cores", "processes", "job-cpu", "ncpus", "mem"], 7)
    site |= dict.fromkeys(["memory", "job-mem"], "7GB") | {"walltime": "07:00"}
    site |= dict.fromkeys(["queue", "account", "name", "interface", "resource-spec"], "theirs")
    site |= {"log-directory": str(tmp_path / "logs"), "local-directory": "/scratch"}
    with dask.config.set({f"jobqueue.{launcher}.{key}": value for key, value in site.items()}):
        script = gnndask("submit", path, "demo", "--dry-run").stdout
    assert script != plain and script.replace(" --local-directory /scratch", "") == plain
    assert not (tmp_path / "logs").exists()


def test_pbs_jobs_on_one_node_take_different_gpus_and_the_busy_one_last(program):
    busy, first, second = (f"GPU-{uuid.uuid4()}" for _ in range(3))
    program("nvidia-smi", f"printf '%s\\n' '30210, {busy}' '4, {first}' '4, {second}'")
    variables = environment(PBS_JOBID="1.server")
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    code = "from gnndask.cluster.launch.worker import own_gpu; print(own_gpu(0, 1)); input()"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)

    with ExitStack() as stack:

        def start_job():
            job = subprocess.Popen([sys.executable, "-uc", code], env=variables, text=True, **pipes)
            return stack.enter_context(job), job.stdout.readline().strip()

        jobs, gpus = zip(*(start_job() for _ in range(4)), strict=True)
        assert gpus == (first, second, busy, "")
        assert "other workers have all 3" in jobs[3].stderr.read()
        jobs[1].kill()
        jobs[1].wait()
        assert start_job()[1] == second


@pytest.mark.parametrize(("ids", "gpu", "workers"), [("0,2,3", 1, 3), ("0", 1, 1), (None, 0, 1)])
def test_the_sbatch_script_counts_gpus_by_what_slurm_20_11_sets(program, ids, gpu, workers):
    program("gnndask", "cat")
    variables = {"PATH": os.environ["PATH"], "SLURM_JOB_NUM_NODES": "1"}
    variables |= {"SLURM_JOB_GPUS": ids} if ids else {}
    said = subprocess.check_output(["bash", ROOT / "launch/train.sbatch"], env=variables, text=True)
    assert f"gpu = {gpu}\nworkers_per_node = {workers}\n" in said
