"""Launches of epilogues on their own. A recording merges consecutive small ones."""

import numpy as np

from gnndask.backends.cuda.arguments import (
    PackedEpilogue,
    address,
    matrix,
    pack_epilogue,
    pinned_matrix,
)
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.structs import pack
from gnndask.backends.cuda.tuning import MAP_COLUMNS, blocks_for
from gnndask.backends.protocol import Array

MAP_ROWS = Kernel("map.cu", "map_rows")
MAP_LIST_KERNEL = Kernel("map.cu", "map_list")

NO_EPILOGUE = pack_epilogue(())
SMALL_MAP = 4096  # elements: one block does as many in about the time that a launch takes


def only_slab(slabs: Array) -> Array:
    if slabs.shape[0] != 1:
        raise ValueError(f"a GPU holds rows in one slab, not {slabs.shape[0]}")
    return slabs[0]


def pack_map(source: Array, out: Array | None, start: int, index: Array | None) -> np.ndarray:
    rows, padded_width = (source if out is None else out).shape
    target = pack("Matrix") if out is None else matrix(out)
    sizes = start, rows, source.shape[1], padded_width
    return pack("Map", matrix(source), address(index, np.int32), target, *sizes)


class MapKernels(Gpu):
    """The part of `CudaBackend` that applies an epilogue to rows."""

    _list: np.ndarray | None = None  # small maps that have been recorded, and not yet enqueued

    def map(
        self,
        source: Array,
        out: Array,
        epilogue: PackedEpilogue,
        start: int,
        index: Array | None = None,
    ) -> None:
        out = only_slab(out) if out.ndim == 3 else out
        if out.size == 0:
            return
        packed = pack_map(source, out, start, index)
        if self._captured is not None and out.size <= SMALL_MAP:
            self._add_to_list(packed, epilogue.struct["ops"][: len(epilogue.ops)])
        else:
            self._launch_map(packed, epilogue)

    def take_pinned(self, pinned: np.ndarray, out: Array, index: Array) -> None:
        """Like `map` with an index. Only the rows that it names cross the bus."""
        packed = pack_map(out, out, 0, index)
        packed["source"] = pinned_matrix(pinned)
        self._launch_map(packed, NO_EPILOGUE)

    def _launch_map(self, packed: np.ndarray, epilogue: PackedEpilogue) -> None:
        threads, rows, width = self.tuning.threads, int(packed["rows"]), int(packed["padded_width"])
        rows_per_block = max(threads * self.tuning.map_rounds // blocks_for(width, MAP_COLUMNS), 1)
        given = packed, np.int32(rows_per_block), epilogue.struct, self.salt
        self.launch(MAP_ROWS, (blocks_for(rows, rows_per_block),), threads, *given)

    def _add_to_list(self, packed: np.ndarray, ops: np.ndarray) -> None:
        if (listed := self._list) is not None:
            taken = listed["first_ops"][listed["count"]]
            if listed["count"] == len(listed["maps"]) or taken + len(ops) > len(listed["ops"]):
                self._flush()
        if (listed := self._list) is None:
            listed = self._list = pack("MapList")
        count = int(listed["count"])
        first = listed["first_ops"][count]
        listed["maps"][count], listed["ops"][first : first + len(ops)] = packed, ops
        listed["count"], listed["first_ops"][count + 1] = count + 1, first + len(ops)

    def _flush(self) -> None:
        listed, self._list = self._list, None
        if listed is not None:
            self.launch(MAP_LIST_KERNEL, (1,), self.tuning.threads, listed, self.salt)
