"""Attention and its gradients, with each edge's weight computed where it is used.

Heads are taken in groups of at most GROUP. A block's scores are laid side by side, a power of two
apart, so that one vector holds the scores of several edges and a head keeps to the same lanes.

No dot product is taken per edge. A gradient sums the neighbours' rows twice, weighted by α·m and
by α·m·leaky′, and multiplies those sums by the own row.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnndask.backends import dropout
from gnndask.backends.cpu.aggregate import PREFETCH_ROWS
from gnndask.backends.cpu.edge_values import (
    ATTRIBUTE_BYTES,
    Projection,
    list_attributes,
    projection_access,
    projection_of,
    weight_of,
)
from gnndask.backends.cpu.jit import Matrix, address, inlined, kernel, subroutine
from gnndask.backends.cpu.neighbourhoods import (
    BLOCK,
    FIRST,
    FIRST_AHEAD,
    INPUT_ROW,
    LAST,
    LAST_AHEAD,
    LISTED_BYTES,
    PREFETCH_EDGES,
    Own,
    Piece,
    Sides,
    degree,
    field,
    list_block,
    run_in_parallel,
)
from gnndask.backends.cpu.pointwise import COLUMN_STEP, MIX64, mix32
from gnndask.backends.cpu.rows import (
    CACHE_LINE,
    corner,
    exp,
    prefetch_vector,
    read_stored,
    write,
)
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    join,
    keep_first,
    keep_rolled,
    lane_sum,
    load,
    load_first,
    multiply_add,
    opaque,
    peek,
    poke,
    prefetch,
    rarely,
    resize_integers,
    scratch,
    splat,
    store,
    store_first,
    swap_lanes,
    vector_bytes,
    where_less,
    widen,
)
from gnndask.backends.protocol import Attention, Side

GROUP = 16
LIST_BYTES = 8 * GROUP * (BLOCK + 1)  # a value for each head of each edge in a block
WEIGHTS_BYTES = 3 * LIST_BYTES
HASH_BYTES_PER_HEAD = 16
STATISTICS, ATTEND, TARGET_GRADIENT, SOURCE_GRADIENT = range(4)

Group = tuple[int, int, int]  # first head, heads, and lanes from one edge to the next
# The list and its length, a head's first weight, the spacing, and whether to ask for rows ahead.
Block = tuple[int, int, int, int, bool]
# The threshold (0 for no dropout), the scale, and where own input rows, salt and table are.
Dropout = tuple[int, float, int, int, int]
# Where a block's edges are (sides, row, edges done), the projection, and room for attributes.
Values = tuple[Sides, int, int, Projection, int]

_edge_value = projection_access(GROUP, False)[2]


@inlined
def group_of(head: int, heads: int) -> Group:
    count = min(GROUP, heads - head)
    return head, count, 16 if count > 8 else 8 if count > 4 else 4 if count > 2 else count


def _fold(combine: Callable[[Vector, Vector], Vector]) -> Callable[..., Any]:
    both = inlined(combine)

    def fold(value: Vector, spacing: int) -> Vector:
        """Combine the lanes of each head, and leave the result in all of them."""
        if spacing <= 8:
            value = both(value, swap_lanes(value, 8))
        if spacing <= 4:
            value = both(value, swap_lanes(value, 4))
        if spacing <= 2:
            value = both(value, swap_lanes(value, 2))
        if spacing <= 1:
            value = both(value, swap_lanes(value, 1))
        return value

    return inlined(fold)


_sum_by_head = _fold(lambda a, b: a + b)
_max_by_head = _fold(lambda a, b: where_less(a, b, b, a))


@inlined
def own_scores(zero: float, scores: Matrix, row: int, group: Group) -> Vector:
    at = scores[0] + row * scores[1] + group[0] * scores[2]
    prefetch(at + PREFETCH_ROWS * scores[1] + 4 * CACHE_LINE)
    return _sum_by_head(load_first(splat(zero, GROUP), at, group[1]), group[2])


@inlined
def _gather_lanes(
    zeros: Vector, listed: int, edges: int, skip: int, group: Group, into: int, item: int
) -> None:
    for edge in range(edges):
        keep_rolled()
        prefetch(field(listed, edge, LAST_AHEAD) + skip)
        scores = load_first(zeros, field(listed, edge, LAST) + skip, group[1])
        store(scores, into + edge * group[2] * item)


@inlined
def _gather(zero: float, listed: int, edges: int, column: int, group: Group, into: int) -> None:
    """Copy a group's scores of each listed edge to `into`, side by side."""
    item = vector_bytes(splat(zero, 1))
    skip = (column + group[0]) * item
    if group[2] <= 4:
        _gather_lanes(splat(zero, 4), listed, edges, skip, group, into, item)
    elif group[2] == 8:
        _gather_lanes(splat(zero, 8), listed, edges, skip, group, into, item)
    else:
        _gather_lanes(splat(zero, GROUP), listed, edges, skip, group, into, item)


@subroutine
def _add_values(zero: float, values: Values, edges: int, group: Group, scores: int) -> None:
    """List a block's attributes, and add its edges' values to their scores."""
    sides, row, done, projection, attributes = values
    list_attributes(zero, sides, row, done, projection[1], attributes)
    if projection[0][0]:
        zeros, item, made = splat(zero, GROUP), vector_bytes(splat(zero, 1)), scratch(LIST_BYTES)
        for edge in range(edges):
            value = _edge_value(zero, projection, attributes, edge, group[0], group[1])
            store(value, made + edge * group[2] * item)
        for at in range(0, edges * group[2] * item, GROUP * item):
            keep_rolled()
            store(load(zeros, scores + at) + load(zeros, made + at), scores + at)


@kernel
def _statistics(
    zero: float,
    sides: Sides,
    own: Own,
    out: Matrix,
    rows: int,
    start: int,
    partial: bool,
    heads: int,
    slope: float,
    projection: Projection,
) -> None:
    zeros, item = splat(zero, GROUP), out[2]
    lowest = zeros - np.inf
    listed, scores, attributes = (
        scratch(LISTED_BYTES),
        scratch(LIST_BYTES),
        scratch(ATTRIBUTE_BYTES),
    )
    for row in range(rows):
        total = degree(sides, row)
        for head in range(0, heads, GROUP):
            group = group_of(head, heads)
            t = own_scores(zero, own[0], row, group)
            peak, powers = lowest, zeros
            for done in range(0, total, BLOCK):
                edges = list_block(sides, row, done, listed, PREFETCH_EDGES)
                _gather(zero, listed, edges, 0, group, scores)
                if rarely(projection[0][0] != 0):
                    _add_values(
                        zero, (sides, row, done, projection, attributes), edges, group, scores
                    )
                used, largest = edges * group[2], peak
                for lane in range(0, used, GROUP):
                    keep_rolled()
                    x = load(zeros, scores + lane * item) + t
                    e = keep_first(where_less(zeros, x, x, x * slope), used - lane, lowest)
                    store(e, scores + lane * item)
                    largest = where_less(largest, e, e, largest)
                largest, fresh = _max_by_head(largest, group[2]), zeros
                for lane in range(0, used, GROUP):
                    keep_rolled()
                    fresh = fresh + exp(zero, load(zeros, scores + lane * item) - largest)
                if done:
                    fresh = multiply_add(powers, exp(zero, peak - largest), fresh)
                peak, powers = largest, fresh
            store(_sum_by_head(powers, group[2]), scores)
            for lane in range(group[1]):
                keep_rolled()
                poke(math.log(peek(zero, scores, lane)), scores, lane)
            result = peak + load(zeros, scores) if total else zeros
            store_first(result, out[0] + row * out[1] + head * item, group[1])


def _hash_table(how: Attention) -> np.ndarray:
    """The dropout hash's constants for each group and lane: member's number, and head's step."""
    table = []
    each = how.member_heads
    for first in range(0, how.heads, GROUP):
        _, _, spacing = group_of.py_func(first, how.heads)
        own = (min(first + lane % spacing, how.heads - 1) for lane in range(GROUP))
        heads = [how.first_head + head for head in own]
        table.append([(how.numbers[head // each] << 32) % 2**64 for head in heads])
        table.append([head % each * COLUMN_STEP for head in heads])
    return np.array(table, np.uint64)


@inlined
def _edge_bits(salt: int, table: int, sources: Vector, targets: Vector) -> Vector:
    wide = splat(np.uint64(0), GROUP)
    key = load(wide, table) + resize_integers(targets, np.uint64(0)) + peek(np.uint64, salt, 0)
    key = (key ^ key >> 30) * MIX64[0]
    key = (key ^ key >> 27) * MIX64[1]
    keys = resize_integers((key ^ key >> 31) >> 32, np.uint32(0))
    steps = resize_integers(load(wide, table + 8 * GROUP), np.uint32(0))
    return mix32(mix32(keys + sources * COLUMN_STEP) + steps)


def _sum_over(lanes: int, rest: int) -> Callable[..., Any]:
    """Build the loop that sums a block's weighted rows: `lanes` columns and up to `rest` more.

    A load waits for the cache lines of all its lanes, even of those that it leaves out.
    """
    low, high = lanes or rest, rest or 1  # vectors of one lane are never used

    def weighted_sum(zero: float, block: Block, column: int, count: int) -> Vector:
        listed, edges, weights, spacing, asks_ahead = block
        whole, part, item = splat(zero, low), splat(zero, high), vector_bytes(splat(zero, 1))
        total, more, left = whole, part, opaque(count - lanes, 0)
        for edge in range(edges):
            keep_rolled()
            if asks_ahead:
                ahead = field(listed, edge, FIRST_AHEAD) + column * item
                for line in range(0, (lanes + rest) * item, CACHE_LINE):
                    prefetch(ahead + line)
                prefetch(ahead + (lanes + rest) * item - 1)
            at = field(listed, edge, FIRST) + column * item
            weight = peek(zero, weights, edge * spacing)
            if lanes:
                total = multiply_add(load(whole, at), weight, total)
            if rest:
                more = multiply_add(load_first(part, at + lanes * item, left), weight, more)
        if lanes and rest:
            return widen(join(total, widen(more, low)), LANES)
        return widen(total, LANES) if lanes else widen(more, LANES)

    return inlined(weighted_sum)


_sum8, _sum16, _sum32 = _sum_over(0, 8), _sum_over(0, 16), _sum_over(16, 16)
_sum48, _sum63, _sum64 = _sum_over(32, 16), _sum_over(32, 32), _sum_over(64, 0)


@inlined
def _weighted_sum(zero: float, block: Block, column: int, count: int) -> Vector:
    if count == LANES:
        return _sum64(zero, block, column, count)
    if count > 48:
        return _sum63(zero, block, column, count)
    if count > 32:
        return _sum48(zero, block, column, count)
    if count > 16:
        return _sum32(zero, block, column, count)
    if count > 8:
        return _sum16(zero, block, column, count)
    return _sum8(zero, block, column, count)


@inlined
def weigh(
    zero: float,
    listed: int,
    edges: int,
    weights: int,
    group: Group,
    heads: int,
    at_source: bool,
    mine: tuple[Vector, Vector],
    slope: float,
    drop: Dropout,
    row: int,
    values: Values,
) -> Vector:
    """Write three lists for a block's edges: α·m, α·m·leaky′, and α·leaky′ (times d, at a source).

    Gives the terms of the last one's sum. `mine` is the row's scores and statistics.
    """
    threshold, scale, own_input_rows, salt, table = drop
    zeros, item = splat(zero, GROUP), vector_bytes(splat(zero, 1))
    ones, slopes = zeros + 1, zeros + slope
    scores, statistics = scratch(LIST_BYTES), scratch(LIST_BYTES)
    ds, input_rows = scratch(LIST_BYTES), scratch(LIST_BYTES)
    _gather(zero, listed, edges, 0, group, scores)
    weighted = values[0][0][6][0] != 0 or values[0][1][6][0] != 0
    if rarely(weighted or values[3][0][0] != 0):
        _add_values(zero, values, edges, group, scores)
    if at_source:
        _gather(zero, listed, edges, heads, group, statistics)
        _gather(zero, listed, edges, 2 * heads, group, ds)
    for edge in range(edges if threshold else 0):
        keep_rolled()
        other = splat(peek(np.uint32, field(listed, edge, INPUT_ROW), 0), GROUP)
        store(other, input_rows + 4 * edge * group[2])

    used, centre = edges * group[2], zeros
    for lane in range(0, used, GROUP):
        keep_rolled()
        at = lane * item
        x = load(zeros, scores + at) + mine[0]
        steepness = where_less(zeros, x, ones, slopes)
        e = x * steepness - (load(zeros, statistics + at) if at_source else mine[1])
        weight = exp(zero, keep_first(e, used - lane, zeros))
        terms = weight * steepness * (load(zeros, ds + at) if at_source else ones)
        centre = centre + keep_first(terms, used - lane, zeros)
        if threshold:
            here = splat(peek(np.uint32, own_input_rows, row), GROUP)
            there = load(here, input_rows + 4 * lane)
            sources, targets = (here, there) if at_source else (there, here)
            bits = _edge_bits(salt, table + HASH_BYTES_PER_HEAD * group[0], sources, targets)
            weight = where_less(bits, splat(np.uint32(threshold), GROUP), zeros, weight * scale)
        store(weight, weights + at)
        store(weight * steepness, weights + LIST_BYTES + at)
        store(terms, weights + 2 * LIST_BYTES + at)
    if rarely(weighted):
        for lane in range(used):
            keep_rolled()
            factor = weight_of(zero, values[4], lane // group[2])
            poke(peek(zero, weights, lane) * factor, weights, lane)
            poke(peek(zero, weights + LIST_BYTES, lane) * factor, weights + LIST_BYTES, lane)
    return centre


@kernel
def _attend(
    zero: float,
    sides: Sides,
    own: Own,
    out: Matrix,
    rows: int,
    start: int,
    partial: bool,
    job: int,
    heads: int,
    width: int,
    slope: float,
    drop: Dropout,
    projection: Projection,
) -> None:
    """Attention or its gradients, by `job`, for heads of `width` columns.

    A hub's part gives ∂t unfinished: [∂t + d·c, d, c = Σ α·leaky′].
    """
    zeros, item = splat(zero, GROUP), out[2]
    listed, weights, dots = scratch(LISTED_BYTES), scratch(WEIGHTS_BYTES), scratch(LIST_BYTES)
    at_source, attributes = job == SOURCE_GRADIENT, scratch(ATTRIBUTE_BYTES)
    scores, own_rows = (own[1], own[0]) if at_source else (own[0], own[2])
    for row in range(rows):
        total = degree(sides, row)
        for head in range(0, heads, GROUP):
            group = group_of(head, heads)
            statistics = zeros if at_source else own_scores(zero, own[1], row, group)
            mine = own_scores(zero, scores, row, group), statistics
            centre = d = pull = zeros
            for done in range(0, max(total, 1), BLOCK):
                edges = list_block(sides, row, done, listed, PREFETCH_EDGES)
                centre = centre + weigh(
                    zero,
                    listed,
                    edges,
                    weights,
                    group,
                    heads,
                    at_source,
                    mine,
                    slope,
                    drop,
                    start + row,
                    (sides, row, done, projection, attributes),
                )
                for lane in range(group[1]):
                    begin = (head + lane) * width
                    poke(zero, dots, lane)
                    poke(zero, dots, GROUP + lane)
                    for column in range(begin, begin + width, LANES):
                        count = min(LANES, begin + width - column)
                        # One sum at a time, since two would not fit the registers of AVX2.
                        for sloped in range(1 if job == ATTEND else 2):
                            keep_rolled()
                            first = weights + sloped * LIST_BYTES + lane * item
                            block = listed, edges, first, group[2], not sloped
                            summed = _weighted_sum(zero, block, column, count)
                            if sloped or job == TARGET_GRADIENT:
                                prefetch_vector(corner(own_rows, row + PREFETCH_ROWS, column)[0])
                                dot = lane_sum(
                                    summed * read_stored(zero, own_rows, row, column, count)
                                )
                                place = sloped * GROUP + lane
                                poke(peek(zero, dots, place) + dot, dots, place)
                                continue
                            prefetch_vector(corner(out, row + PREFETCH_ROWS, column)[0])
                            if done:
                                summed = summed + read_stored(zero, out, row, column, count)
                            write(summed, out, row, column, count)
                if job != ATTEND:
                    d = d + load_first(zeros, dots, group[1])
                    pull = pull + load_first(zeros, dots + GROUP * item, group[1])

            at, centre = out[0] + row * out[1] + head * item, _sum_by_head(centre, group[2])
            if at_source:
                store_first(pull - centre, at + heads * width * item, group[1])
            elif job == TARGET_GRADIENT:
                store_first(pull if partial else pull - d * centre, at, group[1])
                store_first(d, at + heads * item, group[1])
                if partial:
                    store_first(centre, at + 2 * heads * item, group[1])


def _merge_statistics(parts: np.ndarray, row: int) -> np.ndarray:
    return np.logaddexp.reduce(parts, axis=0)


def _merge_at_targets(parts: np.ndarray, row: int) -> np.ndarray:
    pull, d, centre = parts.sum(axis=0).reshape(3, -1)
    return np.concatenate([pull - d * centre, d])


def dropout_of(how: Attention, salt: int) -> tuple[Dropout, np.ndarray | None]:
    """A kernel's argument, and the array that has to be kept while it runs."""
    table, scale = _hash_table(how) if how.rate else None, 1 / (1 - float(how.rate))
    return (
        dropout.threshold(how.rate),
        scale,
        address(how.input_rows),
        salt,
        address(table),
    ), table


def run(
    pool: ThreadPool,
    job: int,
    sides: Sequence[Side],
    own: Sequence[np.ndarray],
    out: np.ndarray,
    start: int,
    how: Attention,
    salt: int,
) -> None:
    zero, heads, slope = out.dtype.type(0), int(how.heads), out.dtype.type(how.slope)
    projection = projection_of(how.projection, sides)
    if job == STATISTICS:

        def summarise(piece: Piece) -> None:
            _statistics(zero, *piece, heads, slope, projection)

        return run_in_parallel(pool, summarise, sides, own, out, start, _merge_statistics)

    width, (drop, _kept) = sides[0].rows[0].shape[1] // heads, dropout_of(how, salt)

    def attend(piece: Piece) -> None:
        _attend(zero, *piece, job, heads, width, slope, drop, projection)

    if job == TARGET_GRADIENT:
        return run_in_parallel(pool, attend, sides, own, out, start, _merge_at_targets, 3 * heads)
    return run_in_parallel(pool, attend, sides, own, out, start)
