"""The kernels on pairs of nodes: their scores, their losses, and each source's best targets."""

import math

import numpy as np

from gnndask.backends.cpu.aggregate import CpuEdges
from gnndask.backends.cpu.jit import Matrix, address, inlined, kernel, matrix
from gnndask.backends.cpu.rows import exp, prefetch_row, read, write
from gnndask.backends.cpu.vector import (
    LANES,
    cast,
    keep_first,
    lane_max,
    lane_sum,
    lowest_bit,
    multiply_add,
    nonzero_lanes,
    peek,
    poke,
    splat,
    where_less,
)
from gnndask.backends.protocol import LEFT_OUT, PAIR_LOSSES

AHEAD = 8  # pairs whose rows are asked for early
SOFTMAX, BPR, BCE = map(PAIR_LOSSES.index, ("softmax", "bpr", "bce"))


class PairKernels:
    """The part of `CpuBackend` that works on pairs of nodes."""

    def pair_products(self, rows: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
        given = matrix(rows), address(pairs), address(out), len(pairs), rows.shape[1]
        _pair_products(out.dtype.type(0), *given)

    def pair_loss(self, scores: np.ndarray, losses: np.ndarray, loss: str, scale: float) -> None:
        given = address(scores), address(losses), PAIR_LOSSES.index(loss), float(scale)
        _pair_loss(scores.dtype.type(0), *given, *scores.shape)

    def leave_out_links(
        self,
        scores: np.ndarray,
        pairs: np.ndarray,
        in_slots: np.ndarray,
        offsets: np.ndarray,
        known: np.ndarray,
    ) -> None:
        given = map(address, (scores, pairs, in_slots, offsets, known))
        _leave_out_links(scores.dtype.type(0), *given, len(pairs), len(offsets) - 1)

    def pool_loss(
        self,
        logits: np.ndarray,
        sources: np.ndarray,
        slots: np.ndarray,
        first: int,
        scores: np.ndarray,
        losses: np.ndarray,
        scale: float,
    ) -> None:
        given = address(sources), address(slots), first, address(scores), address(losses)
        _pool_loss(logits.dtype.type(0), matrix(logits), *given, float(scale), *logits.shape)

    def set_edge_weights(
        self, edges: CpuEdges, values: np.ndarray, index: np.ndarray, start: int
    ) -> None:
        weights = address(edges.adjacency.weights) + start * values.itemsize
        _take(values.dtype.type(0), address(values), address(index), weights, len(index))

    def keep_best(
        self,
        scores: np.ndarray,
        candidates: np.ndarray,
        offsets: np.ndarray,
        known: np.ndarray,
        best_scores: np.ndarray,
        best: np.ndarray,
    ) -> None:
        given = map(address, (candidates, offsets, known, best_scores, best))
        _keep_best(scores.dtype.type(0), matrix(scores), *given, *scores.shape, best.shape[1])


@kernel
def _pair_products(zero: float, rows: Matrix, pairs: int, out: int, count: int, width: int) -> None:
    for pair in range(count):
        prefetch_row(rows, peek(np.int32, pairs, 2 * min(pair + AHEAD, count - 1) + 1), 0, width)
        source, target = peek(np.int32, pairs, 2 * pair), peek(np.int32, pairs, 2 * pair + 1)
        total = splat(zero, LANES)
        for column in range(0, width, LANES):
            lanes = min(LANES, width - column)
            left = read(zero, rows, source, column, lanes)
            total = multiply_add(left, read(zero, rows, target, column, lanes), total)
        poke(lane_sum(total), out, pair)


@inlined
def _softplus(x: float) -> tuple[float, float]:
    """log(1 + eˣ) and its slope. A slope that would be tiny is zero, since subnormals are slow."""
    small = 0.0 if abs(x) > 40 else math.exp(-abs(x))
    return (0.0 if x < 0 else x) + math.log1p(small), (small if x < 0 else 1.0) / (1 + small)


@kernel
def _pair_loss(
    zero: float, scores: int, losses: int, kind: int, scale: float, links: int, width: int
) -> None:
    for link in range(links):
        first = link * width
        positive, loss, pull = np.float64(peek(zero, scores, first)), 0.0, 0.0
        if kind != SOFTMAX:
            against = positive if kind == BPR else 0.0
            for at in range(first + 1, first + width):
                own, slope = _softplus(peek(zero, scores, at) - against)
                loss, pull = loss + own / (width - 1), pull + slope / (width - 1)
                poke(cast(scale * slope / (width - 1), zero), scores, at)
            if kind == BCE:
                own, pull = _softplus(-positive)
                loss += own
        else:
            peak, total = np.float64(peek(zero, scores, first + 1)), 0.0
            for at in range(first + 2, first + width):
                peak = max(peak, peek(zero, scores, at))
            for at in range(first + 1, first + width):
                total += math.exp(peek(zero, scores, at) - peak)
            loss, pull = _softplus(peak + math.log(total) - positive)
            for at in range(first + 1, first + width):
                share = math.exp(peek(zero, scores, at) - peak) / total
                poke(cast(scale * pull * share, zero), scores, at)
        poke(cast(-scale * pull, zero), scores, first)
        poke(cast(loss, zero), losses, link)


@kernel
def _pool_loss(
    zero: float,
    logits: Matrix,
    sources: int,
    slots: int,
    first: int,
    scores: int,
    losses: int,
    scale: float,
    rows: int,
    width: int,
) -> None:
    zeros = splat(zero, LANES)
    lowest = zeros - np.inf
    for row in range(rows):
        own = peek(np.int32, slots, peek(np.int32, sources, 3 * row)) - first
        if 0 <= own < width:
            poke(cast(LEFT_OUT, zero), logits[0] + row * logits[1], own)
        largest, powers = lowest, zeros
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            values = keep_first(read(zero, logits, row, column, count), count, lowest)
            largest = where_less(largest, values, values, largest)
        peak = lane_max(largest)
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            power = exp(zero, read(zero, logits, row, column, count) - peak)
            write(power, logits, row, column, count)
            powers = powers + keep_first(power, count, zeros)
        total = np.float64(lane_sum(powers))
        pooled, pulls = peak + math.log(total), 0.0
        for link in range(
            peek(np.int32, sources, 3 * row + 1), peek(np.int32, sources, 3 * row + 2)
        ):
            loss, pull = _softplus(pooled - peek(zero, scores, link))
            poke(cast(loss, zero), losses, link)
            poke(cast(-scale * pull, zero), scores, link)
            pulls += pull
        factor = scale * pulls / total
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            write(read(zero, logits, row, column, count) * factor, logits, row, column, count)


@kernel
def _take(zero: float, values: int, index: int, out: int, count: int) -> None:
    for at in range(count):
        poke(peek(zero, values, peek(np.int32, index, at)), out, at)


@inlined
def _is_among(node: int, ascending: int, first: int, last: int) -> bool:
    end = last
    while first < last:
        middle = (first + last) // 2
        if peek(np.int32, ascending, middle) < node:
            first = middle + 1
        else:
            last = middle
    return first < end and peek(np.int32, ascending, first) == node


@kernel
def _leave_out_links(
    zero: float,
    scores: int,
    pairs: int,
    in_slots: int,
    offsets: int,
    known: int,
    count: int,
    nodes: int,
) -> None:
    for pair in range(count):
        source, slot = peek(np.int32, pairs, 2 * pair), peek(np.int32, pairs, 2 * pair + 1) - nodes
        if slot >= 0:
            first, last = peek(np.int64, offsets, source), peek(np.int64, offsets, source + 1)
            if _is_among(peek(np.int32, in_slots, slot), known, first, last):
                poke(cast(LEFT_OUT, zero), scores, pair)


@kernel
def _keep_best(
    zero: float,
    scores: Matrix,
    candidates: int,
    offsets: int,
    known: int,
    best_scores: int,
    best: int,
    rows: int,
    width: int,
    top: int,
) -> None:
    zeros = splat(zero, LANES)
    for row in range(rows):
        first, last = row * top, row * top + top - 1
        listed = peek(np.int64, offsets, row), peek(np.int64, offsets, row + 1)
        least = peek(zero, best_scores, last)
        for column in range(0, width, LANES):
            count = min(LANES, width - column)
            values = read(zero, scores, row, column, count)
            better = where_less(zeros + least, values, zeros + 1, zeros)
            lanes = nonzero_lanes(better if count == LANES else keep_first(better, count, zeros))
            while lanes:
                at, lanes = column + lowest_bit(lanes), lanes & (lanes - 1)
                score = peek(zero, scores[0] + row * scores[1], at)
                node = peek(np.int32, candidates, at)
                if score <= least or _is_among(node, known, listed[0], listed[1]):
                    continue
                place = last
                while place > first and peek(zero, best_scores, place - 1) < score:
                    poke(peek(zero, best_scores, place - 1), best_scores, place)
                    poke(peek(np.int32, best, place - 1), best, place)
                    place -= 1
                poke(score, best_scores, place)
                poke(node, best, place)
                least = peek(zero, best_scores, last)
