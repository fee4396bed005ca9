"""On a real SLURM of one node."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.commands import PATIENCE, ROOT, environment, gnndask, wait_until
from tests.launch.submitting import (
    AWKWARD,
    ENDLESS,
    MODEL,
    assert_keys_are_private,
    assert_on_loopback,
    assert_trained_as_in_one_process,
    marked,
    records,
    submitted,
    write_profile,
)

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter")
PROFILE = {
    "launcher": "slurm",
    "memory": "2GB",
    "walltime": "10m",
    "interface": "lo",
    "dashboard": 0,
}
HELD = PROFILE | {"workers": 2, "directives": ["--hold"]}


class Slurm:
    def __init__(self, pid, configuration):
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self.variables = {"SLURM_CONF": configuration}

    def __call__(self, *command, **options):
        options.setdefault("env", os.environ)
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            **options | {"env": options["env"] | self.variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def queue(self, column="%A"):
        return self("squeue", "--noheader", "--sort=i", f"--format={column}").split()

    def submit(self, folder, profile, *flags, **changes):
        changes |= self.variables | {"MARK": str(folder)}
        return submitted(folder, profile, *flags, prefix=self.prefix, **changes)


@pytest.fixture(scope="module")
def running_slurm():
    pytest.importorskip("dask_jobqueue")
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not all(shutil.which(program, path=path) for program in PROGRAMS):
        pytest.skip("needs SLURM, munge and iproute2")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs root, for a network namespace")
    script = Path(__file__).with_name("with_slurm.sh")
    command = ["bash", script, "sh", "-c", 'echo "$SLURM_CONF"; cat']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        configuration = holder.stdout.readline().strip()
        assert configuration, "SLURM did not start"
        yield Slurm(holder.pid, configuration)


@pytest.fixture
def slurm(running_slurm):
    yield running_slurm
    running_slurm("scancel", "--me")
    wait_until(lambda: not running_slurm.queue())


def assert_nothing_is_left(slurm, folder):
    assert slurm.queue() == []
    assert not list((folder / ".gnndask").iterdir())
    wait_until(lambda: not marked(str(folder)))


def test_workers_that_start_late_are_waited_for_and_train(slurm, tmp_path):
    with slurm.submit(tmp_path, HELD, "--epochs", "5") as run:
        run.wait_for_text("0 of 2 workers (2 pending (JobHeldUser))")
        first, second = slurm.queue()
        slurm("scontrol", "release", first)
        run.wait_for_text("1 of 2 workers")
        slurm("scontrol", "release", second)
        assert run.status() == 0, run.output
    assert run.said("Scheduler").startswith("tls://127.0.0.1:")
    assert_trained_as_in_one_process(tmp_path / "run", workers=2)
    assert_nothing_is_left(slurm, tmp_path)

    with slurm.submit(tmp_path, HELD, "--epochs", "5", "--resume") as again:
        assert again.status() == 0, again.output
    assert "Submitted" not in again.output


def test_a_run_is_private_outlives_a_job_and_leaves_nothing_after_ctrl_c(slurm, tmp_path):
    profile = PROFILE | {"workers": 2, "min_workers": 1, "env": {"NOTE": AWKWARD}}
    soon = {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s"}

    def wait_for_two_workers():
        done = len(records(tmp_path / "run"))
        run.wait_for(
            lambda: any(len(each["partitions"]) == 2 for each in records(tmp_path / "run", done))
        )

    with slurm.submit(tmp_path, profile, *ENDLESS, **soon) as run:
        wait_for_two_workers()
        processes = [each for each in marked(str(tmp_path)) if "python" in each.name()]
        assert_on_loopback(processes, least=8)  # scheduler, dashboard, and three for each job
        assert_keys_are_private(tmp_path / ".gnndask", processes)
        assert {each.environ().get("NOTE") for each in processes} == {None, AWKWARD}

        lost, _ = slurm.queue()
        slurm("scancel", lost)
        run.wait_for_text(f"Job {lost} has lost its worker, and is replaced")
        run.wait_for(lambda: "joined" in run.output.partition("is replaced")[2])
        wait_for_two_workers()
        run.send(signal.SIGINT)
        assert run.status() == 130
    assert_nothing_is_left(slurm, tmp_path)
    epochs = [record["epoch"] for record in records(tmp_path / "run")]
    assert epochs == list(range(1, len(epochs) + 1))


def test_sigterm_saves_the_run_and_empties_the_queue(slurm, tmp_path):
    with slurm.submit(tmp_path, PROFILE | {"tls": False}, *ENDLESS) as run:
        run.wait_for_epochs()
        run.process.terminate()
        assert run.status() == 143
    assert "Warning: With tls = false" in run.output
    assert (tmp_path / "run/model.safetensors").exists()
    assert_nothing_is_left(slurm, tmp_path)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, 143), (signal.SIGKILL, -9)]
)
def test_queued_jobs_are_cancelled_however_the_client_ends(slurm, tmp_path, number, status):
    with slurm.submit(tmp_path, HELD) as run:
        run.wait_for(lambda: len(slurm.queue()) == 2)
        run.send(number)
        assert run.status() == status
    if number == signal.SIGKILL:
        wait_until(lambda: not marked(str(tmp_path)))
    assert_nothing_is_left(slurm, tmp_path)


def test_the_wait_has_a_limit(slurm, tmp_path):
    with slurm.submit(tmp_path, HELD, "--worker-wait", "2") as run:
        assert run.status() == 1
    assert "Error: After 2 s there were only 0 of 2 workers" in run.output
    assert_nothing_is_left(slurm, tmp_path)


def test_a_refused_job_is_reported_in_the_queues_words(slurm, tmp_path):
    with slurm.submit(tmp_path, PROFILE | {"queue": "absent"}) as run:
        assert run.status() == 2
    assert "invalid partition specified: absent" in run.output
    assert_nothing_is_left(slurm, tmp_path)


def test_a_job_that_fails_ends_the_wait_with_its_log(slurm, tmp_path):
    with slurm.submit(tmp_path, PROFILE | {"python": "/absent/python"}) as run:
        assert run.status() == 1
    assert "/absent/python: No such file" in run.output
    assert [path.suffix for path in tmp_path.glob(".gnndask/*/*")] == [".log"]


def test_a_sites_settings_change_no_resource_and_hide_no_traceback(slurm, tmp_path):
    site = {"DASK_JOBQUEUE__SLURM__JOB_CPU": "1", "DASK_JOBQUEUE__SLURM__LOG_DIRECTORY": "logs"}
    site |= {"SBATCH_ERROR": "errors", "SBATCH_MEM_PER_NODE": "100", "SBATCH_PARTITION": "absent"}
    fail = "echo given $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE >&2; exit 1"
    profile = PROFILE | {"threads": 2, "queue": "main", "setup": fail}
    with slurm.submit(tmp_path, profile, **site) as run:
        assert run.status() == 1
    assert "given 2 2048" in run.output


def test_slurm_gives_a_job_the_gpus_cores_and_memory_of_its_workers(slurm, tmp_path):
    """The node's GPUs are only names, and a shell script stands for Python."""
    python = tmp_path / "python"
    python.write_text(
        "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE"
    )
    python.chmod(0o700)
    profile = PROFILE | {"workers": 2, "workers_per_job": 2, "threads": 2, "python": str(python)}
    printed = gnndask("submit", write_profile(tmp_path, **profile, gpu=True), "demo", "--dry-run")
    slurm("sbatch", "--wait", "--output=said", input=printed.stdout, cwd=tmp_path)
    assert (tmp_path / "said").read_text() == "0,1 4 4096\n"


def test_the_sbatch_script_requeues_itself_and_resumes(slurm, tmp_path):
    command = tmp_path / "gnndask"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P -m gnndask "$@"')
    command.chmod(0o700)
    home = {"HOME": str(tmp_path), "MARK": str(tmp_path)}
    variables = environment(PATH=f"{tmp_path}:{os.environ['PATH']}", **home)
    config, out = tmp_path / "train.toml", tmp_path / "said"
    config.write_text("epochs = 1000000")
    job = slurm(
        *("sbatch", "--parsable", f"--output={out}", ROOT / "launch/train.sbatch"),
        *("demo", *MODEL, "--device", "cpu", "--config", config),
        env=variables,
        cwd=tmp_path,
    )
    run = tmp_path / f"runs/job-{job}"

    def has_trained():
        assert slurm.queue(), out.read_text()
        return len(records(run)) >= 5

    wait_until(has_trained)
    slurm("scancel", "--batch", "--signal=USR1", job)  # as before the time limit
    wait_until(lambda: slurm.queue("%T") in (["PENDING"], []))
    reached = len(records(run))
    config.write_text(f"epochs = {reached + 3}")
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")  # it would wait two minutes
    wait_until(lambda: not slurm.queue())

    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", job), out.read_text()
    assert f"after epoch {reached}" in out.read_text()
    assert [record["epoch"] for record in records(run)] == list(range(1, reached + 4))
    assert json.loads((run / "summary.json").read_text())["epochs"] == reached + 3
    assert_trained_as_in_one_process(run, workers=2)  # one for each of the node's GPUs
    assert_nothing_is_left(slurm, tmp_path)
