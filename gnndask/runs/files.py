"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gnndask.errors import InputError

PARTIAL = ".partial-"


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten. Choose another name.")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Gives a scratch path to write, which then takes the place of `path`."""
    scratch = path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if scratch.parent.is_dir():
            scratch.unlink(missing_ok=True)
