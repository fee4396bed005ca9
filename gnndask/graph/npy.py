"""The header of a `.npy` file, checked against the file's size before it is believed."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from gnndask.errors import InputError


class PickledArrayError(InputError):
    """An array of Python objects."""


@dataclass(frozen=True)
class NpyHeader:
    """A `.npy` file's shape, layout and dtype, and where its values start."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    data_start: int

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(file: IO[bytes], size: int, origin: str) -> NpyHeader:
    """Read and check a `.npy` header, and leave `file` at the first value."""
    try:
        major, _ = np.lib.format.read_magic(file)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):  # about headers written by Python 2
            header = NpyHeader(*read(file), file.tell())
    except (ValueError, SyntaxError, TypeError, TokenError) as error:
        raise InputError(f"{origin} is not a NumPy array, or is damaged: {error}") from None
    if header.dtype.hasobject:
        raise PickledArrayError(
            f"{origin} holds pickled Python objects, which are never loaded because that can run "
            "code. Save it as an array of numbers or strings."
        )
    held = size - header.data_start
    if header.data_bytes != held or min(header.shape, default=0) < 0 or not header.dtype.itemsize:
        raise InputError(
            f"{origin} is cut off or damaged: its header promises {header.data_bytes:,} bytes "
            f"of shape {header.shape}, and it holds {held:,}."
        )
    return header


def map_npy(path: Path) -> np.ndarray:
    """The file's array, memory-mapped and read-only."""
    with path.open("rb") as file:
        header = read_header(file, path.stat().st_size, str(path))
        if header.data_bytes == 0:
            return np.empty(header.shape, header.dtype)
        shape = header.shape[::-1] if header.fortran_order else header.shape
        array = np.asarray(np.memmap(file, header.dtype, "r", header.data_start, shape))
    return array.T if header.fortran_order else array
