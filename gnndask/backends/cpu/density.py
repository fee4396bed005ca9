"""Which kernel takes a batch's product, judged from a sample of its factors."""

from gnndask.backends.cpu.jit import NO_MATRIX, Matrix, inlined
from gnndask.backends.cpu.vector import (
    count_bits,
    keep_rolled,
    load,
    nonzero_lanes,
    splat,
)

DENSE, FIRST_SPARSE, SECOND_SPARSE = range(3)
SAMPLED_ROWS, SAMPLED_LANES = 8, 16
FEWEST_ROWS = 32  # below it, setting up a tile costs more than skipping saves

# A matrix whose zeros could be skipped, its width, and the density at which that breaks even
Candidate = tuple[Matrix, int, float]
NO_CANDIDATE = (NO_MATRIX, 0, 0.0)
Choice = tuple[int, tuple[Candidate, Candidate]]  # with their number of rows


@inlined
def method(zero: float, choice: Choice) -> int:
    rows, candidates = choice
    zeros, best, cheapest = splat(zero, SAMPLED_LANES), DENSE, 1.0
    for which in range(2 if rows >= FEWEST_ROWS else 0):
        (base, stride, item), width, limit = candidates[which]
        found = seen = 0
        for column in range(0, width - SAMPLED_LANES + 1, SAMPLED_LANES):
            for sample in range(SAMPLED_ROWS):
                keep_rolled()
                at = base + sample * rows // SAMPLED_ROWS * stride + column * item
                found += count_bits(nonzero_lanes(load(zeros, at)))
                seen += SAMPLED_LANES
        if found < cheapest * limit * seen:
            best, cheapest = FIRST_SPARSE + which, found / (limit * seen)
    return best
