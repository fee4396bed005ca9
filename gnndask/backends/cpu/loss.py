"""Softmax, loss, counts and gradient in one pass over the logits."""

import math

import numpy as np

from gnndask.backends.cpu.jit import Matrix, kernel
from gnndask.backends.cpu.rows import exp, read, write
from gnndask.backends.cpu.vector import (
    LANES,
    cast,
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


@kernel
def softmax_cross_entropy(
    zero: float,
    logits: Matrix,
    labels: int,
    splits: int,
    scale: float,
    gradient: Matrix,
    tally: Matrix,
    rows: int,
    classes: int,
) -> None:
    """`gradient` has the address 0 where none is wanted."""
    zeros = splat(zero, LANES)
    lowest = zeros - np.inf
    for row in range(rows):
        split = peek(np.uint8, splits, row)
        if gradient[0] and split != TRAIN:
            for column in range(0, classes, LANES):
                write(zeros, gradient, row, column, min(LANES, classes - column))
        if split == NO_SPLIT:
            continue

        largest = lowest
        for column in range(0, classes, LANES):
            count = min(LANES, classes - column)
            values = keep_first(read(zero, logits, row, column, count), count, lowest)
            largest = where_less(largest, values, values, largest)
        peak = lane_max(largest)
        here = logits[0] + row * logits[1]
        predicted = 0
        while predicted < classes - 1 and peek(zero, here, predicted) != peak:
            predicted += 1
        label = peek(np.int32, labels, row)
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
                write(power * (scale / total), gradient, row, column, count)
            poke(cast((at_label / total - 1) * scale, zero), target, label)

        counts = tally[0] + split * tally[1]
        correct = 1.0 if predicted == label else 0.0
        for position, amount in (
            (0, math.log(total) + margin),
            (1, correct),
            (2, 1.0),
            (TALLY_HEAD + label, correct),
            (TALLY_HEAD + classes + predicted, 1.0),
            (TALLY_HEAD + 2 * classes + label, 1.0),
        ):
            poke(peek(np.float64, counts, position) + amount, counts, position)
