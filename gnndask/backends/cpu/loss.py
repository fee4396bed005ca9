"""Each loss with its counts and gradient in one pass over the outputs, and an ensemble's pool."""

import math

import numpy as np

from gnndask.backends.cpu.jit import Matrix, inlined, kernel
from gnndask.backends.cpu.rows import exp, log_add_exp, read, write
from gnndask.backends.cpu.vector import (
    LANES,
    Vector,
    cast,
    convert,
    keep_first,
    lane_max,
    lane_sum,
    peek,
    poke,
    splat,
    where_less,
)
from gnndask.backends.protocol import METRIC_HEAD
from gnndask.graph.graph import NO_SPLIT, TRAIN


@inlined
def _add(counts: int, position: int, amount: float) -> None:
    poke(peek(np.float64, counts, position) + amount, counts, position)


@inlined
def _add_columns(amounts: Vector, sums: Matrix, split: int, column: int, count: int) -> None:
    wide = np.float64(0)
    total = read(wide, sums, split, column, count) + convert(amounts, wide)
    write(total, sums, split, column, count)


@inlined
def _clear(zero: float, gradient: Matrix, row: int, width: int) -> None:
    for column in range(0, width, LANES):
        write(splat(zero, LANES), gradient, row, column, min(LANES, width - column))


@inlined
def _peak(zero: float, logits: Matrix, row: int, first: int, classes: int) -> float:
    largest = lowest = splat(zero, LANES) - np.inf
    for column in range(0, classes, LANES):
        count = min(LANES, classes - column)
        values = keep_first(read(zero, logits, row, first + column, count), count, lowest)
        largest = where_less(largest, values, values, largest)
    return lane_max(largest)


@inlined
def _focal(minus_log: float, gamma: float) -> tuple[float, float]:
    """−(1 − p)^γ · log p, and its gradient as a multiple of that of −log p."""
    if gamma == 0:
        return minus_log, 1.0
    missed = -math.expm1(-minus_log)
    loss = minus_log * missed**gamma
    return loss, missed**gamma + gamma * (1 - missed) * loss / missed if missed > 0 else 0.0


@kernel
def softmax_cross_entropy(
    zero: float,
    logits: Matrix,
    labels: int,
    splits: int,
    scale: float,
    gradient: Matrix,
    sums: Matrix,
    weights: int,
    gamma: float,
    smoothing: float,
    predictions: Matrix,
    rows: int,
    classes: int,
) -> None:
    """See `Backend`. `gradient` and `predictions` have the address 0 where there are none."""
    zeros, spread, all_spread = splat(zero, LANES), smoothing / classes, 0.0
    for column in range(classes):
        all_spread += spread * peek(zero, weights, column)
    for row in range(rows):
        split = peek(np.uint8, splits, row)
        if gradient[0] and split != TRAIN:
            _clear(zero, gradient, row, classes)
        if split == NO_SPLIT:
            continue

        peak = _peak(zero, logits, row, 0, classes)
        here = logits[0] + row * logits[1]
        predicted = 0
        while predicted < classes - 1 and peek(zero, here, predicted) != peak:
            predicted += 1
        if predictions[0]:
            poke(cast(predicted, zero), predictions[0] + row * predictions[1], 0)
        label = peek(np.int32, labels, row)
        weight = (1 - smoothing) * peek(zero, weights, label)
        margin, spread_margins = peak - peek(zero, here, label), 0.0
        for column in range(classes if smoothing else 0):
            spread_margins += (
                spread * peek(zero, weights, column) * (peak - peek(zero, here, column))
            )

        learns = gradient[0] != 0 and split == TRAIN
        powers = zeros
        for column in range(0, classes, LANES):
            count = min(LANES, classes - column)
            power = keep_first(
                exp(zero, read(zero, logits, row, column, count) - peak), count, zeros
            )
            powers = powers + power
            if learns:
                write(power, gradient, row, column, count)
        total = np.float64(lane_sum(powers))
        loss, factor = _focal(math.log(total) + margin, gamma)
        if learns:
            pull = weight * factor
            target = gradient[0] + row * gradient[1]
            at_label = peek(zero, target, label)
            for column in range(0, classes, LANES):
                count = min(LANES, classes - column)
                power = read(zero, gradient, row, column, count)
                write(power * ((pull + all_spread) * scale / total), gradient, row, column, count)
            slope = (at_label / total - 1) * pull + at_label / total * all_spread
            poke(cast(slope * scale, zero), target, label)
            for column in range(classes if smoothing else 0):
                slope = peek(zero, target, column) - spread * scale * peek(zero, weights, column)
                poke(cast(slope, zero), target, column)

        counts = sums[0] + split * sums[1]
        correct = 1.0 if predicted == label else 0.0
        for position, amount in (
            (0, weight * loss + all_spread * math.log(total) + spread_margins),
            (1, correct),
            (2, 1.0),
            (METRIC_HEAD + label, correct),
            (METRIC_HEAD + classes + predicted, 1.0),
            (METRIC_HEAD + 2 * classes + label, 1.0),
        ):
            _add(counts, position, amount)


@inlined
def _binary_loss(logit: float, target: float, weight: float, gamma: float) -> tuple[float, float]:
    """The focal loss of one logit for a target from 0 to 1, and its gradient."""
    loss = slope = 0.0
    for sign, share in ((-1.0, weight * target), (1.0, 1.0 - target)):
        minus_log = max(sign * logit, 0.0) + math.log1p(math.exp(-abs(np.float64(logit))))
        focal, factor = _focal(minus_log, gamma)
        loss += share * focal
        slope -= share * sign * factor * math.expm1(-minus_log)
    return loss, slope


@kernel
def binary_cross_entropy(
    zero: float,
    logits: Matrix,
    targets: Matrix,
    splits: int,
    scale: float,
    gradient: Matrix,
    sums: Matrix,
    weights: Matrix,
    gamma: float,
    smoothing: float,
    rows: int,
    labels: int,
) -> None:
    zeros = splat(zero, LANES)
    ones = zeros + 1
    for row in range(rows):
        split = np.int64(peek(np.uint8, splits, row))
        if gradient[0] and split != TRAIN:
            _clear(zero, gradient, row, labels)
        if split == NO_SPLIT:
            continue

        losses, mistakes, learns = zeros, zeros, gradient[0] != 0 and split == TRAIN
        plain, others = gamma == 0 and smoothing == 0, 0.0
        for column in range(0, labels, LANES):
            count = min(LANES, labels - column)
            logit = read(zero, logits, row, column, count)
            target = read(zero, targets, row, column, count)
            sign = ones - target * 2
            if plain:
                weight = where_less(zeros, target, read(zero, weights, 0, column, count), ones)
                against = logit * sign
                loss = weight * log_add_exp(zero, against, zeros)
                losses = losses + keep_first(loss, count, zeros)
                if learns:
                    power = exp(zero, where_less(against, zeros, against, zeros - against))
                    wrong = where_less(against, zeros, power, ones) / (power + 1)
                    write(wrong * weight * sign * (scale / labels), gradient, row, column, count)
            for at in range(column, column if plain else column + count):
                one, slope = _binary_loss(
                    peek(zero, logits[0] + row * logits[1], at),
                    peek(zero, targets[0] + row * targets[1], at) * (1 - smoothing) + smoothing / 2,
                    peek(zero, weights[0], at),
                    gamma,
                )
                others += one
                if learns:
                    poke(cast(slope * scale / labels, zero), gradient[0] + row * gradient[1], at)
            predicted = where_less(zeros, logit, ones, zeros)
            mistakes = mistakes + (predicted - target) * sign
            for block in range(3):
                amounts = predicted * target if block == 0 else predicted if block == 1 else target
                _add_columns(amounts, sums, split, METRIC_HEAD + block * labels + column, count)

        counts = sums[0] + split * sums[1]
        _add(counts, 0, (lane_sum(losses) + others) / labels)
        _add(counts, 1, 1.0 if lane_sum(mistakes) == 0 else 0.0)
        _add(counts, 2, 1.0)


@kernel
def squared_error(
    zero: float,
    outputs: Matrix,
    targets: Matrix,
    splits: int,
    scale: float,
    gradient: Matrix,
    sums: Matrix,
    weights: Matrix,
    delta: float,
    factor: float,
    rows: int,
    width: int,
) -> None:
    for row in range(rows):
        split = peek(np.uint8, splits, row)
        if gradient[0] and split != TRAIN:
            _clear(zero, gradient, row, width)
        if split == NO_SPLIT:
            continue

        counts, loss = sums[0] + split * sums[1], 0.0
        for column in range(width):
            target = np.float64(peek(zero, targets[0] + row * targets[1], column))
            error = peek(zero, outputs[0] + row * outputs[1], column) - target
            weight = peek(zero, weights[0], column)
            bend = delta / math.sqrt(weight) if weight > 0 else math.inf  # in the target's units
            pull = bend if error > bend else -bend if error < -bend else error
            weighted = factor * weight * pull
            loss += weighted * (2 * error - pull)
            if gradient[0] and split == TRAIN:
                slope = cast(weighted * (2 * scale / width), zero)
                poke(slope, gradient[0] + row * gradient[1], column)
            _add(counts, METRIC_HEAD + column, abs(error))
            _add(counts, METRIC_HEAD + width + column, error * error)
            _add(counts, METRIC_HEAD + 2 * width + column, target)
            _add(counts, METRIC_HEAD + 3 * width + column, target * target)
        _add(counts, 0, loss / width)
        _add(counts, 2, 1.0)


# The pools add probabilities as logarithms, so that none underflows.


@kernel
def pool_softmaxes(
    zero: float, logits: Matrix, out: Matrix, rows: int, classes: int, members: int, lowest: float
) -> None:
    """out = log(mean softmax) over the members, kept above the type's `lowest` number."""
    zeros = splat(zero, LANES)
    floor = zeros + lowest
    for row in range(rows):
        for first in range(0, members * classes, classes):
            peak = _peak(zero, logits, row, first, classes)
            powers = zeros
            for column in range(0, classes, LANES):
                count = min(LANES, classes - column)
                power = exp(zero, read(zero, logits, row, first + column, count) - peak)
                powers = powers + keep_first(power, count, zeros)
            divisor = math.log(lane_sum(powers) * members)
            for column in range(0, classes, LANES):
                count = min(LANES, classes - column)
                share = read(zero, logits, row, first + column, count) - peak - divisor
                share = where_less(share, floor, floor, share)
                if first:
                    share = log_add_exp(zero, read(zero, out, row, column, count), share)
                write(share, out, row, column, count)


@kernel
def pool_sigmoids(
    zero: float, logits: Matrix, out: Matrix, rows: int, labels: int, members: int, lowest: float
) -> None:
    zeros = splat(zero, LANES)
    for row in range(rows):
        for column in range(0, labels, LANES):
            count = min(LANES, labels - column)
            yes = no = zeros + lowest
            for first in range(0, members * labels, labels):
                logit = read(zero, logits, row, first + column, count)
                negative = where_less(logit, zeros, logit, zeros)
                positive = where_less(logit, zeros, zeros, logit)
                divisor = log_add_exp(zero, negative - positive, zeros)
                yes = log_add_exp(zero, yes, negative - divisor)
                no = log_add_exp(zero, no, zeros - positive - divisor)
            write(yes - no, out, row, column, count)
