"""Reads configs and profiles as people type them: keys in any case, with - or _."""

import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gnndask.errors import InputError

LARGEST = 1 << 20  # bytes

IsValue = Callable[[str, dict[str, Any]], bool]  # of a table, given its name too


def read_toml(path: Path, kind: str, is_value: IsValue, example: str) -> dict[str, Any]:
    """A file's values by name. A heading only groups keys, unless `is_value` says so.

    For the messages, `kind` is what the file is, and `example` is a line of it that sets a text.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST + 1)
        if len(text) > LARGEST:
            raise ValueError("it is longer than 1 MB")
        entries = list(_entries(tomllib.loads(text), is_value))
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        hint = f" Text needs quotes, as in {example}." * str(error).startswith("Invalid value")
        raise InputError(f"Cannot read the {kind} {path}: {cause}.{hint}") from None
    return by_name(entries, path)


def by_name(entries: Iterable[tuple[str, Any]], path: Path | str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in entries:
        if _plain(name) in found:
            raise InputError(f"{path} sets {_plain(name)} twice.")
        found[_plain(name)] = value
    return found


def _entries(document: dict[str, Any], is_value: IsValue) -> Iterator[tuple[str, Any]]:
    for name, entry in document.items():
        if isinstance(entry, dict) and not is_value(_plain(name), entry):
            yield from _entries(entry, is_value)
        else:
            yield name, entry


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")
