"""Runs `gnndask`, in this process or as a process of its own."""

import io
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from gnndask.cli.main import main

COMMAND = [sys.executable, "-m", "gnndask"]
ROOT = Path(__file__).parents[2]
PATIENCE = 180  # seconds; only a test that fails waits this long


def gnndask(*arguments):
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    argv = ["gnndask", *map(str, arguments)]
    try:
        with patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
            main()
    except SystemExit as end:
        return subprocess.CompletedProcess(argv, end.code, out.getvalue(), err.getvalue())
    finally:
        signal.signal(signal.SIGTERM, handler)


def environment(**changes):
    """With the checkout on the path, for the modules under tests/."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | changes


def heed_signals():
    """A shell's background jobs inherit an ignored SIGINT, and nohup's an ignored SIGHUP."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def started(*arguments, **changes):
    """The command as the leader of a process group, as a shell starts it."""
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        env=environment(**changes),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=heed_signals,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def wait_for_epochs(process, out, epochs=2):
    def written():
        assert process.poll() is None, process.communicate()
        with suppress(FileNotFoundError):
            return (out / "metrics.jsonl").read_text().count("\n") >= epochs

    wait_until(written)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
