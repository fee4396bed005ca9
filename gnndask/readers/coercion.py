"""NumPy and SciPy arrays from whatever users hold: lists, tensors, data frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from gnndask.errors import InputError


def as_array(values: Any, origin: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a PyTorch tensor, on any device
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
    if np.ma.is_masked(values):  # what lies under the mask is not to be read
        numeric = values.dtype.kind in "biuf"
        values = np.where(values.mask, np.nan if numeric else None, values.data)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin} is not an array with rows of one length: {error}") from None
    if array.ndim == 0:
        raise InputError(f"{origin} should be an array, not one {type(values).__name__}.")
    return array


def as_numbers(values: Any, origin: str) -> np.ndarray:
    """An array of real numbers, not copied if it already is one."""
    array = as_array(values, origin)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "OSU":
        try:
            return array.astype(np.float64)
        except (ValueError, TypeError, OverflowError):
            for index, value in np.ndenumerate(array):
                if not _is_number(value):
                    where = ", column ".join(map(str, index))
                    raise InputError(
                        f"{origin} holds {str(value)!r} in row {where}, which is not a number."
                    ) from None
    raise InputError(f"{origin} holds {array.dtype}, not real numbers.")


def as_strings(values: Any) -> list[str]:
    listed = values.reshape(-1).tolist() if isinstance(values, np.ndarray) else values
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in listed]


def distinct_texts(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each value's index among the distinct ones, and those as text. None is empty."""
    if values.dtype.kind == "O":
        values = np.array(as_strings("" if value is None else value for value in values))
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, as_strings(list(distinct))


def most_common(names: Sequence[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def as_sparse(values: Any, origin: str) -> csr_array | None:
    """A SciPy or PyTorch sparse matrix as CSR; None for anything else."""
    if str(getattr(values, "layout", "")).startswith("torch.sparse"):
        entries = values.detach().cpu().to_sparse_coo().coalesce()
        data, ends = as_numbers(entries.values(), origin), tuple(np.asarray(entries.indices()))
        values = coo_array((data, ends), shape=tuple(values.shape))
    if not issparse(values):
        return None
    if values.dtype.kind not in "biuf" or values.ndim != 2:
        raise InputError(f"{origin} holds {values.dtype} {values.shape}, not a real matrix.")
    return csr_array(values)


def checked_csr(data: Any, indices: Any, indptr: Any, shape: Any, origin: str) -> csr_array:
    """Build a CSR matrix from a file's arrays, checking the indices, which SciPy would trust."""
    data = as_numbers(data, origin)
    indices, indptr, shape = (as_array(part, origin) for part in (indices, indptr, shape))
    if not (
        all(part.dtype.kind in "iu" and part.ndim == 1 for part in (indices, indptr, shape))
        and len(shape) == 2
        and shape.min() >= 0
        and len(indptr) == int(shape[0]) + 1
        and indptr[0] == 0
        and np.all(indptr[:-1] <= indptr[1:])
        and data.shape == indices.shape == (indptr[-1],)
        and (len(indices) == 0 or 0 <= indices.min() <= indices.max() < shape[1])
    ):
        raise InputError(
            f"{origin} is not a sound sparse matrix: its data, indices, indptr and shape disagree."
        )
    data = data.astype(np.promote_types(data.dtype, np.float32), copy=False)
    return csr_array((data, indices, indptr), shape=(int(shape[0]), int(shape[1])))


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (ValueError, TypeError, OverflowError):
        return False
    return True
