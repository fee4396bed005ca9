"""Upper bounds on the device memory that the backend takes, known before it takes any."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnndask.backends.cuda.neighbourhoods import SOURCE_GRADIENT, projection_blocks, share_columns
from gnndask.backends.cuda.row_tasks import split_limit
from gnndask.backends.cuda.structs import struct
from gnndask.backends.cuda.tuning import WARP, Tuning, blocks_for
from gnndask.backends.protocol import Array, Attention, Side
from gnndask.graph.graph import SPLITS, Adjacency
from gnndask.plan.layout import round_up

PAGE = 2 << 20
# cuBLAS's workspace at the largest size that NVIDIA recommends, and partly used pages.
LIBRARY_BYTES = (32 << 20) + 2 * PAGE


def allocated(nbytes: int) -> int:
    """The device memory that an allocation takes: whole pages, or part of a shared one."""
    return round_up(max(1, nbytes), PAGE if nbytes > PAGE // 2 else 512)


def hollow(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array of any size that takes no memory."""
    return np.ndarray(shape, dtype, bytes(8), strides=(0,) * len(shape))


def sparse_rows_bytes(rows: int, edges: int, weighted: bool, tuning: Tuning) -> int:
    """The device memory of a `SparseRows`, apart from its `input_rows`."""
    pieces = _most_pieces(edges, tuning)
    tasks = [struct("RowTask").itemsize * count for count in (rows + pieces, pieces // 2, pieces)]
    return sum(map(allocated, [*tasks, 4 * rows, *[4 * edges] * (1 + weighted)]))


def _most_pieces(edges: int, tuning: Tuning) -> int:
    """An upper bound on the pieces of long rows. A row just over the limit has two."""
    return 2 * (edges // split_limit(edges, tuning))


def _nothing(*arguments: Any) -> None:
    pass


class CountingGpu:
    """Takes the calls of `CudaBackend` in a dry run, and counts the memory that they need."""

    def __init__(self, like: Any) -> None:
        self.dtype, self.tuning, self.batch_rows = like.dtype, like.tuning, like.batch_rows
        self.threads, self.chunks = like.threads, like.chunks
        self.taken = Counter(activations=0, features=0, edges=0, other=allocated(8))  # the salt
        self.scratch_bytes = 0

    def __getattr__(self, name: str) -> Callable[..., None]:
        return _nothing  # most kernels take no memory

    def allocate(self, nbytes: int, kind: str = "other") -> None:
        self.taken[kind] += allocated(nbytes)

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        return work

    def edges(self, adjacency: Adjacency, sources: int) -> int:
        rows, edges = len(adjacency.offsets) - 1, len(adjacency.neighbours)
        weighted = adjacency.weights is not None
        self.taken["edges"] += sparse_rows_bytes(rows, edges, weighted, self.tuning)
        return edges

    def sparse(self, rows: int, entries: int, nodes: int) -> int:
        self.taken["features"] += sparse_rows_bytes(rows, entries, True, self.tuning)
        self.allocate(4 * nodes, "features")
        return entries

    def aggregate(self, edges: int, dense: Array, out: Array, *_: Any) -> None:
        self._scratch(4 * _most_pieces(edges, self.tuning) * round_up(out.shape[1], 4))

    sparse_matmul = aggregate

    def attend(
        self, sides: Sequence[Side], own: Any, out: Array, start: int, how: Attention | None = None
    ) -> None:
        tuning = self.tuning
        columns = share_columns(sides[0].rows[0].shape[1], how, tuning)
        floats = columns.heads * columns.tiles * columns.group * SOURCE_GRADIENT.state  # the most
        self._scratch(4 * floats * sum(_most_pieces(side.edges, tuning) for side in sides))
        if how and how.rate:
            self.allocate(4 * len(how.numbers))

    attention_statistics = attend_target_gradient = attend_source_gradient = attend
    maximum = share_among_ties = maximum_gradient = attend

    def sum_messages(self, sides: Sequence[Side], own: Any, out: Array, start: int, _: Any) -> None:
        self.attend(sides, own, out, start)

    message_gradient = sum_messages

    def attend_projection_gradient(
        self, sides: Sequence[Side], own: Any, out: Array, *_: Any
    ) -> None:
        blocks = projection_blocks(out.size, sum(side.edges for side in sides), self.tuning)
        self._scratch(4 * out.size * blocks * self.tuning.threads // WARP)

    message_projection_gradient = attend_projection_gradient

    def relational_product(self, sides: Sequence[Side], *_: Any) -> None:
        for side in sides:
            self.aggregate(side.edges, None, side.rows[0])

    relational_gradient = relational_weight_gradient = relational_product

    def add_column_sums(self, x: Array, y: Array | None, *_: Any) -> None:
        self._sums(len(x), x.shape[1] * (1 if y is None else 2))

    def map_and_sum(self, source: Any, out: Array, *given: Any) -> None:
        self.add_column_sums(out, *given[3:])

    def softmax_cross_entropy(self, logits: Array, *_: Any) -> None:
        self._sums(len(logits), len(SPLITS))

    binary_cross_entropy = add_missed_probability = softmax_cross_entropy

    def squared_error(self, outputs: Array, *given: Any) -> None:
        self._sums(len(outputs), given[4].size)

    def add_ranking(self, metric: str, logits: Array, *_: Any) -> None:
        self._scratch(24 * len(logits))

    def confusion(self, predicted: Array, labels: Array, splits: Array, classes: int) -> Array:
        self._scratch(4 * len(SPLITS) * classes**2)
        return np.zeros(0)

    def _sums(self, rows: int, sums: int) -> None:
        blocks = blocks_for(rows, 4 * self.tuning.threads // WARP)
        self._scratch(8 * sums * min(blocks, self.tuning.reduction_blocks))

    def _scratch(self, nbytes: int) -> None:
        self.scratch_bytes = max(self.scratch_bytes, nbytes)
