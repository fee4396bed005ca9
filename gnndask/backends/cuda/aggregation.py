"""Sparse products: aggregation over edges, and sparse features times a weight matrix."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from gnndask.backends.cuda import arguments
from gnndask.backends.cuda.arguments import PackedEpilogue, address, matrix, row_stride
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.schedule import schedule_rows
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.tuning import Tuning, blocks_for, lanes_for
from gnndask.backends.protocol import BFLOAT16, Array
from gnndask.graph.graph import Adjacency
from gnndask.plan.layout import round_up

JOIN_PIECES = Kernel("aggregate.cu", "join_pieces")
MIN_LANES = 4  # with fewer, a group's load of sources would use little of a 32-byte sector


class EdgeKind(StrEnum):
    UNWEIGHTED = "UNWEIGHTED"
    WEIGHTED = "WEIGHTED"
    FEATURES = "FEATURES"  # weighted, and subject to dropout


class Vector(NamedTuple):
    """How a lane loads its 16 bytes of a row."""

    name: str
    columns: int


FLOAT32_VECTOR = Vector("Float32Vector", 4)
BFLOAT16_VECTOR = Vector("Bfloat16Vector", 8)
RAGGED_VECTOR = Vector("RaggedVector", 4)


class Variant(NamedTuple):
    kernel: Kernel
    lanes: int
    tiles: int


def choose_variant(vector: Vector, kind: EdgeKind, width: int, tuning: Tuning) -> Variant:
    vectors = blocks_for(width, vector.columns)
    per_lane = tuning.vectors_per_lane if vectors > MIN_LANES else 1
    lanes = lanes_for(blocks_for(vectors, per_lane), MIN_LANES, tuning.lanes_per_row)
    name = f"aggregate<{vector.name}, {kind}, {lanes}, {per_lane}, {tuning.rows_in_flight}>"
    return Variant(Kernel("aggregate.cu", name), lanes, blocks_for(vectors, lanes * per_lane))


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A sparse matrix and its schedule on the device."""

    kind: EdgeKind
    shape: tuple[int, int]
    sources: Array
    weights: Array | None
    tasks: Array  # int64 [tasks, 2]: TASK records, since CuPy has no structured arrays
    joins: Array
    piece_rows: Array
    input_rows: Array | None
    transposed: bool
    # On the host, to find the tasks of a range of rows
    window: int
    window_starts: np.ndarray
    long_rows: np.ndarray


def upload_rows(
    gpu: Gpu,
    adjacency: Adjacency,
    sources: int,
    input_rows: np.ndarray | None = None,
    transposed: bool = False,
) -> SparseRows:
    """With `input_rows` the matrix holds features, and without them edges."""
    schedule = schedule_rows(adjacency.offsets, gpu.tuning)

    def upload(host: np.ndarray | None, dtype: type) -> Array | None:
        return None if host is None else gpu.upload(np.asarray(host, dtype))

    if input_rows is not None:
        kind = EdgeKind.FEATURES
    else:
        kind = EdgeKind.UNWEIGHTED if adjacency.weights is None else EdgeKind.WEIGHTED
    return SparseRows(
        kind=kind,
        shape=(len(adjacency.offsets) - 1, sources),
        sources=upload(adjacency.neighbours, np.int32),
        weights=upload(adjacency.weights, np.float32),
        tasks=gpu.upload(schedule.tasks.view(np.int64).reshape(-1, 2)),
        joins=gpu.upload(schedule.joins.view(np.int64).reshape(-1, 2)),
        piece_rows=gpu.upload(schedule.piece_rows),
        input_rows=upload(input_rows, np.int32),
        transposed=transposed,
        window=schedule.window,
        window_starts=schedule.window_starts,
        long_rows=schedule.joins["target"].copy(),
    )


def multiply_rows(
    gpu: Gpu,
    sparse: SparseRows,
    dense: Array,
    out: Array,
    start: int,
    epilogue: PackedEpilogue,
    rate: float = 0.0,
    number: int = 0,
) -> None:
    """out = epilogue(dropout(sparse)[start : start + len(out)] · dense[:, : out's width])."""
    rows, width = out.shape
    stop = start + rows
    if stop > sparse.shape[0] or dense.shape[0] < sparse.shape[1] or dense.shape[1] < width:
        raise ValueError(
            f"cannot multiply rows {start} to {stop} of {sparse.shape} and {dense.shape} "
            f"into {out.shape}"
        )
    if out.size == 0:
        return

    # Whole windows are launched, and the kernel passes over the rows outside the range.
    first_task = int(sparse.window_starts[start // sparse.window])
    end_task = int(sparse.window_starts[blocks_for(stop, sparse.window)])
    variant = choose_variant(_vector_for(dense, width), sparse.kind, width, gpu.tuning)
    edges = (
        address(sparse.sources, np.int32),
        address(sparse.weights, np.float32),
        address(sparse.piece_rows, np.int32),
        arguments.dropout(sparse.input_rows, rate, number),
        sparse.transposed,
    )
    pieces = matrix(gpu.scratch((len(sparse.piece_rows), round_up(width, 4)), np.float32))
    target = matrix(out)
    threads = gpu.tuning.aggregate_threads
    gpu.launch(
        variant.kernel,
        (blocks_for(end_task - first_task, threads // variant.lanes), variant.tiles),
        threads,
        sparse.tasks[first_task:end_task],
        np.int32(end_task - first_task),
        np.array(edges, arguments.EDGES),
        dense,
        np.uint32(row_stride(dense) * dense.itemsize),
        pieces,
        target,
        np.int32(start),
        np.int32(rows),
        np.int32(width),
        epilogue.struct,
        gpu.salt,
    )

    first_join, end_join = np.searchsorted(sparse.long_rows, (start, stop)).tolist()
    gpu.launch(
        JOIN_PIECES,
        (blocks_for((end_join - first_join) * blocks_for(width, 4), threads),),
        threads,
        sparse.joins[first_join:end_join],
        np.int32(end_join - first_join),
        pieces,
        target,
        np.int32(start),
        np.int32(width),
        epilogue.struct,
        gpu.salt,
    )


def _vector_for(dense: Array, width: int) -> Vector:
    vector = BFLOAT16_VECTOR if dense.dtype == BFLOAT16 else FLOAT32_VECTOR
    whole = (
        dense.data.ptr % 16 == 0
        and row_stride(dense) % vector.columns == 0
        and dense.shape[1] >= round_up(width, vector.columns)
    )
    if vector is BFLOAT16_VECTOR:
        if not whole:
            raise ValueError("slabs of bfloat16 must be aligned and padded to 16 bytes")
        return vector
    arguments.typed(dense, np.float32)
    return vector if whole else RAGGED_VECTOR
