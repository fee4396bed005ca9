"""Arrays that are read a range of rows at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

BLOCK_VALUES = 1 << 21


def row_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Consecutive row ranges, each small enough for temporaries to cost nothing."""
    step = max(1, BLOCK_VALUES // max(1, math.prod(shape[1:])))
    for start in range(0, shape[0], step):
        yield slice(start, min(start + step, shape[0]))


class LazyRows(ABC):
    """Stands in for an array. A slice reads its own rows; any other index reads them all."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def read(self, start: int, stop: int) -> Any: ...

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Any:
        rows, *others = key if isinstance(key, tuple) else (key,)
        if isinstance(rows, int | np.integer):
            row = range(len(self))[rows]
            return self.read(row, row + 1)[(0, *others)]
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            block = self.read(start, max(start, stop))
            return block[(slice(None), *others)] if others else block
        return self.read(0, len(self))[key]

    def __iter__(self) -> Iterator[Any]:
        for block in row_blocks(self.shape):
            yield from self[block]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(0, len(self)), dtype)


class ReorderedRows(LazyRows):
    """`source[order]` as float32, so that features go from file to store without a whole copy."""

    def __init__(self, source: np.ndarray, order: np.ndarray) -> None:
        self.source, self.order = source, order
        self.shape, self.dtype = source.shape, np.dtype(np.float32)

    def read(self, start: int, stop: int) -> np.ndarray:
        order = self.order[start:stop]
        rows = np.empty((len(order), *self.shape[1:]), self.dtype)
        for block in row_blocks(rows.shape):
            rows[block] = self.source[order[block]]
        return rows
