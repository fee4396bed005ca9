"""Every launch shape that is worth tuning. `benchmarks/gpu_kernels.py` sweeps them.

The defaults come from reasoning about an H100 and from the compiler's register counts, not from
timings. A shape changes a result only by rounding.
"""

from dataclasses import dataclass

WARP = 32
MIN_LANES = 4  # to a row: with fewer, their load of its sources would use little of a sector


@dataclass(frozen=True)
class Tuning:
    # Kernels over edges; those marked * are aggregation's alone. A block sums
    # aggregate_threads / lanes rows, over a tile of lanes · vectors_per_lane · 16 bytes of columns.
    aggregate_threads: int = 128
    lanes_per_row: int = 32  # at most: narrow rows get fewer
    vectors_per_lane: int = 1  # *
    rows_in_flight: int = 4  # * source rows that a lane asks for before it adds the first
    split_edges: int = 256  # longer rows are summed in pieces
    split_share: int = 32768  # ... but only those with more than 1 / split_share of all edges
    sort_window: int = 512  # this many neighbouring rows are ordered by length

    # Everything else
    threads: int = 256
    quads_per_thread: int = 2  # how many times a thread of `map` handles four columns
    reduction_blocks: int = 512  # at most: each leaves one partial sum


# What each field may be. The benchmark tries them all, and the tests check them all.
CHOICES: dict[str, tuple[int, ...]] = {
    "aggregate_threads": (32, 64, 128, 256),
    "lanes_per_row": (8, 16, 32),
    "vectors_per_lane": (1, 2),
    "rows_in_flight": (2, 4, 8, 16),
    "split_edges": (64, 256, 1024, 4096),
    "split_share": (8192, 32768, 131072),
    "sort_window": (1, 64, 512, 4096),
    "threads": (64, 128, 256),
    "quads_per_thread": (1, 2, 4, 8),
    "reduction_blocks": (256, 512, 1024, 2048),
}


def lanes_for(items: int, at_least: int = 1, at_most: int = WARP) -> int:
    """The smallest power of two that gives each item a lane, within the bounds."""
    return min(max(1 << (items - 1).bit_length(), at_least), at_most)


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)
