"""A sparse matrix and its tasks on the device."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.row_tasks import cut_into_tasks
from gnndask.backends.cuda.tuning import blocks_for
from gnndask.backends.protocol import Array
from gnndask.graph.graph import Adjacency


class EdgeKind(StrEnum):
    """What a sparse matrix's entries are."""

    UNWEIGHTED = "UNWEIGHTED"
    WEIGHTED = "WEIGHTED"
    FEATURES = "FEATURES"  # weighted, and subject to dropout


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A CSR matrix on the device, with the tasks that its rows are cut into."""

    kind: EdgeKind
    shape: tuple[int, int]
    sources: Array
    weights: Array | None
    input_rows: Array | None
    transposed: bool
    # As in `RowTasks`. A RowTask is a row of two int64, since CuPy has no structured arrays.
    tasks: Array
    joins: Array
    pieces: Array
    task_of_row: Array
    # On the host, to find the work of a range of rows
    window: int
    window_starts: np.ndarray
    long_rows: np.ndarray
    piece_rows: np.ndarray

    def tasks_of(self, start: int, stop: int) -> Array:
        """The tasks of the windows that cover these rows. A kernel skips the other rows."""
        first, end = self.window_starts[[start // self.window, blocks_for(stop, self.window)]]
        return self.tasks[int(first) : int(end)]

    def joins_of(self, start: int, stop: int) -> Array:
        first, end = np.searchsorted(self.long_rows, (start, stop)).tolist()
        return self.joins[first:end]

    def piece_range(self, start: int, stop: int) -> slice:
        return slice(*np.searchsorted(self.piece_rows, (start, stop)).tolist())


def upload_rows(
    gpu: Gpu,
    adjacency: Adjacency,
    sources: int,
    input_rows: np.ndarray | None = None,
    transposed: bool = False,
) -> SparseRows:
    """Cut a sparse matrix into tasks and upload it. With `input_rows` it holds features."""
    cut = cut_into_tasks(adjacency.offsets, gpu.tuning)

    def upload(host: np.ndarray | None, dtype: type) -> Array | None:
        return None if host is None else gpu.upload(np.asarray(host, dtype))

    def upload_tasks(tasks: np.ndarray) -> Array:
        return gpu.upload(tasks.view(np.int64).reshape(-1, 2))

    if input_rows is not None:
        kind = EdgeKind.FEATURES
    else:
        kind = EdgeKind.UNWEIGHTED if adjacency.weights is None else EdgeKind.WEIGHTED
    return SparseRows(
        kind=kind,
        shape=(len(adjacency.offsets) - 1, sources),
        sources=upload(adjacency.neighbours, np.int32),
        weights=upload(adjacency.weights, np.float32),
        input_rows=upload(input_rows, np.int32),
        transposed=transposed,
        tasks=upload_tasks(cut.tasks),
        joins=upload_tasks(cut.joins),
        pieces=upload_tasks(cut.pieces),
        task_of_row=gpu.upload(cut.task_of_row),
        window=gpu.tuning.sort_window,
        window_starts=cut.window_starts,
        long_rows=cut.joins["target"].copy(),
        piece_rows=cut.pieces["target"].copy(),
    )
