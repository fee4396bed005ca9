"""Launches on a batch of a relation's rows; see `backends/relational.py`."""

from collections.abc import Sequence

import numpy as np

from gnndask.backends.cuda.aggregation import multiply_rows
from gnndask.backends.cuda.arguments import contiguous, ints, matrix, pack_epilogue
from gnndask.backends.cuda.gpu import Gpu
from gnndask.backends.cuda.sources import Kernel
from gnndask.backends.cuda.tuning import blocks_for
from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import Array, Side
from gnndask.backends.relational import RelationalKernels

MOVE_ROWS = Kernel("relation_rows.cu", "move_rows")


class RelationRowKernels(Gpu, RelationalKernels):
    """The part of `CudaBackend` that multiplies by relation."""

    def sum_neighbours(self, sides: Sequence[Side], out: Array, start: int) -> None:
        for number, side in enumerate(sides):
            earlier = pack_epilogue([EpilogueOp(Code.ADD, out, Spread.BATCH)] if number else [])
            multiply_rows(self, side.edges, side.rows[0], out, start, 0.0, 0, earlier)

    def take_rows(self, source: Array, out: Array, index: Array, start: int) -> None:
        self._move_rows(out, source, index, start, add=False)

    def add_to_rows(self, source: Array, out: Array, index: Array, start: int) -> None:
        self._move_rows(source, out, index, start, add=True)

    def _move_rows(self, batch: Array, whole: Array, index: Array, start: int, add: bool) -> None:
        rows, width = batch.shape
        given = matrix(batch), matrix(whole), contiguous(index, np.int32)
        self.launch_rows(
            MOVE_ROWS, rows * blocks_for(width, 4), *given, *ints(rows, width, start, add)
        )
