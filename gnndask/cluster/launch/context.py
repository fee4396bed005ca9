"""What every launcher is given and gives back, and the parts that several of them need."""

import logging
import os
import secrets
import shlex
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from distributed import Client, Security

from gnndask.cluster.heartbeat_monitor import in_background
from gnndask.cluster.launch import keys
from gnndask.cluster.launch.cleanup import AtExit
from gnndask.cluster.launch.profile import Cuda, Remote, Shell
from gnndask.cluster.openssl import isolate_errors
from gnndask.errors import InputError, TrainingError

CLOSE_SECONDS = 10
WORKER = "gnndask.cluster.launch.worker"
ADDRESS = "SCHEDULER_ADDRESS"  # stands for what a dry run cannot know

Closable = TypeVar("Closable")


def new_name() -> str:
    return f"gnndask-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class ClusterLaunch:
    """One launch of a cluster: its name, its deadline, and what to clean up."""

    stack: ExitStack  # unwound when the run ends
    at_exit: AtExit  # run after that, or when this process is killed
    seconds: float  # how long to wait for the cluster
    name: str = field(default_factory=new_name)
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        isolate_errors()  # before a scheduler or a client starts in this process

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def closing(self, thing: Closable) -> Closable:
        """Close `thing` at the end, with a timeout and no error: the cluster may be frozen."""

        def close() -> None:
            with suppress(Exception):
                in_background(thing.close).result(CLOSE_SECONDS)  # type: ignore[attr-defined]

        self.stack.callback(close)
        return thing

    def cluster_here(self, make: Callable[..., Closable], **options: Any) -> Closable:
        """Start a cluster whose scheduler is in this process, and close it at the end."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            try:
                cluster = self.closing(make(silence_logs=logging.CRITICAL, **options))
            except RuntimeError as error:
                raise InputError(f"The scheduler did not start. {error}") from None
        # Dask's exit hook would race a close that outlasted its timeout, and print a traceback.
        cluster.shutdown_on_close = False  # type: ignore[attr-defined]
        return cluster

    def connect(self, cluster: Any, **options: Any) -> Client:
        return self.closing(Client(cluster, set_as_default=False, **options))


@dataclass(frozen=True)
class Started:
    """A cluster whose scheduler is up, and whose workers may still be joining."""

    client: Client
    workers: int  # that were asked for
    dashboard: str  # host and port, as this machine reaches it
    # What holds the workers up. It raises a TrainingError once they can no longer come.
    status: Callable[[], str] = str
    # Where to look if they do not come.
    log_tail: Callable[[], str] = str


def require_package(name: str, extra: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        problem = "is not installed" if error.name == name else f"does not load ({error})"
        raise InputError(
            f"This profile needs {name.replace('_', '-')}, which {problem}. "
            f"In gnndask's folder, pip install '.[{extra}]'."
        ) from None


def require_program(name: str, advice: str) -> None:
    if not shutil.which(name):
        raise InputError(f"This profile needs {name}, which is not on the PATH. {advice}")


def protocol(profile: Remote) -> str:
    return "tls://" if profile.tls else "tcp://"


def shell_lines(profile: Shell) -> list[str]:
    """The profile's `setup` lines, then exports of its variables with their values quoted."""
    exports = (f"export {name}={shlex.quote(text)}" for name, text in profile.env.items())
    return [*profile.setup, *exports]


def python_in_shell(profile: Shell) -> str:
    """The shell command for Python, with -P so that no file of the working folder is imported."""
    path = profile.python or sys.executable
    home = "~/" if path.startswith("~/") else ""
    return f"exec {home}{shlex.quote(path.removeprefix(home))} -P"


def worker_flags(profile: Remote, count: int) -> list[str]:
    flags = ["--nworkers", str(count), *["--gpu"] * profile.gpu]
    if isinstance(profile, Shell) and profile.worker_interface:
        flags += ["--interface", profile.worker_interface]
    return flags


def shared_folder(profile: Shell, name: str) -> Path:
    return Path(os.path.expanduser(profile.folder), name).absolute()  # noqa: PTH111


def share_keys(profile: Shell, launch: ClusterLaunch) -> Security:
    """Makes the launch's folder, where workers find the keys and leave their logs."""
    folder = shared_folder(profile, launch.name)
    launch.at_exit("rm", "-f", "--", folder / keys.FILE)
    launch.at_exit("rmdir", "--", folder)  # unless it has logs
    keys.make_private_folder(folder)
    if profile.tls:
        keys.write_keys(folder / keys.FILE, "".join(keys.new_keys()))

    def keep_logs_of_failure(_: object, error: BaseException | None, __: object) -> None:
        if not isinstance(error, TrainingError):
            launch.at_exit("rm", "-rf", "--", folder)
        elif _logs(folder):
            raise TrainingError(f"{error}\nThe workers' logs are in {folder}") from error

    launch.stack.push(keep_logs_of_failure)
    return shared_security(profile, launch.name)


def shared_security(profile: Shell, name: str) -> Security:
    if not profile.tls:
        return Security(require_encryption=False)
    return Security(**keys.security_options(str(shared_folder(profile, name) / keys.FILE)))


def last_log(folder: Path) -> str:
    if not (logs := _logs(folder)):
        return f"No worker has written a log in {folder}, which every node must see."
    newest = max(logs, key=lambda path: path.stat().st_mtime)
    return f"{newest.name} ends:\n{newest.read_text(errors='replace')[-1500:].rstrip()}"


def dashboard_of(profile: Remote | Cuda, cluster: Any) -> str:
    """The dashboard's host and real port, which is another if the profile's was in use."""
    return (
        f"{profile.dashboard.partition(':')[0]}:{cluster.scheduler_info['services']['dashboard']}"
    )


def _logs(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if path.name != keys.FILE and path.stat().st_size]
