"""Launches of the sums over rows. Blocks leave partial sums, which are then added in order."""

from typing import Any

import numpy as np

from gnndask.backends.cuda.arguments import PackedEpilogue, contiguous, matrix, row_stride
from gnndask.backends.cuda.maps import NO_EPILOGUE, MapKernels, pack_map
from gnndask.backends.cuda.sources import C_TYPES, Kernel
from gnndask.backends.cuda.structs import pack
from gnndask.backends.cuda.tuning import MAP_COLUMNS, WARP, blocks_for, lanes_for
from gnndask.backends.protocol import Array

MAP_AND_SUM = {terms: Kernel("sums.cu", f"map_and_sum<{terms}>") for terms in (1, 2)}
COVARIANCE = {dtype: Kernel("sums.cu", f"covariance<{name}>") for dtype, name in C_TYPES.items()}
SUM_PARTIALS = {
    (partial, total): Kernel("sums.cu", f"sum_partials<{C_TYPES[partial]}, {C_TYPES[total]}>")
    for partial in C_TYPES
    for total in C_TYPES
}


class SumKernels(MapKernels):
    """The part of `CudaBackend` that sums over rows."""

    def add_column_sums(self, x: Array, y: Array | None, out: Array, clear: bool = False) -> None:
        self.map_and_sum(x, None, NO_EPILOGUE, 0, None, y, out, clear)

    def map_and_sum(
        self,
        source: Array,
        out: Array | None,
        epilogue: PackedEpilogue,
        start: int,
        index: Array | None,
        *summing: Any,
    ) -> None:
        """With no `out`, the mapped rows are only summed."""
        x, (y, totals, clear) = source if out is None else out, summing
        rows, width = x.shape
        terms = 1 if y is None else 2
        group = lanes_for(blocks_for(width, MAP_COLUMNS))
        blocks = self._reduction_blocks(rows, group)
        partials = self.scratch((terms, blocks, width), np.float64)
        self.launch(
            MAP_AND_SUM[terms],
            (blocks, blocks_for(width, MAP_COLUMNS * group)),
            self.tuning.threads,
            pack_map(source, out, start, index),
            epilogue.struct,
            self.salt,
            pack("Matrix") if y is None or matrix(y) == matrix(x) else matrix(y),
            np.int32(group),
            partials,
        )
        self._sum_terms(partials, totals, accumulate=not clear)

    def sum_partials(self, partials: Array, out: Array, accumulate: bool) -> None:
        terms = contiguous(partials).reshape(1, len(partials), out.size)
        self._sum_terms(terms, contiguous(out).reshape(1, out.size), accumulate)

    def _sum_terms(self, partials: Array, out: Array, accumulate: bool) -> None:
        """out[term, : size] = Σ partials[term, i], or +=."""
        terms, count, size = partials.shape
        self.launch(
            SUM_PARTIALS[partials.dtype, out.dtype],
            (blocks_for(size, WARP), terms),
            self.tuning.threads,
            partials,
            np.int32(count),
            np.int64(size),
            out,
            np.int64(row_stride(out)),
            np.int32(accumulate),
        )

    def _reduction_blocks(self, rows: int, group: int) -> int:
        # At least a few rows to each group, so that small inputs leave few partial sums.
        rows_per_block = 4 * (self.tuning.threads // group)
        return min(blocks_for(rows, rows_per_block), self.tuning.reduction_blocks)

    def covariance(self, own: Array, others: Array, count: int, out: Array) -> None:
        width = out.shape[1]
        sums = (contiguous(row, np.float64) for row in (own[0], own[1], others[0]))
        sizes = np.float64(count), np.int32(width)
        self.launch_rows(COVARIANCE[out.dtype], width, *sums, *sizes, out[0], out[1])
