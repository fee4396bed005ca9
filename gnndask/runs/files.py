"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gnndask.errors import InputError

PARTIAL = ".partial-"

Guard = Callable[[], None]  # raises unless a path still leads to the folder that its writer locked


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten. Choose another name.")


def unguarded() -> None:
    """The guard of a folder that nobody has locked."""


@contextmanager
def whole_file(path: Path, guard: Guard = unguarded) -> Iterator[Path]:
    """Gives a scratch path to write, which then takes the place of `path`.

    A folder that takes the place of the guarded one, at any moment, has nothing replaced in it:
    the scratch file's name is in no other folder.
    """
    scratch = path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        guard()
        if guard is unguarded:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        guard()
        scratch.replace(path)
    except OSError as error:
        guard()
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if scratch.parent.is_dir():
            scratch.unlink(missing_ok=True)
