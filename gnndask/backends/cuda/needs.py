"""Upper bounds on the device memory that the backend takes, known before it takes any."""

from gnndask.backends.cuda.neighbourhoods import SOURCE_GRADIENT, share_columns
from gnndask.backends.cuda.schedule import TASK, split_limit
from gnndask.backends.cuda.tuning import WARP, Tuning, blocks_for
from gnndask.plan.layout import round_up

PAGE = 2 << 20
# cuBLAS's workspace at the largest size that NVIDIA recommends, and partly used pages.
LIBRARY_BYTES = (32 << 20) + 2 * PAGE


def allocated(nbytes: int) -> int:
    """The driver gives a large allocation whole pages, and cuts small ones from shared pages."""
    return round_up(max(1, nbytes), PAGE if nbytes > PAGE // 2 else 512)


def sparse_rows(rows: int, edges: int, weighted: bool, tuning: Tuning) -> int:
    """The arrays of `SparseRows`, but for `input_rows`."""
    pieces = _most_pieces(edges, tuning)
    tasks = [TASK.itemsize * count for count in (rows + pieces, pieces // 2, pieces)]
    return sum(map(allocated, [*tasks, 4 * rows, *[4 * edges] * (1 + weighted)]))


def product_scratch(edges: int, width: int, tuning: Tuning) -> int:
    return 4 * _most_pieces(edges, tuning) * round_up(width, 4)


def neighbourhood_scratch(edges: list[int], width: int, heads: int | None, tuning: Tuning) -> int:
    """`edges` counts each side's, and `width` is of the first matrix that they read."""
    head_width = width // heads if heads else min(width, 4 * tuning.lanes_per_row)
    columns = share_columns(width, head_width, tuning)
    floats = columns.heads * columns.tiles * columns.group * SOURCE_GRADIENT.state  # the largest
    return 4 * floats * sum(_most_pieces(count, tuning) for count in edges)


def sum_scratch(rows: int, sums: int, tuning: Tuning) -> int:
    """For that many sums over rows, of columns or of losses."""
    return 8 * sums * min(blocks_for(rows, 4 * tuning.threads // WARP), tuning.reduction_blocks)


def _most_pieces(edges: int, tuning: Tuning) -> int:
    """A row just over the limit has two."""
    return 2 * (edges // split_limit(edges, tuning))
