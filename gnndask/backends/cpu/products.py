"""Matrix products: each kernel that might suit is launched, and the batch's density picks one."""

import numpy as np

from gnndask.backends.cpu import skipping
from gnndask.backends.cpu.dense_product import dense_product
from gnndask.backends.cpu.density import FIRST_SPARSE, NO_CANDIDATE, SECOND_SPARSE, Candidate
from gnndask.backends.cpu.jit import matrix
from gnndask.backends.cpu.processor import REGISTER_BYTES
from gnndask.backends.cpu.vector import LANES

# The densities at which skipping breaks even. With 512-bit registers a row's sum is only four of
# them, and each addition waits for the last.
DENSEST = 0.68 if REGISTER_BYTES < 64 else 0.58
DENSEST_WANTED = 0.45
SMALLEST = 32  # in any dimension; below it, setting up a tile costs more than skipping saves
SMALLEST_WANTED_INNER = 96


def matmul(
    x: np.ndarray, weight: np.ndarray, out: np.ndarray, transposed: bool, wanted: np.ndarray | None
) -> None:
    zero, sizes = out.dtype.type(0), (*x.shape, out.shape[1])
    first, second = _candidate(x, out.shape[1], DENSEST), NO_CANDIDATE
    if transposed and wanted is not None and x.shape[1] >= SMALLEST_WANTED_INNER:
        second = _candidate(wanted, x.shape[1], DENSEST_WANTED)
    choice, factors = (len(x), (first, second)), (matrix(x), matrix(weight))
    dense_product(zero, choice, *factors, matrix(out), sizes, (False, transposed), False)
    if first is not NO_CANDIDATE:
        turned = False, transposed, False
        skipping.sparse_product(
            zero, choice, FIRST_SPARSE, *factors, matrix(out), sizes, turned, False
        )
    if second is not NO_CANDIDATE:
        skipping.wanted_product(zero, choice, *factors, matrix(wanted), matrix(out), sizes)


def add_weight_gradient(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    zero, (rows, columns) = out.dtype.type(0), out.shape
    first, second = _candidate(x, columns, DENSEST), _candidate(y, rows, DENSEST)
    choice, (left, right, sums) = (len(x), (first, second)), map(matrix, (x, y, out))
    sizes = rows, len(x), columns
    dense_product(zero, choice, left, right, sums, sizes, (True, False), True)
    if first is not NO_CANDIDATE:
        skipping.sparse_product(
            zero, choice, FIRST_SPARSE, left, right, sums, sizes, (True, False, False), True
        )
        skipping.sparse_product(
            zero, choice, SECOND_SPARSE, right, left, sums, sizes[::-1], (True, False, True), True
        )


def _candidate(rows: np.ndarray, other_width: int, densest: float) -> Candidate:
    """Each non-zero of `rows` meets `other_width` numbers, at the cost of whole vectors."""
    if min(rows.shape[1], other_width) < SMALLEST:
        return NO_CANDIDATE
    return matrix(rows), rows.shape[1], densest * other_width / (other_width + -other_width % LANES)
