"""Reads the arrays that `torch.save` wrote, with no PyTorch and without running the pickle."""

from __future__ import annotations

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.graph.limits import check_memory
from gnndask.readers.pickles import TORCH_STORAGES, Tensor, built, refusing, unpickle

HEADERS = 3  # pickles before the content, in the format of before PyTorch 1.6


def read_torch_arrays(path: Path) -> dict[str, np.ndarray]:
    """The NumPy arrays and the tensors of a saved dict. Its other entries are left out."""
    with refusing(path):
        found, storages = _from_archive(path) if zipfile.is_zipfile(path) else _from_stream(path)
        values = {
            str(name): _tensor(value, storages) if isinstance(value, Tensor) else built(value)
            for name, value in found.items()
        }
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _from_archive(path: Path) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        check_memory(sum(each.file_size for each in archive.infolist()), f"Reading {path}")
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    storages = {name.removeprefix("data/"): data for name, data in files.items()}
    return unpickle(io.BytesIO(files["data.pkl"])), storages


def _from_stream(path: Path) -> tuple[Any, dict[str, bytes]]:
    """The content is followed by its storages' keys, and then by each one's length and bytes."""
    file, storages = io.BytesIO(path.read_bytes()), {}
    *_, found, keys = (unpickle(file) for _ in range(HEADERS + 2))
    used = [value.arguments[0] for value in found.values() if isinstance(value, Tensor)]
    sizes = {storage[2]: _dtype(storage).itemsize for storage in used}
    for key in keys:
        storages[key] = file.read(int.from_bytes(file.read(8), "little") * sizes[key])
    return found, storages


def _dtype(storage: tuple[Any, ...]) -> np.dtype:
    return np.dtype(TORCH_STORAGES[storage[1].__name__])


def _tensor(record: Tensor, storages: dict[str, bytes]) -> np.ndarray:
    """NumPy refuses a view that reaches beyond the storage."""
    storage, offset, shape, strides, *_ = record.arguments
    dtype, data = _dtype(storage), storages[storage[2]]
    if math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError("a tensor claims more numbers than it holds")
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps)
