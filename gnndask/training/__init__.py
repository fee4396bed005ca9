"""Training and prediction, in one process or on a cluster."""

import sys

from gnndask.errors import InputError

if sys.platform == "win32":  # run folders and launchers rest on POSIX locks, signals and shells
    raise InputError(
        "gnndask does not run on Windows itself. Install it in Linux under WSL 2: "
        "https://learn.microsoft.com/windows/wsl/install"
    )
