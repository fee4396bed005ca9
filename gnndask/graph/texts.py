"""A column of strings that can be memory-mapped."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from gnndask.graph.rows import LazyRows


class Texts(LazyRows):
    """Strings as UTF-8 bytes laid end to end. A slice or `np.asarray` gives an array of `str`."""

    def __init__(self, offsets: np.ndarray, utf8: np.ndarray) -> None:
        self.offsets, self.utf8 = offsets, utf8
        self.shape, self.dtype = (len(offsets) - 1,), np.dtype(object)

    @staticmethod
    def of(strings: Iterable[str]) -> Texts:
        utf8 = bytearray()

        def append(text: str) -> int:
            utf8.extend(text.encode(errors="replace"))
            return len(utf8)

        ends = np.fromiter(map(append, strings), np.int64)
        return Texts(np.concatenate([[0], ends]), np.frombuffer(utf8, np.uint8))

    def read(self, start: int, stop: int) -> np.ndarray:
        offsets = np.asarray(self.offsets[start : stop + 1])
        utf8 = self.utf8[int(offsets[0]) : int(offsets[-1])].tobytes()
        spans = pairwise((offsets - offsets[0]).tolist())
        strings = (utf8[first:last].decode(errors="replace") for first, last in spans)
        return np.fromiter(strings, object, stop - start)
