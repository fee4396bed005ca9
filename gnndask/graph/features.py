"""Checks node features, chooses how they are held, and makes some where there are none."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gnndask.errors import InputError
from gnndask.graph.limits import TO_SPILL, check_limit, check_memory
from gnndask.graph.raw import RawGraph
from gnndask.graph.rows import ReorderedRows
from gnndask.graph.spill import (
    Spill,
    blocks_of,
    current_spill,
    let_go,
    scratch_matrix,
    scratch_rows,
)

SPARSE_SHARE, SPARSE_WIDTH = 0.10, 64
DEGREE_BINS = 14
DEGREE_FEATURE_NAMES = (
    "log in-degree",
    "log out-degree",
    "in-degree 0",
    *(f"in-degree from {2**power}" for power in range(DEGREE_BINS - 1)),
)


def degree_features(in_degrees: np.ndarray, out_degrees: np.ndarray) -> np.ndarray:
    """Features from degrees, of one width and scale on every graph so that models carry over."""
    shape = len(in_degrees), len(DEGREE_FEATURE_NAMES)
    features = new_matrix(shape, np.float32, "Making features from degrees")
    features[:, 0], features[:, 1] = np.log1p(in_degrees), np.log1p(out_degrees)
    bins = np.minimum(np.frexp(in_degrees)[1], DEGREE_BINS - 1)
    for column in range(DEGREE_BINS):
        features[:, 2 + column] = bins == column
        let_go(features)
    return features


def most_nonzero_if_sparse(shape: tuple[int, ...]) -> float:
    nodes, width = shape
    return SPARSE_SHARE * nodes * width if width >= SPARSE_WIDTH else -1


def new_matrix(shape: tuple[int, int], dtype: Any, purpose: str) -> np.ndarray:
    """Zeros in column-major order: in memory, or in a scratch file while spilling."""
    if spill := current_spill():
        return scratch_matrix(shape, dtype, spill)
    check_memory(shape[0] * shape[1] * np.dtype(dtype).itemsize, purpose, TO_SPILL)
    return np.zeros(shape, dtype, order="F")


def copied_matrix(matrix: np.ndarray, dtype: Any, purpose: str, more: int = 0) -> np.ndarray:
    """A `new_matrix` with these values, and `more` columns of zeros after them."""
    nodes, width = matrix.shape
    copy = new_matrix((nodes, width + more), dtype, purpose)
    for rows, block in blocks_of(matrix):
        copy[rows, :width] = block
        let_go(copy)
    return copy


def checked_features(raw: RawGraph) -> np.ndarray | csr_array:
    """Finite features, sparse if mostly zeros. Dense ones keep their dtype and are not copied."""
    features = raw.features
    assert features is not None
    nodes, width = features.shape
    check_limit("features", width, raw.origin)
    most_nonzero = most_nonzero_if_sparse(features.shape)
    if issparse(features):
        sparse = _checked_sparse(raw)
        if sparse.nnz <= most_nonzero:
            return sparse
        check_memory(4 * nodes * width, f"Holding the features of {raw.origin}")
        return sparse.toarray()

    nonzero = 0
    for block, given in blocks_of(features):
        rows = _as_float32(given)
        if not (finite := np.isfinite(rows)).all():
            row, column = np.argwhere(~finite)[0]
            _refuse(raw, block.start + row, column, features[block.start + row, column])
        nonzero += int(np.count_nonzero(rows != 0))
    if nonzero > most_nonzero:
        return features
    blocks = [csr_array(_as_float32(given)) for _, given in blocks_of(features)]
    return vstack(blocks, format="csr")


def reorder_features(
    features: np.ndarray | csr_array, order: np.ndarray
) -> ReorderedRows | np.ndarray | csr_array:
    if isinstance(features, np.ndarray):
        spill = current_spill()
        return _moved_on_disk(features, order, spill) if spill else ReorderedRows(features, order)
    moved = features[order]
    index = np.int32 if moved.nnz < 2**31 else np.int64
    parts = moved.data, moved.indices.astype(index), moved.indptr.astype(index)
    return csr_array(parts, shape=moved.shape)


def _moved_on_disk(features: np.ndarray, order: np.ndarray, spill: Spill) -> np.ndarray:
    """`features[order]`, a column at a time, since picking rows would seek all over the file."""
    moved = copied_matrix(features, np.float32, "Moving the features")
    for column in moved.T:
        column[:] = column[order]
        let_go(moved)
    return scratch_rows((block for _, block in blocks_of(moved)), moved.shape, np.float32, spill)


def _checked_sparse(raw: RawGraph) -> csr_array:
    sparse = csr_array(raw.features, copy=True)
    sparse.sum_duplicates()
    values = _as_float32(sparse.data)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        row = np.searchsorted(sparse.indptr, bad[0], "right") - 1
        _refuse(raw, int(row), sparse.indices[bad[0]], sparse.data[bad[0]])
    sparse.data = values
    sparse.eliminate_zeros()
    return sparse


def _as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # it becomes infinity, which is refused
        return np.asarray(values, np.float32)


def _refuse(raw: RawGraph, row: int, column: int, value: float) -> NoReturn:
    name = str(column) if raw.feature_names is None else repr(raw.feature_names[column])
    node = "" if raw.ids is None else f" ({raw.node_name(row)})"
    raise InputError(
        f"{raw.origin}: feature column {name} holds {value} in row {row}{node}. "
        "Features must be finite float32 numbers."
    )
