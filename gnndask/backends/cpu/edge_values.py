"""An edge's value, made from its features and relation where it is used, and its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnndask.backends.cpu.jit import Matrix, inlined, matrix, subroutine
from gnndask.backends.cpu.neighbourhoods import BLOCK, Sides
from gnndask.backends.cpu.rows import corner
from gnndask.backends.cpu.vector import (
    Vector,
    cast,
    keep_rolled,
    load,
    load_first,
    multiply_add,
    peek,
    poke,
    splat,
    store,
    store_first,
    vector_bytes,
)
from gnndask.backends.protocol import Side

# A block's attributes are these int64 for each edge: the address of its features, its relation's
# row of the projection or −1, and the address of its weight or 0.
FEATURES, RELATION, WEIGHT, ATTRIBUTES = range(4)
ATTRIBUTE_BYTES = 8 * ATTRIBUTES * BLOCK

Projection = tuple[Matrix, int]  # and how many of its rows are for features


def projection_of(projection: np.ndarray | None, sides: Sequence[Side]) -> Projection:
    features = sides[0].attributes.features
    return matrix(projection), 0 if features is None else features.shape[1]


@subroutine
def list_attributes(zero: float, sides: Sides, row: int, done: int, width: int, into: int) -> None:
    """List the attributes of the edges that `list_block` does, which have `width` features."""
    count, item = 0, vector_bytes(splat(zero, 1))
    for side in sides:
        offsets, (weights, features, relations) = side[0], side[6]
        if not offsets:
            break
        begin, end = peek(np.int64, offsets, row) + done, peek(np.int64, offsets, row + 1)
        done = max(0, begin - end)
        for edge in range(begin, min(end, begin + BLOCK - count)):
            keep_rolled()
            fields = into + 8 * ATTRIBUTES * count
            poke(features + edge * width * item, fields, FEATURES)
            poke(width + peek(np.int32, relations, edge) if relations else -1, fields, RELATION)
            poke(weights + edge * item if weights else 0, fields, WEIGHT)
            count += 1


@inlined
def weight_of(zero: float, attributes: int, edge: int) -> float:
    at = peek(np.int64, attributes, ATTRIBUTES * edge + WEIGHT)
    return peek(zero, at, 0) if at else cast(1, zero)


def projection_access(lanes: int, whole: bool) -> tuple[Callable[..., Any], ...]:
    """Build the functions for `lanes` columns or, unless they are `whole`, for up to that many.

    They read a matrix's row, write it, give an edge's value, and add its gradient to a projection.
    """

    @inlined
    def get(zero: float, rows: Matrix, row: int, column: int, count: int) -> Vector:
        at, zeros = corner(rows, row, column)[0], splat(zero, lanes)
        return load(zeros, at) if whole else load_first(zeros, at, count)

    @inlined
    def put(value: Vector, rows: Matrix, row: int, column: int, count: int) -> None:
        if whole:
            store(value, corner(rows, row, column)[0])
        else:
            store_first(value, corner(rows, row, column)[0], count)

    @inlined
    def value(
        zero: float, projection: Projection, attributes: int, edge: int, column: int, count: int
    ) -> Vector:
        features = peek(np.int64, attributes, ATTRIBUTES * edge + FEATURES)
        relation = peek(np.int64, attributes, ATTRIBUTES * edge + RELATION)
        total = splat(zero, lanes)
        if relation >= 0:
            total = get(zero, projection[0], relation, column, count)
        for row in range(projection[1]):
            keep_rolled()
            feature = peek(zero, features, row)
            if feature != 0:  # categories are mostly zeros
                total = multiply_add(get(zero, projection[0], row, column, count), feature, total)
        return total

    @inlined
    def add_gradient(
        zero: float,
        gradient: Vector,
        projection: Projection,
        attributes: int,
        edge: int,
        column: int,
        count: int,
    ) -> None:
        features, sums = peek(np.int64, attributes, ATTRIBUTES * edge + FEATURES), projection[0]
        relation = peek(np.int64, attributes, ATTRIBUTES * edge + RELATION)
        if relation >= 0:
            put(get(zero, sums, relation, column, count) + gradient, sums, relation, column, count)
        for row in range(projection[1]):
            keep_rolled()
            feature = peek(zero, features, row)
            if feature != 0:
                total = multiply_add(gradient, feature, get(zero, sums, row, column, count))
                put(total, sums, row, column, count)

    return get, put, value, add_gradient
