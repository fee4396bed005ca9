"""Workers on every node of the SLURM allocation that this process is in, as one job step."""

import os
import shlex
import subprocess
from contextlib import suppress

from distributed import LocalCluster

from gnndask.cluster.launch import context, keys
from gnndask.cluster.launch.context import ClusterLaunch, Started
from gnndask.cluster.launch.network import address_of
from gnndask.cluster.launch.profile import Allocation
from gnndask.errors import InputError, TrainingError


def describe(profile: Allocation) -> str:
    nodes = os.environ.get("SLURM_JOB_NUM_NODES", "NODES")
    return shlex.join(_step(profile, context.new_name(), nodes, context.ADDRESS))


def start(profile: Allocation, launch: ClusterLaunch) -> Started:
    if not (nodes := os.environ.get("SLURM_JOB_NUM_NODES")):
        raise InputError("An srun profile runs inside an allocation: start it by sbatch or salloc.")
    context.require_program("srun", "Run it on a node of the allocation.")
    host = address_of(profile.interface)
    security = context.share_keys(profile, launch)
    cluster = launch.cluster_here(
        LocalCluster,
        n_workers=0,
        host=host,
        protocol=context.protocol(profile),
        security=security,
        dashboard_address=profile.dashboard,
    )
    folder = context.shared_folder(profile, launch.name)
    with (folder / "srun.log").open("wb") as output:
        # In a session of its own, so that Ctrl-C lets the run save before its workers go.
        step = subprocess.Popen(
            _step(profile, launch.name, nodes, cluster.scheduler_address),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    launch.stack.callback(_stop, step)

    def status() -> str:
        if step.poll() is not None:
            raise TrainingError(f"srun ended before the run began. {context.last_log(folder)}")
        return ""

    return Started(
        launch.connect(cluster, security=security, direct_to_workers=True),
        int(nodes) * profile.workers_per_node,
        context.dashboard_of(profile, cluster),
        status,
        lambda: context.last_log(folder),
    )


def _step(profile: Allocation, name: str, nodes: str, address: str) -> list[str]:
    flags = [address, *context.worker_flags(profile, profile.workers_per_node)]
    if profile.threads:
        flags += ["--nthreads", str(profile.threads)]
    if profile.memory:
        flags += ["--memory-limit", f"{profile.memory}B"]
    if profile.tls:
        flags += ["--tls-key", str(context.shared_folder(profile, name) / keys.FILE)]
    command = f"{context.python_in_shell(profile)} -m {context.WORKER} {shlex.join(flags)}"
    return [
        *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
        *("--whole", "--cpu-bind=none", "--label"),
        *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),  # the run outlives a node
        *("bash", "-c", "\n".join([*context.shell_lines(profile), command])),
    ]


def _stop(step: subprocess.Popen[bytes]) -> None:
    step.terminate()
    with suppress(subprocess.TimeoutExpired):
        step.wait(context.CLOSE_SECONDS)
