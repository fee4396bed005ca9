"""Sparse products: aggregation over edges, and sparse features times a weight matrix."""

from typing import NamedTuple

import numpy as np

from gnndask.backends.cuda.arguments import (
    PackedEpilogue,
    address,
    dropout,
    ints,
    matrix,
    row_stride,
)
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.maps import NO_EPILOGUE
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.sparse_rows import EdgeKind, SparseRows
from gnndask.backends.cuda.structs import pack
from gnndask.backends.cuda.tuning import MIN_LANES, Tuning, blocks_for, lanes_for
from gnndask.backends.cuda.vectors import Vector, vector_for
from gnndask.backends.protocol import Array
from gnndask.plan.layout import round_up

JOIN_PIECES = Kernel("aggregate.cu", "join_pieces")


class Variant(NamedTuple):
    """An instantiation of the aggregation kernel, with its lanes per row and column tiles."""

    kernel: Kernel
    lanes: int
    tiles: int


def choose_variant(vector: Vector, kind: EdgeKind, width: int, tuning: Tuning) -> Variant:
    vectors = blocks_for(width, vector.columns)
    per_lane = tuning.vectors_per_lane if vectors > MIN_LANES else 1
    lanes = lanes_for(blocks_for(vectors, per_lane), MIN_LANES, tuning.lanes_per_row)
    name = f"aggregate<{vector.name}, {kind}, {lanes}, {per_lane}, {tuning.rows_in_flight}>"
    return Variant(Kernel("aggregate.cu", name), lanes, blocks_for(vectors, lanes * per_lane))


def multiply_rows(
    gpu: Gpu,
    sparse: SparseRows,
    dense: Array,
    out: Array,
    start: int,
    rate: float,
    number: int,
    epilogue: PackedEpilogue = NO_EPILOGUE,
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

    tasks, joins = sparse.tasks_of(start, stop), sparse.joins_of(start, stop)
    variant = choose_variant(vector_for(dense, width), sparse.kind, width, gpu.tuning)
    edges = pack(
        "Edges",
        address(sparse.sources, np.int32),
        address(sparse.weights, np.float32),
        address(sparse.pieces, np.int64),
        dropout(sparse.input_rows, rate, number),
        sparse.transposed,
    )
    pieces = matrix(gpu.scratch((len(sparse.pieces), round_up(width, 4)), np.float32))
    target = matrix(out)
    threads = gpu.tuning.aggregate_threads
    gpu.launch(
        variant.kernel,
        (blocks_for(len(tasks), threads // variant.lanes), variant.tiles),
        threads,
        tasks,
        np.int32(len(tasks)),
        edges,
        dense,
        np.uint32(row_stride(dense) * dense.itemsize),
        pieces,
        target,
        *ints(start, rows, width),
        epilogue.struct,
        gpu.salt,
    )

    gpu.launch(
        JOIN_PIECES,
        (blocks_for(len(joins) * blocks_for(width, 4), threads),),
        threads,
        joins,
        np.int32(len(joins)),
        pieces,
        target,
        *ints(start, width),
        epilogue.struct,
        gpu.salt,
    )
