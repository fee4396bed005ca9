"""Workers as jobs of SLURM, PBS or LSF, through dask-jobqueue. The scheduler is in this process."""

import asyncio
import logging
import math
import os
import shlex
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from distributed.core import Status

from gnndask.cluster.launch import context
from gnndask.cluster.launch.context import ClusterLaunch, Started
from gnndask.cluster.launch.network import address_of
from gnndask.cluster.launch.profile import Queue
from gnndask.cluster.launch.values import WORD
from gnndask.errors import InputError, TrainingError

PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS", "lsf": "#BSUB"}
ASK_SECONDS = 5.0  # between questions to SLURM's controller, which everyone shares
LEAVE_SECONDS = 15.0

log = logging.getLogger(__name__)


def describe(profile: Queue) -> str:
    name = context.new_name()
    job_class = _cluster_class(profile).job_cls
    with _overriding_site(profile):
        job = job_class(
            context.ADDRESS,
            name="job-0",
            protocol=context.protocol(profile),
            security=context.shared_security(profile, name) if profile.tls else None,
            **_job_options(profile, name),
        )
    jobs = profile.workers // profile.workers_per_job
    return f"{job.job_script()}# Jobs like this one, for {job.submit_command}: {jobs}"


def start(profile: Queue, launch: ClusterLaunch) -> Started:
    cluster_class, options = _cluster_class(profile), _job_options(profile, launch.name)
    advice = f"Run it where jobs are submitted to {profile.launcher.upper()}."
    context.require_program(cluster_class.job_cls.submit_command, advice)
    host = address_of(profile.interface)
    security = context.share_keys(profile, launch)
    launch.stack.enter_context(_overriding_site(profile))
    jobs = Jobs(profile, launch)
    if profile.launcher == "slurm":
        # By name too: a job whose sbatch was interrupted may exist, though its id never came.
        launch.at_exit("scancel", "--name", launch.name)
        launch.stack.callback(jobs.wait_until_gone)
    launch.stack.callback(jobs.stop_submitting)  # after the cluster has waited for them
    jobs.cluster = cluster = launch.cluster_here(
        cluster_class,
        job_cls=jobs.followed(cluster_class.job_cls),
        name="job",
        protocol=context.protocol(profile),
        security=security if profile.tls else None,
        scheduler_options={"host": host, "dashboard_address": profile.dashboard},
        **options,
    )
    launch.stack.callback(jobs.stop_replacing)
    client = launch.connect(cluster, security=security, direct_to_workers=True)
    cluster.scale(jobs=jobs.wanted)
    dashboard = context.dashboard_of(profile, cluster)
    return Started(client, profile.workers, dashboard, jobs.status, jobs.last_log)


class Jobs:
    """Follows the jobs of one launch, and replaces those that are pre-empted or time out."""

    cluster: Any

    def __init__(self, profile: Queue, launch: ClusterLaunch) -> None:
        self.wanted = profile.workers // profile.workers_per_job
        self._profile, self._launch = profile, launch
        self._folder = context.shared_folder(profile, launch.name)
        self._ids: list[str] = []
        self._submit_errors: list[str] = []
        self._replacing = True
        self._submitting: set[asyncio.subprocess.Process] = set()
        self._asked, self._status = -math.inf, ""

    def followed(self, job_class: Any) -> type:
        jobs = self

        class Followed(job_class):
            async def start(self) -> None:
                try:
                    await super().start()
                except (OSError, RuntimeError, ValueError) as error:
                    # Dask submits in the background, and would only log this.
                    jobs._submit_errors.append(str(error))
                    if len(jobs._ids) >= jobs.wanted:
                        log.warning("Could not submit a job: %s", jobs._submit_errors[-1])
                    return
                jobs._launch.at_exit(*shlex.split(self.cancel_command), self.job_id)
                jobs._ids.append(self.job_id)
                log.info("Submitted job %s", self.job_id)

            async def _submit_job(self, script: str) -> str:
                # dask-jobqueue's own throws away what bsub says when it refuses.
                piped = getattr(self, "use_stdin", False)
                command = [*shlex.split(self.submit_command), *[script] * (not piped)]
                text = Path(script).read_bytes() if piped else b""
                return await jobs._submit(command, text)

            async def close(self) -> None:
                await super().close()
                self.status = Status.closed  # the cluster checks this as it closes
                if jobs._replacing:  # so Dask has given up on this job's worker
                    log.info("Job %s has lost its worker, and is replaced", self.job_id)
                    jobs.cluster.scale(jobs=jobs.wanted)

        return Followed

    async def _submit(self, command: list[str], text: bytes) -> str:
        """Runs sbatch, qsub or bsub. Gives its output, or raises with all that it said."""
        pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        variables = _submit_variables(self._profile)
        process = await asyncio.create_subprocess_exec(*command, env=variables, **pipes)
        self._submitting.add(process)
        out, errors = (each.decode(errors="replace") for each in await process.communicate(text))
        self._submitting.remove(process)
        if status := process.returncode:
            raise RuntimeError(
                (errors + out).strip() or f"{command[0]} ended with status {status}."
            )
        return out

    def stop_replacing(self) -> None:
        self._replacing = False

    def stop_submitting(self) -> None:
        """Kill pending submissions: bsub retries while its daemon is down, even after the run."""
        for process in list(self._submitting):
            with suppress(ProcessLookupError):
                process.kill()

    def status(self) -> str:
        if self._submit_errors:
            raise InputError(f"Could not submit a job: {self._submit_errors[0]}")
        due = time.monotonic() - self._asked >= ASK_SECONDS
        if due and self._profile.launcher == "slurm" and len(self._ids) >= self.wanted:
            self._asked = time.monotonic()
            if (states := self._slurm_states()) is not None:
                needed = self._profile.min_workers or self._profile.workers
                left = len(states) * self._profile.workers_per_job
                if left < min(needed, self._profile.workers):
                    said = context.last_log(self._folder)
                    raise TrainingError(f"A job ended before the run began. {said}")
                self._status = ", ".join(f"{n} {state}" for state, n in Counter(states).items())
        return self._status

    def last_log(self) -> str:
        waiting = self._status and "running" not in self._status
        return "" if waiting else context.last_log(self._folder)

    def wait_until_gone(self) -> None:
        """Wait for cancelled jobs to leave SLURM's queue, as they do once their processes end."""
        deadline = time.monotonic() + LEAVE_SECONDS
        while self._ids and self._slurm_states() and time.monotonic() < deadline:
            time.sleep(0.5)

    def _slurm_states(self) -> list[str] | None:
        """The states of this launch's jobs in the queue; None if squeue fails."""
        command = ["squeue", "--noheader", "--me", "--format=%A %T %r"]
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.run(
                command, capture_output=True, text=True, check=True, timeout=LEAVE_SECONDS
            )
            rows = [line.split(" ", 2) for line in listed.stdout.splitlines()]
            return [
                f"pending ({reason})" if state == "PENDING" and reason != "None" else state.lower()
                for job, state, reason in rows
                if job in self._ids
            ]
        return None


def _cluster_class(profile: Queue) -> Any:
    handler = signal.getsignal(signal.SIGINT)
    package = context.require_package("dask_jobqueue", "jobqueue")
    signal.signal(signal.SIGINT, handler)  # its import makes Ctrl-C exit with status 0
    return getattr(package, f"{profile.launcher.upper()}Cluster")


def _submit_variables(profile: Queue) -> dict[str, str]:
    """This environment, less the variables that sbatch would take over the script's own lines."""
    ours = ["JOB_NAME", "OUTPUT", "ERROR", "TIMELIMIT", "MEM_PER_NODE", "MEM_PER_CPU"]
    ours += ["MEM_PER_GPU", *["GRES"] * profile.gpu]
    ours += ["PARTITION"] * bool(profile.queue) + ["ACCOUNT"] * bool(profile.account)
    hidden = {f"SBATCH_{name}" for name in ours}
    return {name: value for name, value in os.environ.items() if name not in hidden}


def _overriding_site(profile: Queue) -> dask.config.set:
    """Unsets the keys of a site's jobqueue.yaml that would win over the profile."""
    keys = ["job-cpu", "ncpus", "mem", "log-directory"]
    keys += ["interface"] * bool(profile.worker_interface)
    return dask.config.set({f"jobqueue.{profile.launcher}.{key}": None for key in keys})


def _job_options(profile: Queue, name: str) -> dict[str, Any]:
    folder, count = context.shared_folder(profile, name), profile.workers_per_job
    if not WORD.fullmatch(str(folder)):
        raise InputError(
            f"A queue cannot take the path {folder.parent}. Set folder in the profile to one of "
            "letters, digits and . _ - only."
        )
    options = {
        "job_name": name,
        "queue": profile.queue,
        "processes": count,
        "cores": count * profile.threads,
        "memory": f"{count * profile.memory}B",
        "shebang": "#!/bin/bash",
        "job_script_prologue": context.shell_lines(profile),
        "python": context.python_in_shell(profile),
        "worker_command": context.WORKER,
        "worker_extra_args": context.worker_flags(profile, count),
    }
    own, directives = _own_options(profile, folder)
    prefix = PREFIXES[profile.launcher]
    directives += [each.strip().removeprefix(prefix).strip() for each in profile.directives]
    return options | own | {"job_extra_directives": directives}


def _own_options(profile: Queue, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """The job options and directives that SLURM, PBS and LSF spell differently."""
    count = profile.workers_per_job
    hours, minutes = divmod(math.ceil(profile.walltime / 60), 60)
    clock, megabytes = f"{hours:02}:{minutes:02}", math.ceil(count * profile.memory / 2**20)
    if profile.launcher == "lsf":
        gpus = f'-gpu "num={count}:j_exclusive=yes"'  # or other jobs get the same ones
        directives = [f"-o {folder}/job-%J.log", *[gpus] * profile.gpu]
        return {"walltime": clock, "project": profile.account}, directives
    options = {"walltime": f"{clock}:00", "account": profile.account}
    if profile.launcher == "pbs":
        resources = f"select=1:ncpus={count * profile.threads}:mem={megabytes}MB"
        resources += f":ngpus={count}" * profile.gpu
        return options | {"resource_spec": resources}, ["-j oe", f"-o {folder}/"]
    directives = [f"-o {folder}/job-%j.log", *[f"--gres=gpu:{count}"] * profile.gpu]
    return options | {"job_mem": f"{megabytes}M"}, directives
