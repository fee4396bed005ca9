"""Every launch shape that is worth tuning. `benchmarks/gpu_kernels.py` sweeps them.

The defaults for edges are the best of that sweep on an H200. The others come from reasoning and
from the compiler's register counts. A shape changes a result only by rounding.
"""

from dataclasses import dataclass

WARP = 32
MAP_COLUMNS = 8  # that a thread of a map handles at once
MIN_LANES = 4  # to a row: with fewer, their load of its sources would use little of a sector


@dataclass(frozen=True)
class Tuning:
    """The launch shapes of the kernels."""

    # Kernels over edges; those marked * are aggregation's alone. A block sums
    # aggregate_threads / lanes rows, over a tile of lanes · vectors_per_lane · 16 bytes of columns.
    aggregate_threads: int = 64
    lanes_per_row: int = 32  # at most: narrow rows get fewer
    vectors_per_lane: int = 1  # *
    rows_in_flight: int = 8  # * source rows that a lane asks for before it adds the first
    split_edges: int = 256  # longer rows are summed in pieces
    split_share: int = 131072  # ... but only those with more than 1 / split_share of all edges
    sort_window: int = 64  # this many neighbouring rows are ordered by length

    # Everything else
    threads: int = 256
    map_rounds: int = 1  # how many times a thread of `map` takes its eight columns
    reduction_blocks: int = 768  # at most: each leaves one partial sum


def lanes_for(items: int, at_least: int = 1, at_most: int = WARP) -> int:
    """The smallest power of two that gives each item a lane, within the bounds."""
    return min(max(1 << (items - 1).bit_length(), at_least), at_most)


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)
