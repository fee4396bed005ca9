"""Which operating systems gnndask runs on."""

import sys

from gnndask.errors import InputError


def refuse_windows() -> None:
    """Run folders and launchers rest on POSIX locks, signals and shells."""
    if sys.platform == "win32":
        raise InputError(
            "gnndask does not run on Windows itself. Install it in Linux under WSL 2: "
            "https://learn.microsoft.com/windows/wsl/install"
        )
