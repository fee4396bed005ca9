"""Cleans up after this process however it ends, `kill -9` included."""

import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

PATIENCE_SECONDS = 30

# It collects commands until the pipe closes, which the system does when this process dies.
SCRIPT = 'trap "" HUP INT TERM; eval "$(command -p cat)"'

Afterwards = Callable[..., None]


@contextmanager
def janitor() -> Iterator[Afterwards]:
    """Gives a function that takes the words of a command to run at the end."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of a signal to the whole group
    )
    assert process.stdin is not None
    pipe = process.stdin

    def afterwards(*words: object) -> None:
        pipe.write(f"{shlex.join(map(str, words))}\n".encode(errors="surrogateescape"))
        pipe.flush()

    try:
        yield afterwards
    finally:
        pipe.close()
        with suppress(subprocess.TimeoutExpired):  # it goes on by itself
            process.wait(PATIENCE_SECONDS)
