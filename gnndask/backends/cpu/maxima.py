"""The largest value among a row's neighbours, and its gradient, which ties share equally."""

from collections.abc import Sequence

import numpy as np

from gnndask.backends.cpu.aggregate import PREFETCH_ROWS
from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.neighbourhoods import (
    BLOCK,
    FIRST,
    FIRST_AHEAD,
    LAST,
    LAST_AHEAD,
    LISTED_BYTES,
    PREFETCH_EDGES,
    Own,
    Sides,
    degree,
    field,
    list_block,
    load16,
    load32,
    load48,
    load64,
    run_in_parallel,
)
from gnndask.backends.cpu.rows import CACHE_LINE, prefetch_row, read, write
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    prefetch,
    scratch,
    splat,
    where_equal,
    where_less,
    widen,
)
from gnndask.backends.protocol import Side

MAXIMUM, SHARES, GRADIENT = range(3)


@inlined
def _neighbour(zero: float, at: int, ahead: int, item: int, column: int, count: int) -> Vector:
    prefetch_row((ahead, 0, item), 0, column, count)
    if count < LANES or ahead % CACHE_LINE:
        prefetch(ahead + (column + (count + 15) // 16 * 16) * item - 1)
    at += column * item
    if count > 48:
        return load64(zero, at, count)
    if count > 32:
        return load48(zero, at, count)
    if count > 16:
        return widen(load32(zero, at, count), LANES)
    return widen(load16(zero, at, count), LANES)


@kernel
def _compare_rows(
    zero: float,
    sides: Sides,
    own: Own,
    out: Matrix,
    rows: int,
    start: int,
    partial: bool,
    job: int,
    width: int,
) -> None:
    """Maxima, tie shares or the gradient, by `job`. A hub's part counts ties, for shares."""
    zeros, listed, item = splat(zero, LANES), scratch(LISTED_BYTES), out[2]
    for row in range(rows):
        total = degree(sides, row)
        for done in range(0, max(total, 1), BLOCK):
            edges = list_block(sides, row, done, listed, PREFETCH_EDGES)
            for column in range(0, width, LANES):
                count = min(LANES, width - column)
                prefetch_row(out, row + PREFETCH_ROWS, column, count)
                mine = zeros if job == MAXIMUM else read(zero, own[0], row, column, count)
                value = zeros - np.inf if job == MAXIMUM and total else zeros
                before = read(zero, out, row, column, count) if done else value
                if job == MAXIMUM:
                    value = before
                for edge in range(edges):
                    at, ahead = field(listed, edge, FIRST), field(listed, edge, FIRST_AHEAD)
                    x = _neighbour(zero, at, ahead, item, column, count)
                    if job == MAXIMUM:
                        value = where_equal(x, x, where_less(value, x, x, value), x)
                    elif job == SHARES:
                        value = where_equal(x, mine, value + 1, value)
                    else:
                        at, ahead = field(listed, edge, LAST), field(listed, edge, LAST_AHEAD)
                        share = _neighbour(zero, at, ahead, item, column, count)
                        value = where_equal(x, mine, value + share, value)
                if job != MAXIMUM:
                    value = value + before
                if job == SHARES and done + BLOCK >= total and not partial:
                    share = read(zero, own[1], row, column, count) / value
                    value = where_less(zeros, value, share, zeros)
                write(value, out, row, column, count)


def run(
    pool: ThreadPool,
    job: int,
    sides: Sequence[Side],
    own: Sequence[np.ndarray],
    out: np.ndarray,
    start: int,
) -> None:
    def merge(parts: np.ndarray, row: int) -> np.ndarray:
        if job == MAXIMUM:
            return parts.max(axis=0)
        total = parts.sum(axis=0)
        return np.where(total > 0, own[1][row] / total, 0) if job == SHARES else total

    zero, width = out.dtype.type(0), out.shape[1]
    run_in_parallel(
        pool, lambda piece: _compare_rows(zero, *piece, job, width), sides, own, out, start, merge
    )
