"""Checks node features, chooses how they are held, and makes some where there are none."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import RawGraph
from gnndask.graph.rows import ReorderedRows, row_blocks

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
    features = np.zeros((len(in_degrees), len(DEGREE_FEATURE_NAMES)), np.float32)
    features[:, 0], features[:, 1] = np.log1p(in_degrees), np.log1p(out_degrees)
    bins = np.minimum(np.frexp(in_degrees)[1], DEGREE_BINS - 1)
    features[np.arange(len(bins)), 2 + bins] = 1
    return features


def most_nonzero_if_sparse(shape: tuple[int, ...]) -> float:
    nodes, width = shape
    return SPARSE_SHARE * nodes * width if width >= SPARSE_WIDTH else -1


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
    for block in row_blocks(features.shape):
        rows = _as_float32(features[block])
        if not (finite := np.isfinite(rows)).all():
            row, column = np.argwhere(~finite)[0]
            _refuse(raw, block.start + row, column, features[block.start + row, column])
        nonzero += int(np.count_nonzero(rows != 0))
    if nonzero > most_nonzero:
        return features
    blocks = [csr_array(_as_float32(features[block])) for block in row_blocks(features.shape)]
    return vstack(blocks, format="csr")


def reorder_features(
    features: np.ndarray | csr_array, order: np.ndarray
) -> ReorderedRows | csr_array:
    if isinstance(features, np.ndarray):
        return ReorderedRows(features, order)
    moved = features[order]
    index = np.int32 if moved.nnz < 2**31 else np.int64
    parts = moved.data, moved.indices.astype(index), moved.indptr.astype(index)
    return csr_array(parts, shape=moved.shape)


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
