"""Matrix products: each kernel that might suit is launched, and the batch's density picks one."""

import numpy as np

from gnndask.backends.cpu import skipping
from gnndask.backends.cpu.dense_product import dense_product
from gnndask.backends.cpu.density import FIRST_SPARSE, NO_CANDIDATE, SECOND_SPARSE, Candidate
from gnndask.backends.cpu.jit import matrix
from gnndask.backends.cpu.processor import UNIT_BYTES
from gnndask.backends.cpu.vector import LANES

SMALLEST = 32  # in any dimension; below it, setting up a tile costs more than skipping saves

# When to skip follows from a model of the kernels, since a measurement would choose differently
# from run to run. It counts cycles, in each of which two multiply-adds and two loads can start.
DENSE_CYCLES = 0.57  # for a multiply-add of the dense product
LATENCY = 4  # of a multiply-add, which a row's next non-zero waits for
BRANCH_CYCLES = 20  # for the unforeseen end of a row's non-zeros
LANE_SUM_CYCLES = 2.5


def matmul(
    x: np.ndarray, weight: np.ndarray, out: np.ndarray, transposed: bool, wanted: np.ndarray | None
) -> None:
    zero, sizes = out.dtype.type(0), (*x.shape, out.shape[1])
    first, second = _candidate(x, out.shape[1]), NO_CANDIDATE
    if transposed and wanted is not None:
        second = _candidate(wanted, x.shape[1], results=True)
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
    first, second = _candidate(x, columns), _candidate(y, rows)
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


def _candidate(rows: np.ndarray, other_width: int, results: bool = False) -> Candidate:
    """Each non-zero of `rows` meets `other_width` numbers, as a factor or as one of the results."""
    if min(rows.shape[1], other_width) < SMALLEST:
        return NO_CANDIDATE
    lanes, tiles = UNIT_BYTES // rows.itemsize, -(-other_width // LANES)
    loads = LANES // lanes  # for a row of a tile
    # For LANES numbers of `rows`: their mask, and the sums that each tile loads and stores
    fixed = 4 * loads + tiles * (BRANCH_CYCLES + 3 * loads)
    if results:
        each = tiles * (loads + 3) / 2 + LANE_SUM_CYCLES
    else:
        each = tiles * max(LATENCY, (loads + 1) / 2)
    dense = LANES * -(-other_width // lanes) * DENSE_CYCLES
    return matrix(rows), rows.shape[1], max(0.0, dense - fixed) / (LANES * each)
