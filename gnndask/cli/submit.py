"""`gnndask submit`."""

import shlex
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from gnndask.cli.flags import TRAIN_OPTIONS, Config, Data, split_model, with_flags
from gnndask.cli.progress import showing_messages
from gnndask.cli.train import run_training
from gnndask.cli.tune import request_of, run_search
from gnndask.cluster.launch.profile import (
    Cuda,
    Kubernetes,
    Local,
    Profile,
    Queue,
    Remote,
    read_profile,
)
from gnndask.errors import InputError
from gnndask.options import flag, pick, refuse_unknown
from gnndask.training.settings import Placement, Settings
from gnndask.tuning.settings import SearchOptions


@with_flags(*TRAIN_OPTIONS, SearchOptions)
def submit(
    profile: Annotated[Path, typer.Argument(help="A TOML file, such as those in launch/.")],
    data: Data,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the job script or manifest, and stop.")
    ] = False,
    **options: Any,
) -> None:
    """Start the cluster that a profile describes, train on it, and shut it down.

    With --trials, --time-limit or --space, it searches as gnndask tune does.
    """
    cluster, options = combine(profile, options)
    command = "tune" if pick(options, SearchOptions) else "train"
    if isinstance(cluster, Local):
        if dry_run:
            flags = (f"{flag(name)}={value}" for name, value in pick(options, Placement).items())
            print(f"No job script: it runs as gnndask {command} does with {shlex.join(flags)}")
        else:
            (run_search if command == "tune" else run_training)(data, options)
        return

    from gnndask.cluster.launch.launchers import describe, launched

    described = describe(cluster)  # it also finds what is wrong with the profile
    if isinstance(cluster, Remote) and cluster.memory:  # a dry run's stdout is the script alone
        print(f"memory in {profile} is {cluster.memory:,} bytes for each worker.", file=sys.stderr)
    if dry_run:
        print(described)
        return
    wait = Placement.among(options).worker_wait
    if command == "tune":
        run_search(data, options, lambda: launched(cluster, wait))
        return
    with ExitStack() as stack:
        client = None
        if _has_work(data, options, cluster):
            with showing_messages():
                client = stack.enter_context(launched(cluster, wait))
        run_training(data, options, client)


def combine(path: Path, given: dict[str, Any]) -> tuple[Profile, dict[str, Any]]:
    """The profile with what the options change in it, and the options to train with."""
    profile = read_profile(path)
    owners = (owner for owner in (*TRAIN_OPTIONS, SearchOptions) if owner is not Config)
    refuse_unknown(profile.train, *owners, where=f" under [train] in {path}")
    options = profile.train | given
    for name in ("scheduler", "scheduler_file"):
        if name in options:
            raise InputError(f"submit starts its own cluster. For {flag(name)}, use gnndask train.")
    if pick(options, SearchOptions):
        request_of(options)
    else:
        split_model(options)
        Settings.among(options)
    placement = Placement.among(options)

    changes: dict[str, Any] = {"threads": placement.threads or profile.threads}
    if placement.workers:
        if not hasattr(profile, "workers"):
            raise InputError(f"--workers cannot change {path}: its machines set their number.")
        changes["workers"] = options.pop("workers")
    if isinstance(profile, Remote):
        # Never "auto": a worker could take a GPU that it sees but that the queue gave to another.
        changes["gpu"] = profile.gpu if placement.device == "auto" else placement.device == "cuda"
        options["device"] = "cuda" if changes["gpu"] else "cpu"
    elif isinstance(profile, Cuda):
        if placement.device == "cpu":
            raise InputError(f"{path} starts a worker for each GPU, and --device is cpu.")
        options["device"] = "cuda"
    profile = replace(profile, **changes)
    if isinstance(profile, Local):
        options |= {"workers": profile.workers}
        options |= {"threads": profile.threads} if profile.threads else {}
    return profile, options


def _has_work(data: str, options: dict[str, Any], profile: Profile) -> bool:
    """Whether the run is unfinished. It checks the data, folder and memory before any queueing."""
    from gnndask.forecast.least_memory import refuse_small_workers
    from gnndask.runs.folder import RunFolder
    from gnndask.training.recording.recorder import Recorder
    from gnndask.training.setting_up import set_up

    model, options = split_model(options)
    setup = set_up(model, data, options)
    if out := setup.settings["out"]:
        with closing(RunFolder(out)) as folder:
            if Recorder(setup.job, setup.graph, setup.settings, folder).ended_before():
                return False
    if isinstance(profile, Queue | Kubernetes):  # the others' workers start at once, and check
        refuse_small_workers(setup, profile.workers, profile.threads, profile.memory)
    return True
