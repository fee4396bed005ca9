"""`checkpoint.safetensors`: all that the next epoch depends on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open

from gnndask.errors import InputError
from gnndask.runs.checkpoint_shards import (
    SHARDS,
    is_large,
    read_shards,
    remove_other_shards,
    write_shards,
)
from gnndask.runs.files import Guard, refusing_damage, unguarded, whole_file
from gnndask.runs.tensors import map_tensor, write_tensors
from gnndask.runtime.job import WEIGHT_FIELDS, State

CHECKPOINT_VERSION, WITH_SHARDS = 1, 2
_STATES = ("state", "before_last")


class Checkpoint(NamedTuple):
    state: State
    identity: dict[str, Any]  # what a run that goes on from here must have in common with this
    recoveries: int = 0
    # The state one epoch earlier, if the last epoch was evaluated only for being the last.
    before_last: State | None = None


def write_checkpoint(checkpoint: Checkpoint, path: Path, guard: Guard = unguarded) -> None:
    description: dict[str, Any] = {"version": CHECKPOINT_VERSION, **checkpoint._asdict()}
    tensors: dict[str, np.ndarray] = {}
    for part in _STATES:
        if description[part] is not None:
            fields = description[part]._asdict()
            arrays = [name for name, value in fields.items() if isinstance(value, np.ndarray)]
            tensors |= {
                f"{part}.{name}": np.asarray(fields.pop(name), order="C") for name in arrays
            }
            description[part] = fields
    folder = path.with_name(SHARDS)
    shards: dict[str, dict[str, Any]] = {}
    for name in [name for name, array in tensors.items() if is_large(array)]:
        array = tensors.pop(name)
        shards[name] = {"files": write_shards(array, folder, guard), "shape": array.shape}
    description |= {"version": WITH_SHARDS, "shards": shards} if shards else {}
    text = json.dumps(description, default=np.generic.item)
    metadata = {"gnndask-checkpoint": text, "checksum": _checksum(text, sorted(tensors.items()))}
    with whole_file(path, guard) as scratch:
        write_tensors(scratch, tensors, metadata)
    remove_other_shards({file for each in shards.values() for file in each["files"]}, folder, guard)


def read_checkpoint(path: Path, weights: bool = True) -> Checkpoint:
    """Reads and verifies a checkpoint. `weights=False` leaves its weight arrays empty."""

    def read(name: str) -> tuple[str, np.ndarray]:
        tensor = map_tensor(path, name)
        part, field = name.split(".")
        kept = weights or field not in WEIGHT_FIELDS
        description[part][field] = tensor.copy() if kept else np.empty(0, tensor.dtype)
        return name, tensor

    with refusing_damage(f"{path} is not a whole gnndask checkpoint"):
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, list(file.keys())
            text = metadata["gnndask-checkpoint"]
            description = json.loads(text)
            if (version := description.pop("version")) not in (CHECKPOINT_VERSION, WITH_SHARDS):
                raise InputError(
                    f"{path} is a checkpoint of version {version!r}, and this release reads "
                    "versions 1 and 2. Resume with the release that wrote it."
                )
        if metadata["checksum"] != _checksum(text, map(read, sorted(names))):
            raise ValueError("it changed after it was saved")
        for name, shards in description.pop("shards", {}).items():
            part, field = name.split(".")
            kept = weights or field not in WEIGHT_FIELDS
            given = shards["files"], shards["shape"], path.with_name(SHARDS), kept
            description[part][field] = read_shards(*given)
        states = {part: State(**fields) for part in _STATES if (fields := description[part])}
        return Checkpoint(**description | states)


def _checksum(text: str, tensors: Iterable[tuple[str, np.ndarray]]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in tensors:
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
