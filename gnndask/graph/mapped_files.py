"""Notices when a memory-mapped file is changed in place.

Reading a page that has been cut off the file raises SIGBUS. No code can go on from there, and
Python's own handlers would never run, so a native one names the file and ends the process.
"""

import ctypes
import os
import signal
import threading
from functools import cache
from pathlib import Path

Stats = dict[Path, os.stat_result]

_watched: Stats = {}
_ending = threading.Lock()  # several threads may fault at once


def watch(path: Path) -> os.stat_result:
    """Record a file's state before it is mapped, and install the SIGBUS handler."""
    _install_handler()
    _watched[path] = stat = path.stat()
    return stat


def changed_in_place(stats: Stats) -> Stats:
    """The new `stat` of each file that was changed in place.

    A file that was moved, removed or replaced is still mapped as it was, so it does not count.
    """
    changed = {}
    for path, then in list(stats.items()):
        try:
            now = path.stat()
        except OSError:
            continue
        same = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        if os.path.samestat(now, then) and not same:
            changed[path] = now
    return changed


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_bus_error(number: int) -> None:
    with _ending:
        for path in reversed(changed_in_place(_watched)):
            message = (
                f"Error: {path} was cut short while it was in use. Put the store back, or prepare "
                "it again. --resume goes on from a run's last checkpoint.\n"
            )
            try:
                os.write(2, os.fsencode(message))
            finally:
                os._exit(2)
        _set_handler(_install_handler())
        signal.raise_signal(number)


@cache
def _install_handler() -> int | None:
    """Install the SIGBUS handler once, and return the previous one."""
    return _set_handler(_on_bus_error)


def _set_handler(handler: object) -> int | None:
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    return signature(("signal", ctypes.CDLL(None)))(signal.SIGBUS, handler)
