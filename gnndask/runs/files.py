"""Files that appear whole or not at all, and are refused if they are damaged."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from gnndask.errors import InputError

PARTIAL = ".partial-"
# What plain data of the wrong form raises when it is used, besides a ValueError.
MALFORMED = (AssertionError, AttributeError, LookupError, OverflowError, RecursionError, TypeError)

Guard = Callable[[], None]  # raises unless a path still leads to the folder that its writer locked


@contextmanager
def refusing_damage(verdict: str) -> Iterator[None]:
    """Turn what reading a damaged file raises into an InputError: the `verdict`, and why."""
    try:
        yield
    except InputError:
        raise
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(f"{verdict}: {error}.") from None
    except MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else repr(error)
        raise InputError(f"{verdict}: {reason}.") from None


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
