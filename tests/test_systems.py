"""No Windows takes part: a process only claims to be on it."""

import subprocess
import sys

import pytest

from tests.cli.commands import environment

AS_ON_WINDOWS = """
import runpy, signal, sys
import gnndask
sys.platform, sys.modules["fcntl"] = "win32", None
del signal.SIGHUP
"""


@pytest.mark.parametrize(
    ("code", "status", "start"),
    [
        ("runpy.run_module('gnndask', run_name='__main__')", 2, "Error: "),
        ("gnndask.train", 1, "gnndask.errors.InputError: "),
    ],
)
def test_windows_is_pointed_to_wsl(code, status, start):
    command = [sys.executable, "-c", AS_ON_WINDOWS + code]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == status
    assert done.stderr.splitlines()[-1].startswith(f"{start}gnndask does not run on Windows")
