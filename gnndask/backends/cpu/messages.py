"""Sums of messages that hold an edge's value, as in GINE. The gradients make each message again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnndask.backends.cpu.edge_values import (
    ATTRIBUTE_BYTES,
    Projection,
    list_attributes,
    projection_access,
    projection_of,
    weight_of,
)
from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.neighbourhoods import (
    BLOCK,
    FIRST,
    FIRST_AHEAD,
    LISTED_BYTES,
    Own,
    Piece,
    Sides,
    degree,
    field,
    list_block,
    run_in_parallel,
    sum_in_parallel,
)
from gnndask.backends.cpu.rows import prefetch_row, write
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import LANES, multiply_add, scratch, splat, where_less
from gnndask.backends.protocol import Messages, Side

SUM, GRADIENT, PROJECTION_GRADIENT = range(3)
NARROW = 16  # lanes, for the columns that are left after whole vectors
AHEAD = 4  # edges

# The job, whether messages are rectified, the neighbour's and the own row, `out`, and the row
Work = tuple[int, bool, Matrix, Matrix, Matrix, int]


def _step(lanes: int, whole: bool) -> Callable[..., Any]:
    get, put, value, add_gradient = projection_access(lanes, whole)

    def step(
        zero: float,
        work: Work,
        projection: Projection,
        attributes: int,
        edge: int,
        column: int,
        count: int,
    ) -> None:
        """Add one edge's part to some columns of `out`."""
        job, rectified, neighbour, own, out, row = work
        zeros, part = splat(zero, lanes), get(zero, neighbour, 0, column, count)
        if job == SUM:
            part = part + value(zero, projection, attributes, edge, column, count)
            part = where_less(part, zeros, zeros, part) if rectified else part
        elif rectified:
            message = value(zero, projection, attributes, edge, column, count)
            message = get(zero, own, row, column, count) + message
            part = where_less(zeros, message, get(zero, neighbour, 0, column, count), zeros)
        weight = weight_of(zero, attributes, edge)
        if job == PROJECTION_GRADIENT:
            add_gradient(zero, part * weight, (out, projection[1]), attributes, edge, column, count)
        else:
            put(
                multiply_add(part, weight, get(zero, out, row, column, count)),
                out,
                row,
                column,
                count,
            )

    return inlined(step)


_wide, _narrow = _step(LANES, True), _step(NARROW, False)


@kernel
def _messages(
    zero: float,
    sides: Sides,
    own: Own,
    out: Matrix,
    rows: int,
    start: int,
    partial: bool,
    job: int,
    width: int,
    projection: Projection,
    rectified: bool,
) -> None:
    listed, attributes, item = scratch(LISTED_BYTES), scratch(ATTRIBUTE_BYTES), out[2]
    whole = width - width % LANES
    for row in range(rows):
        for column in range(0, 0 if job == PROJECTION_GRADIENT else width, LANES):
            write(splat(zero, LANES), out, row, column, min(LANES, width - column))
        for done in range(0, degree(sides, row), BLOCK):
            edges = list_block(sides, row, done, listed, AHEAD)
            list_attributes(zero, sides, row, done, projection[1], attributes)
            for edge in range(edges):
                prefetch_row((field(listed, edge, FIRST_AHEAD), 0, item), 0, 0, width)
                work = job, rectified, (field(listed, edge, FIRST), 0, item), own[0], out, row
                for column in range(0, whole, LANES):
                    _wide(zero, work, projection, attributes, edge, column, LANES)
                for column in range(whole, width, NARROW):
                    _narrow(
                        zero,
                        work,
                        projection,
                        attributes,
                        edge,
                        column,
                        min(NARROW, width - column),
                    )


def run(
    pool: ThreadPool,
    job: int,
    sides: Sequence[Side],
    own: Sequence[np.ndarray],
    out: np.ndarray,
    start: int,
    how: Messages,
) -> None:
    zero, width, projection = out.dtype.type(0), out.shape[1], projection_of(how.projection, sides)

    def add_up(piece: Piece) -> None:
        _messages(zero, *piece, job, width, projection, how.rectified)

    share_out = sum_in_parallel if job == PROJECTION_GRADIENT else run_in_parallel
    share_out(pool, add_up, sides, own, out, start)
