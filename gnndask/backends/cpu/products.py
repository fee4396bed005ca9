"""Chooses, batch by batch, between BLAS and the products that skip zeros."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gnndask.backends.cpu import blas, skipping
from gnndask.backends.cpu.jit import address, aligned_bytes, matrix

# Skipping breaks even at a density of 0.8 on Zen 4. Processors that multiply twice as fast as they
# load gain less, so the limit is set well below that.
DENSEST = 0.58
DENSEST_WANTED = 0.4
SMALLEST = 32  # in any dimension; below it, setting up a tile costs more than skipping saves
SMALLEST_WANTED_INNER = 96


class Products:
    """Dense matrix products, by BLAS or by skipping zeros, whichever the density favours."""

    def __init__(self, dtype: np.dtype) -> None:
        self._zero = dtype.type(0)
        self._spare: list[np.ndarray] = []

    def matmul(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        out: np.ndarray,
        transposed: bool,
        wanted: np.ndarray | None,
    ) -> None:
        sizes = (*x.shape, out.shape[1])
        large = min(sizes) >= SMALLEST
        if large and self._density(x) <= DENSEST:
            self._skip(x, weight, out, sizes, (False, transposed), accumulate=False)
        elif (
            large
            and transposed
            and wanted is not None
            and x.shape[1] >= SMALLEST_WANTED_INNER
            and self._density(wanted) <= DENSEST_WANTED
        ):
            factors = map(matrix, (x, weight, wanted, out))
            with self._borrowed(skipping.scratch_bytes(len(out), out.itemsize)) as scratch:
                skipping.wanted_product(self._zero, *factors, sizes, address(scratch))
        else:
            blas.gemm(x, weight, out, transpose_b=transposed)

    def add_weight_gradient(self, x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        rows, columns = out.shape
        large = min(len(x), rows, columns) >= SMALLEST
        left, right = (self._density(x), self._density(y)) if large else (1, 1)
        if min(left, right) > DENSEST:
            blas.gemm(x, y, out, transpose_a=True, accumulate=True)
        elif left <= DENSEST and left <= 1.25 * right:  # the other way round costs two transposes
            self._skip(x, y, out, (rows, len(x), columns), (True, False), accumulate=True)
        else:
            with self._borrowed(out.nbytes) as memory:
                turned = memory.view(out.dtype).reshape(columns, rows)
                skipping.transpose(self._zero, matrix(out), matrix(turned), rows, columns)
                self._skip(y, x, turned, (columns, len(x), rows), (True, False), accumulate=True)
                skipping.transpose(self._zero, matrix(turned), matrix(out), columns, rows)

    def _density(self, x: np.ndarray) -> float:
        return skipping.density(self._zero, matrix(x), *x.shape)

    def _skip(
        self,
        sparse: np.ndarray,
        dense: np.ndarray,
        out: np.ndarray,
        sizes: tuple[int, ...],
        transposed: tuple[bool, bool],
        accumulate: bool,
    ) -> None:
        factors = map(matrix, (sparse, dense, out))
        with self._borrowed(skipping.scratch_bytes(len(out), out.itemsize)) as scratch:
            skipping.product(self._zero, *factors, sizes, transposed, accumulate, address(scratch))

    @contextmanager
    def _borrowed(self, nbytes: int) -> Iterator[np.ndarray]:
        """Lend scratch memory from a pool. Not thread-local: each round may have a new thread."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = aligned_bytes(nbytes)
        if len(memory) < nbytes:
            memory = aligned_bytes(nbytes)
        yield memory[:nbytes]
        self._spare.append(memory)
