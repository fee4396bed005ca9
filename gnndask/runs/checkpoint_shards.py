"""The files that hold a checkpoint's large arrays, such as those with tables of learned rows.

A shard is named after its content. So writing a checkpoint never touches the shards of the last
one, and a range that has not changed, or that two arrays share, is written once.
"""

import hashlib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from gnndask.runs.files import Guard, whole_file
from gnndask.runs.tensors import write_tensors
from gnndask.validation import require

SHARDS = "checkpoint-shards"  # a folder beside the checkpoint
SHARD_BYTES = 1 << 28


def is_large(array: np.ndarray) -> bool:
    return array.nbytes > SHARD_BYTES


def write_shards(array: np.ndarray, folder: Path, guard: Guard) -> list[str]:
    """Write an array's numbers, in order, and give the names of their files."""
    names, flat, step = [], array.reshape(-1), SHARD_BYTES // array.itemsize
    for start in range(0, len(flat), step):
        names.append(_name(values := flat[start : start + step]))
        if not (folder / names[-1]).exists():
            with whole_file(folder / names[-1], guard) as scratch:
                folder.mkdir(exist_ok=True)
                write_tensors(scratch, {"values": values}, {})
    return names


def read_shards(names: Sequence[str], shape: Sequence[int], folder: Path, kept: bool) -> np.ndarray:
    """The array of these files, or an empty one unless it is `kept`. All are verified."""
    flat, start = np.empty(0, np.float32), 0
    for name in names:
        require(re.fullmatch(r"\w+\.safetensors", name) is not None, "it names an unknown shard")
        values = load_file(folder / name)["values"]
        require(_name(values) == name, f"its shard {name} changed after it was saved")
        if kept:
            flat = flat if start else np.empty(np.prod(shape), values.dtype)
            flat[start : (start := start + len(values))] = values
    return flat.reshape(shape) if kept else flat


def remove_other_shards(names: Collection[str], folder: Path, guard: Guard) -> None:
    guard()
    with suppress(OSError):  # there is no folder, or the next checkpoint tries again
        for path in folder.iterdir():
            if path.name not in names:
                path.unlink()


def _name(values: np.ndarray) -> str:
    return f"{hashlib.sha256(values.data).hexdigest()[:32]}.safetensors"
