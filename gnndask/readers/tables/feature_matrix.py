"""A feature matrix that is filled a column at a time, and is sparse where categories make it so."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array, csr_array

from gnndask.graph.features import copied_matrix, most_nonzero_if_sparse, new_matrix
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.rows import row_blocks
from gnndask.graph.spill import let_go


class FeatureMatrix:
    """Zeros in float32 at first. No row will have more than `filled` other values."""

    def __init__(self, shape: tuple[int, int], filled: int, origin: str) -> None:
        check_limit("features", shape[1], origin)
        self.shape = shape
        self.dtype: np.dtype = np.dtype(np.float32)
        self._purpose = f"Holding the {shape[1]:,} features of {origin}"
        self._entries: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._dense: np.ndarray | None = None
        if shape[0] * filled <= most_nonzero_if_sparse(shape):
            check_memory(36 * shape[0] * filled, self._purpose)
        else:
            self._dense = new_matrix(shape, self.dtype, self._purpose)

    def keep_digits(self) -> None:
        """Hold float64 from now on, for the sake of a column that will be shifted."""
        self.dtype = np.dtype(np.float64)
        if self._dense is not None and self._dense.dtype != self.dtype:
            self._dense = copied_matrix(self._dense, self.dtype, self._purpose)

    def put(self, owned: np.ndarray, column: int, values: np.ndarray) -> None:
        """Set a column in the rows that the mask `owned` marks."""
        if self._dense is None:
            rows = np.flatnonzero(owned).astype(np.int32)
            self._entries.append((values.astype(self.dtype), rows, np.full_like(rows, column)))
        else:
            self._dense[:, column][owned] = values
            let_go(self._dense)

    def put_ones(self, rows: np.ndarray, columns: np.ndarray) -> None:
        if self._dense is None:
            ones = np.ones(len(rows), np.float32)
            self._entries.append((ones, rows.astype(np.int32), columns.astype(np.int32)))
        else:
            for block in row_blocks((len(rows), self.shape[1])):
                self._dense[rows[block], columns[block]] = 1
                let_go(self._dense)

    def result(self) -> np.ndarray | csr_array:
        if self._dense is not None:
            return self._dense
        if not self._entries:
            return csr_array(self.shape, dtype=self.dtype)
        values, rows, columns = map(np.concatenate, zip(*self._entries, strict=True))
        self._entries.clear()
        return coo_array((values, (rows, columns)), self.shape).tocsr()
