"""Cleans up after this process however it ends, `kill -9` included."""

import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

TIMEOUT_SECONDS = 30

# It collects commands until the pipe closes, which the system does when this process dies.
SCRIPT = 'trap "" HUP INT TERM; eval "$(command -p cat)"'

AtExit = Callable[..., None]


@contextmanager
def exit_commands() -> Iterator[AtExit]:
    """Yield a function that registers a command to run when the block or the process ends."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of a signal to the whole group
    )
    assert process.stdin is not None
    pipe = process.stdin

    def at_exit(*words: object) -> None:
        pipe.write(f"{shlex.join(map(str, words))}\n".encode(errors="surrogateescape"))
        pipe.flush()

    try:
        yield at_exit
    finally:
        pipe.close()
        with suppress(subprocess.TimeoutExpired):  # it goes on by itself
            process.wait(TIMEOUT_SECONDS)
