"""The gradient of attention's projection, which alone needs a dot product for each edge."""

from collections.abc import Sequence

import numpy as np

from gnndask.backends.cpu import attention
from gnndask.backends.cpu.attention import (
    GROUP,
    LIST_BYTES,
    WEIGHTS_BYTES,
    Dropout,
    group_of,
    own_scores,
    weigh,
)
from gnndask.backends.cpu.edge_values import (
    ATTRIBUTE_BYTES,
    Projection,
    projection_access,
    projection_of,
)
from gnndask.backends.cpu.jit import Matrix, kernel
from gnndask.backends.cpu.neighbourhoods import (
    BLOCK,
    FIRST,
    FIRST_AHEAD,
    LISTED_BYTES,
    PREFETCH_EDGES,
    Own,
    Piece,
    Sides,
    degree,
    field,
    list_block,
    sum_in_parallel,
)
from gnndask.backends.cpu.rows import corner, prefetch_row
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    keep_rolled,
    lane_sum,
    load,
    multiply_add,
    peek,
    poke,
    scratch,
    splat,
    store,
)
from gnndask.backends.protocol import Attention, Side

_get_whole = projection_access(GROUP, True)[0]
_get, _, _, _add_gradient = projection_access(GROUP, False)


@kernel
def _projection_gradient(
    zero: float,
    sides: Sides,
    own: Own,
    out: Matrix,
    rows: int,
    start: int,
    partial: bool,
    heads: int,
    width: int,
    slope: float,
    drop: Dropout,
    projection: Projection,
) -> None:
    zeros, item, (at_target, g, _) = splat(zero, GROUP), out[2], own
    listed, attributes = scratch(LISTED_BYTES), scratch(ATTRIBUTE_BYTES)
    weights, gradients = scratch(WEIGHTS_BYTES), scratch(LIST_BYTES)
    whole = width - width % GROUP
    for row in range(rows):
        for head in range(0, heads, GROUP):
            group = group_of(head, heads)
            t = own_scores(zero, at_target, row, group)
            mine = t, own_scores(zero, corner(at_target, 0, heads), row, group)
            d = corner(at_target, row, 2 * heads + head)[0]
            for done in range(0, degree(sides, row), BLOCK):
                edges = list_block(sides, row, done, listed, PREFETCH_EDGES // 4)
                values = sides, row, done, projection, attributes
                given = listed, edges, weights, group, heads, False, mine, slope, drop, start + row
                weigh(zero, *given, values)
                for edge in range(edges):
                    z, ahead = (
                        (field(listed, edge, FIRST), 0, item),
                        field(listed, edge, FIRST_AHEAD),
                    )
                    prefetch_row((ahead, 0, item), 0, head * width, group[1] * width)
                    store(zeros, gradients + edge * GROUP * item)
                    for lane in range(group[1]):
                        keep_rolled()
                        products, first = zeros, (head + lane) * width
                        for column in range(first, first + whole, GROUP):
                            keep_rolled()
                            here = _get_whole(zero, g, row, column, GROUP)
                            products = multiply_add(
                                here, _get_whole(zero, z, 0, column, GROUP), products
                            )
                        if whole < width:
                            column, count = first + whole, width - whole
                            here = _get(zero, g, row, column, count)
                            products = multiply_add(here, _get(zero, z, 0, column, count), products)
                        at = edge * group[2] + lane
                        pull = peek(zero, weights + LIST_BYTES, at) * lane_sum(products)
                        centre = peek(zero, weights + 2 * LIST_BYTES, at) * peek(zero, d, lane)
                        poke(pull - centre, gradients, edge * GROUP + lane)
                for edge in range(edges):
                    gradient = load(zeros, gradients + edge * GROUP * item)
                    _add_gradient(
                        zero, gradient, (out, projection[1]), attributes, edge, head, group[1]
                    )


def run(
    pool: ThreadPool,
    sides: Sequence[Side],
    own: Sequence[np.ndarray],
    out: np.ndarray,
    start: int,
    how: Attention,
    salt: int,
) -> None:
    zero, heads, slope = out.dtype.type(0), int(how.heads), out.dtype.type(how.slope)
    width, projection = sides[0].rows[0].shape[1] // heads, projection_of(how.projection, sides)
    drop, _kept = attention.dropout_of(how, salt)

    def add_up(piece: Piece) -> None:
        _projection_gradient(zero, *piece, heads, width, slope, drop, projection)

    sum_in_parallel(pool, add_up, sides, own, out, start)
