"""Named arrays in a folder of `.npy` files or in one `.npz`, read only when asked for."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.npy import PickledArrayError, map_npy, read_header

READ_BYTES = 1 << 24
_DIRECTORY_ENTRY = b"PK\x01\x02"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


class ArrayFiles:
    """The arrays of a folder or an `.npz`, by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_dir():
            self.names = {file.stem for file in path.glob("*.npy")}
        else:
            with open_zip(path) as archive:
                self.names = {name[:-4] for name in archive.namelist() if name.endswith(".npy")}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def get(self, name: str) -> np.ndarray | None:
        return self[name] if name in self.names else None

    def is_pickled(self, name: str) -> bool:
        try:
            self[name]
        except PickledArrayError:
            return True
        return False

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(f"{self.path} has no array named {name!r}.")
        if self.path.is_dir():
            return map_npy(self.path / f"{name}.npy")
        origin = f"{self.path}: {name}"
        with open_zip(self.path) as archive, archive.open(f"{name}.npy") as file:
            header = read_header(file, archive.getinfo(f"{name}.npy").file_size, origin)
            check_memory(header.data_bytes, f"Unpacking {origin}")
            data = bytearray()  # grows with what is there, not with what the header claims
            while block := file.read(READ_BYTES):
                data += block
        if len(data) != header.data_bytes:
            raise InputError(f"{origin} is cut off.")
        values = np.frombuffer(data, header.dtype)
        return values.reshape(header.shape, order="F" if header.fortran_order else "C")


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive, within the size limit. Damage found while reading is an `InputError`."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                check_limit("unpacked bytes", size, str(path))
                _check_directory(archive)
                yield archive
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} is cut off, damaged or not a zip archive: {error}") from None


def _check_directory(archive: zipfile.ZipFile) -> None:
    """Check a zip's directory, which has no checksum: damage could hide an optional array."""
    for member in archive.infolist():
        archive.open(member).close()  # compares the name with the member's own header
        if _DIRECTORY_ENTRY in member.comment + member.extra:
            raise zipfile.BadZipFile("one entry of its directory runs into the next")
