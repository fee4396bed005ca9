"""A store behind fsspec. Each slice of an array is one ranged request."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
import numpy as np
from scipy.sparse import csr_array

from gnndask.errors import InputError
from gnndask.graph.npy import read_header
from gnndask.graph.rows import LazyRows
from gnndask.graph.store_files import Shape, Values, check_layout

HEADER_BYTES = 128  # what NumPy pads the header of a plain array to


class RemoteFiles:
    """A store's files at a URL. Keys and endpoints come from each machine's fsspec settings."""

    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        with _reading(self.location):
            self.filesystem, self.root = fsspec.url_to_fs(self.location)

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        with _reading(f"{self.location}/{name}"):
            return self.filesystem.cat_file(f"{self.root}/{name}", start=start, end=stop)

    def size(self, name: str) -> int:
        with _reading(f"{self.location}/{name}"):
            return self.filesystem.size(f"{self.root}/{name}")

    def stamp(self, name: str) -> str:
        with _reading(f"{self.location}/{name}"):
            return str(self.filesystem.checksum(f"{self.root}/{name}"))  # of S3, the ETag

    def array(self, name: str, shape: Shape, dtype: str, values: Values | None = None) -> Any:
        array = RemoteArray(self, f"{name}.npy", values)
        check_layout(array, not array.header.fortran_order, shape, dtype, array.origin)
        return array

    def sparse(self, values: Any, columns: Any, offsets: Any, width: int) -> Any:
        return RemoteSparse(values, columns, offsets, width)


class RemoteArray(LazyRows):
    """A remote `.npy` file, read by ranges of rows."""

    def __init__(self, files: RemoteFiles, name: str, values: Values | None) -> None:
        self.files, self.name, self.values = files, name, values
        self.origin = f"{files.location}/{name}"
        size = files.size(name)
        start = files.read(name, 0, min(size, HEADER_BYTES))
        self.header = read_header(io.BytesIO(start), size, self.origin)
        self.shape, self.dtype = self.header.shape, self.header.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        first, last = (self.header.data_start + row * row_bytes for row in (start, stop))
        data = self.files.read(self.name, first, last) if first < last else b""
        if len(data) != last - first:
            raise InputError(
                f"{self.origin} gave {len(data):,} bytes where {last - first:,} were asked for."
            )
        rows = np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])
        if self.values is not None:
            self.values.check(rows, self.origin, first=start == 0, last=stop == len(self))
        return rows


class RemoteSparse(LazyRows):
    """A remote CSR matrix, whose slices are `csr_array`s. The parts have SciPy's names."""

    def __init__(self, data: Any, indices: Any, indptr: Any, width: int) -> None:
        self.data, self.indices, self.indptr = data, indices, indptr
        self.shape, self.dtype, self.nnz = (len(indptr) - 1, width), data.dtype, len(data)

    def read(self, start: int, stop: int) -> csr_array:
        offsets = self.indptr[start : stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        parts = self.data[entries], self.indices[entries], offsets - offsets[0]
        return csr_array(parts, shape=(stop - start, self.shape[1]))


@contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{url} does not exist, so there is no whole store there.") from None
    except Exception as error:  # each file system has error classes of its own
        raise InputError(f"Cannot read {url}: {error}") from error
