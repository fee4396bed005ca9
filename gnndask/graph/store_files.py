"""Access to a store's files, with the checks that keep a damaged one from reaching a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.mapped_files import Stats, watch
from gnndask.graph.npy import map_npy

Shape = tuple[int | None, ...]  # None stands for any length


@dataclass(frozen=True)
class Values:
    """The range that an array's values keep to. Offsets also ascend from one end to the other."""

    least: float
    most: float
    offsets: bool = False
    once: bool = False  # each value of the range appears once; checked by their sum

    def check(self, values: np.ndarray, origin: str, first: bool = True, last: bool = True) -> None:
        """Raise if `values` are out of range. `first`, `last`: they reach the array's ends."""
        if values.size == 0:
            return
        sound = self.least <= values.min() and values.max() <= self.most
        if self.offsets:
            sound &= bool(np.all(values[:-1] <= values[1:]))
            sound &= not (first and values[0] != self.least)
            sound &= not (last and values[-1] != self.most)
        if self.once and first and last:
            sound &= 2 * int(values.sum(dtype=np.int64)) == (self.least + self.most) * len(values)
        if not sound:
            rule = "ascend" if self.offsets else "run" if self.once else "lie in the range"
            raise InputError(
                f"{origin} is damaged: its values should {rule} from {self.least:,} to "
                f"{self.most:,}. Prepare the store again."
            )


class StoreFiles(Protocol):
    """A store's files, on a local disk or behind fsspec."""

    location: str

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes: ...

    def size(self, name: str) -> int: ...

    def stamp(self, name: str) -> str:
        """Text that changes when the file is written to."""

    def array(self, name: str, shape: Shape, dtype: str, values: Values | None = None) -> Any: ...

    def sparse(self, values: Any, columns: Any, offsets: Any, width: int) -> Any: ...


def check_layout(found: Any, row_major: bool, shape: Shape, dtype: str, origin: str) -> None:
    fits = len(found.shape) == len(shape) and all(
        wanted in (None, size) for size, wanted in zip(found.shape, shape, strict=True)
    )
    if not (fits and row_major and found.dtype == np.dtype(dtype)):
        raise InputError(
            f"{origin} does not belong to this store: it holds {found.dtype} {found.shape}, not "
            f"{np.dtype(dtype)} {shape} in rows. Prepare the store again."
        )


class LocalFiles:
    """A store's files in a folder, whose arrays are memory-mapped."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.location = folder, str(folder)
        self.mapped: Stats = {}

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        with (self.folder / name).open("rb") as file:
            start = file.seek(start or 0)
            return file.read(-1 if stop is None else stop - start)

    def size(self, name: str) -> int:
        return (self.folder / name).stat().st_size

    def stamp(self, name: str) -> str:
        return str((self.folder / name).stat().st_mtime_ns)

    def array(self, name: str, shape: Shape, dtype: str, values: Values | None = None) -> Any:
        path = self.folder / f"{name}.npy"
        self.mapped[path] = watch(path)
        array = map_npy(path)
        check_layout(array, array.flags.c_contiguous, shape, dtype, str(path))
        if values is not None:
            values.check(array, str(path))
        return array

    def sparse(self, values: Any, columns: Any, offsets: Any, width: int) -> Any:
        from scipy.sparse import csr_array

        return csr_array((values, columns, offsets), shape=(len(offsets) - 1, width))
