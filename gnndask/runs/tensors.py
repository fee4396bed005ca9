"""Safetensors files, without copies of their arrays, which would break a memory budget.

The library's `save` holds up to three, and its `save_file` hides the cause of a failed write.
"""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

_KINDS = {"f": "F", "i": "I", "u": "U"}


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], metadata: dict[str, str]) -> None:
    """Write a safetensors file. The same arguments give the same bytes."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # all stay aligned
    header: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    start = 0
    for name in names:
        array = tensors[name]
        kind = "BOOL" if array.dtype == bool else f"{_KINDS[array.dtype.kind]}{8 * array.itemsize}"
        span = start, start + array.nbytes
        header[name], start = {"dtype": kind, "shape": array.shape, "data_offsets": span}, span[1]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for array in map(tensors.__getitem__, names):
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).data)


def map_tensor(path: Path, name: str) -> np.ndarray:
    """A read-only view of one tensor, in a file that `safetensors.safe_open` has accepted."""
    with path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
    kind = entry["dtype"]
    dtype = np.dtype(bool if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}")
    return np.frombuffer(data[slice(*entry["data_offsets"])], dtype).reshape(entry["shape"])
