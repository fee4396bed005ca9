"""A profile: a TOML file that names a launcher, its resources, and defaults for training."""

import difflib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from gnndask.cluster.launch import values
from gnndask.errors import InputError
from gnndask.toml_files import by_name, read_toml
from gnndask.validation import Rule

VERSION = 1
TABLES = ("train", "env", "pod")  # any other heading only groups keys
ALSO_OF_TRAINING = ("workers", "threads")

# What Dask's launchers and the queues call the same things, for the advice on an unknown key.
OTHER_NAMES = {
    "account": ("project",),
    "directives": ("job_extra", "job_extra_directives"),
    "gpu": ("gpus", "gres"),
    "launcher": ("cluster", "type", "kind", "backend"),
    "memory": ("mem", "memory_limit"),
    "queue": ("partition",),
    "setup": ("prologue", "job_script_prologue", "modules"),
    "threads": ("cores", "cpus", "cpus_per_task", "nthreads"),
    "walltime": ("time", "time_limit"),
    "workers": ("jobs", "nodes"),
}


def key(rule: Rule, default: Any = None, example: str = "") -> Any:
    """Declares a key of a profile. One with an `example` is required: the refusal shows it."""
    if isinstance(default, dict):
        return field(default_factory=dict, metadata={"rule": rule})
    return field(
        default=MISSING if example else default, metadata={"rule": rule, "example": example}
    )


@dataclass(frozen=True, kw_only=True)
class Profile:
    launcher: str
    train: dict[str, Any] = field(default_factory=dict)
    threads: int | None = key(values.count)  # per worker


@dataclass(frozen=True, kw_only=True)
class Local(Profile):
    workers: int = key(values.count, 1)


@dataclass(frozen=True, kw_only=True)
class Cuda(Profile):
    workers: int | None = key(values.count)  # by default, one per GPU
    dashboard: str = key(values.host_and_port, "127.0.0.1:8787")


@dataclass(frozen=True, kw_only=True)
class Remote(Profile):
    """Workers on other machines."""

    gpu: bool = key(values.switch, False)  # one for each worker
    memory: int | None = key(values.size)  # per worker
    min_workers: int | None = key(values.count)
    tls: bool = key(values.switch, True)
    dashboard: str = key(values.host_and_port, "127.0.0.1:8787")
    python: str | None = key(values.line)
    env: dict[str, str] = key(values.variables, {})


@dataclass(frozen=True, kw_only=True)
class Shell(Remote):
    """Workers that a shell starts."""

    interface: str = key(values.word, example='"auto", or a name such as "ib0" or "lo"')
    worker_interface: str | None = key(values.word)
    setup: tuple[str, ...] = key(values.lines, ())
    folder: str = key(values.line, "~/.gnndask")  # for keys and logs


@dataclass(frozen=True, kw_only=True)
class Ssh(Shell):
    hosts: tuple[str, ...] = key(values.hosts, example='["gpu1", "gpu2"]')
    workers_per_host: int = key(values.count, 1)
    identity_file: str | None = key(values.line)


@dataclass(frozen=True, kw_only=True)
class Allocation(Shell):
    workers_per_node: int = key(values.count, 1)


@dataclass(frozen=True, kw_only=True)
class Queue(Shell):
    workers: int = key(values.count, 1)
    workers_per_job: int = key(values.count, 1)
    threads: int = key(values.count, 1)
    memory: int = key(values.size, example='"32GB"')
    walltime: int = key(values.duration, example='"04:00:00"')
    queue: str | None = key(values.word)
    account: str | None = key(values.word)
    directives: tuple[str, ...] = key(values.lines, ())

    def __post_init__(self) -> None:
        if self.workers % self.workers_per_job:
            raise InputError(
                f"{self.workers} workers do not fill jobs of {self.workers_per_job} "
                "(workers_per_job)."
            )


@dataclass(frozen=True, kw_only=True)
class Kubernetes(Remote):
    image: str = key(values.word, example='"registry.example.org/gnndask:1"')
    workers: int = key(values.count, 1)
    threads: int = key(values.count, 1)
    memory: int = key(values.size, example='"32GB"')
    context: str | None = key(values.line)
    namespace: str | None = key(values.word)
    pod: dict[str, Any] = key(values.table, {})


LAUNCHERS: dict[str, type[Profile]] = {
    "local": Local,
    "dask-cuda": Cuda,
    "ssh": Ssh,
    "slurm": Queue,
    "pbs": Queue,
    "lsf": Queue,
    "srun": Allocation,
    "kubernetes": Kubernetes,
}


def read_profile(path: Path) -> Profile:
    """Reads a profile. Keys may be in any case, with - or _, at the top or under any heading."""
    given = read_toml(path, "profile", lambda name, _: name in TABLES, 'launcher = "slurm"')
    if (version := given.pop("version", VERSION)) != VERSION:
        raise InputError(f"{path} has version {version!r}, and this gnndask reads {VERSION}.")
    launcher = str(given.pop("launcher", "")).strip().lower().replace("_", "-")
    if launcher not in LAUNCHERS:
        has = f"launcher = {launcher!r}" if launcher else 'no line such as launcher = "slurm"'
        raise InputError(f"{path} has {has}. The launchers are {', '.join(LAUNCHERS)}.")
    if not isinstance(train := given.pop("train", {}), dict):
        raise InputError(f"train in {path} is a table of options: write it as [train].")

    declared = {each.name: each for each in fields(LAUNCHERS[launcher]) if each.metadata}
    train = by_name(train.items(), path)
    for name in train:
        if name in declared and name not in ALSO_OF_TRAINING:
            raise InputError(
                f"{name} in {path} is a key of the launcher, not an option of training. "
                "Move it above [train]."
            )
    read = {}
    for name, value in given.items():
        if name not in declared:
            advice = _advice(name, list(declared))
            raise InputError(f"A {launcher} profile has no key {name!r}, as {path} has. {advice}")
        read[name] = declared[name].metadata["rule"].read(value, f"{name} in {path}")
    for name, each in declared.items():
        if name not in read and (example := each.metadata.get("example")):
            raise InputError(f"{path} needs a line such as {name} = {example}.")
    return LAUNCHERS[launcher](launcher=launcher, train=train, **read)


def _advice(name: str, known: list[str]) -> str:
    close = [each for each in known if name in OTHER_NAMES.get(each, ())]
    close += difflib.get_close_matches(name, known, 1, cutoff=0.7)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Its keys are {', '.join(known)}; options of training go under [train]."
