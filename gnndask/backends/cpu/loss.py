"""Each loss with its counts and gradient in one pass over the outputs, and a committee's pool."""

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
from gnndask.backends.protocol import TALLY_HEAD
from gnndask.graph.graph import NO_SPLIT, TRAIN


@inlined
def _add(counts: int, position: int, amount: float) -> None:
    poke(peek(np.float64, counts, position) + amount, counts, position)


@inlined
def _add_columns(amounts: Vector, tally: Matrix, split: int, column: int, count: int) -> None:
    wide = np.float64(0)
    total = read(wide, tally, split, column, count) + convert(amounts, wide)
    write(total, tally, split, column, count)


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


@kernel
def softmax_cross_entropy(
    zero: float,
    logits: Matrix,
    labels: int,
    splits: int,
    scale: float,
    gradient: Matrix,
    tally: Matrix,
    class_weights: int,
    predictions: Matrix,
    rows: int,
    classes: int,
) -> None:
    """`gradient`, `class_weights` and `predictions` have the address 0 where there are none."""
    zeros = splat(zero, LANES)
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
        weight = np.float64(peek(zero, class_weights, label)) if class_weights else 1.0
        margin = peak - peek(zero, here, label)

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
        if learns:
            target = gradient[0] + row * gradient[1]
            at_label = peek(zero, target, label)
            for column in range(0, classes, LANES):
                count = min(LANES, classes - column)
                power = read(zero, gradient, row, column, count)
                write(power * (weight * scale / total), gradient, row, column, count)
            poke(cast((at_label / total - 1) * weight * scale, zero), target, label)

        counts = tally[0] + split * tally[1]
        correct = 1.0 if predicted == label else 0.0
        for position, amount in (
            (0, weight * (math.log(total) + margin)),
            (1, correct),
            (2, 1.0),
            (TALLY_HEAD + label, correct),
            (TALLY_HEAD + classes + predicted, 1.0),
            (TALLY_HEAD + 2 * classes + label, 1.0),
        ):
            _add(counts, position, amount)


@kernel
def binary_cross_entropy(
    zero: float,
    logits: Matrix,
    targets: Matrix,
    splits: int,
    scale: float,
    gradient: Matrix,
    tally: Matrix,
    weights: Matrix,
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

        losses = mistakes = zeros
        for column in range(0, labels, LANES):
            count = min(LANES, labels - column)
            logit = read(zero, logits, row, column, count)
            target = read(zero, targets, row, column, count)
            weight = where_less(zeros, target, read(zero, weights, 0, column, count), ones)
            sign = ones - target * 2
            against = logit * sign
            loss = weight * log_add_exp(zero, against, zeros)
            losses = losses + keep_first(loss, count, zeros)
            if gradient[0] and split == TRAIN:
                power = exp(zero, where_less(against, zeros, against, zeros - against))
                wrong = where_less(against, zeros, power, ones) / (power + 1)
                write(wrong * weight * sign * (scale / labels), gradient, row, column, count)
            predicted = where_less(zeros, logit, ones, zeros)
            mistakes = mistakes + (predicted - target) * sign
            for block in range(3):
                amounts = predicted * target if block == 0 else predicted if block == 1 else target
                _add_columns(amounts, tally, split, TALLY_HEAD + block * labels + column, count)

        counts = tally[0] + split * tally[1]
        _add(counts, 0, lane_sum(losses) / labels)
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
    tally: Matrix,
    weights: Matrix,
    rows: int,
    width: int,
) -> None:
    for row in range(rows):
        split = peek(np.uint8, splits, row)
        if gradient[0] and split != TRAIN:
            _clear(zero, gradient, row, width)
        if split == NO_SPLIT:
            continue

        counts, loss = tally[0] + split * tally[1], 0.0
        for column in range(width):
            target = np.float64(peek(zero, targets[0] + row * targets[1], column))
            error = peek(zero, outputs[0] + row * outputs[1], column) - target
            weighted = peek(zero, weights[0], column) * error
            loss += weighted * error
            if gradient[0] and split == TRAIN:
                slope = cast(weighted * (2 * scale / width), zero)
                poke(slope, gradient[0] + row * gradient[1], column)
            _add(counts, TALLY_HEAD + column, abs(error))
            _add(counts, TALLY_HEAD + width + column, error * error)
            _add(counts, TALLY_HEAD + 2 * width + column, target)
            _add(counts, TALLY_HEAD + 3 * width + column, target * target)
        _add(counts, 0, loss / width)
        _add(counts, 2, 1.0)


# The pools add probabilities as logarithms, so that none underflows.


@kernel
def pool_softmaxes(
    zero: float, logits: Matrix, out: Matrix, rows: int, classes: int, members: int, lowest: float
) -> None:
    """`lowest` is the type's, which the difference of two finite logits may pass."""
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
