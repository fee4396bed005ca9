"""Cutting each row's edges by blocks of sources, so that one block at a time fills the cache.

Where rows have hundreds of neighbours all over the graph, nearly every edge would go to memory.
Aggregating block by block costs one more reading and writing of each sum per block instead.
"""

import numpy as np

from gnndask.backends.cpu.jit import address, aligned_bytes, compiled
from gnndask.backends.cpu.processor import LAST_CACHE_BYTES, PREFETCHES_FAR
from gnndask.backends.cpu.vector import peek, poke
from gnndask.graph.graph import Adjacency

BLOCK_BYTES = min(max(LAST_CACHE_BYTES // 4, 2 << 20), 16 << 20)
ROW_BYTES = 256  # of a full slab
FEWEST_BLOCKS = 3
FEWEST_READS = 8  # of each source by the rows of one call
# For each row and block, outside the block where the row has most. Measured on Zen 5 and Zen 3.
FEWEST_FAR_EDGES = 32 if PREFETCHES_FAR else 8


class CarriedSums:
    """The memory in which a backend's aggregations take a slab's sums from block to block."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(0)

    def rows(self, count: int, width: int, dtype: np.dtype) -> np.ndarray:
        nbytes = count * width * dtype.itemsize
        if nbytes > len(self._memory):  # pages that no slab touches cost nothing
            self._memory = aligned_bytes(max(nbytes, count * ROW_BYTES))
        return self._memory[:nbytes].view(dtype).reshape(count, width)


def most_bytes(rows: int, edges: int) -> int:
    """The size of `block_bounds` and `CarriedSums`, for a graph with as many sources as rows."""
    blocks = _blocks(rows, rows, edges)
    return rows * (8 * (blocks + 1) + ROW_BYTES) if blocks else 0


def _blocks(rows: int, sources: int, edges: int) -> int:
    blocks = -(-sources * ROW_BYTES // BLOCK_BYTES)
    return blocks if blocks >= FEWEST_BLOCKS and edges > FEWEST_FAR_EDGES * rows * blocks else 0


def block_bounds(adjacency: Adjacency, sources: int) -> np.ndarray | None:
    """[blocks + 1, rows]: where a row's edges from each block begin. None if that would not pay."""
    offsets = adjacency.offsets
    rows, edges = len(offsets) - 1, int(offsets[-1] - offsets[0])
    if not (blocks := _blocks(rows, sources, edges)):
        return None
    bounds = np.empty((blocks + 1, rows), np.int64)
    lists = address(offsets), address(adjacency.neighbours)
    near = _find_bounds(*lists, address(bounds), rows, blocks, -(-sources // blocks))
    return bounds if _blocks(rows, sources, edges - near) else None


@compiled
def _find_bounds(
    offsets: int, sources: int, bounds: int, rows: int, blocks: int, block_rows: int
) -> int:
    """Gives the sum of the rows' largest blocks. Unsorted edges get bounds too, but poor ones."""
    near = 0
    for row in range(rows):
        low, end, largest = peek(np.int64, offsets, row), peek(np.int64, offsets, row + 1), 0
        poke(low, bounds, row)
        for block in range(1, blocks + 1):
            first, high = low, end
            while low < high:
                middle = (low + high) // 2
                if peek(np.int32, sources, middle) < block * block_rows:
                    low = middle + 1
                else:
                    high = middle
            poke(low, bounds, block * rows + row)
            largest = largest if largest > low - first else low - first
        near += largest
    return near
