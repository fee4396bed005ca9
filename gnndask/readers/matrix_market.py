"""An adjacency matrix in a Matrix Market file, alone or beside a node table."""

from __future__ import annotations

import gzip
import os
import zlib
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import RawGraph
from gnndask.readers.arrays import read_arrays
from gnndask.readers.scipy_matrix import checked_matrix, matrix_edges

BYTES_PER_ENTRY = 32  # as it is read, and in a symmetric file mirrored
_MARK = b"\xef\xbb\xbf"  # of byte order


def is_matrix_market(source: Any) -> bool:
    if not (isinstance(source, str | os.PathLike) and Path(source).is_file()):
        return False
    try:
        with _opened(Path(source)) as file:
            return file.read(20).lstrip(b"% ").lower().startswith(b"matrixmarket")
    except (OSError, EOFError, zlib.error):  # the reader that is tried next names the cause
        return False


def read_matrix_market(path: Path) -> RawGraph:
    """The graph with an edge from i to j for each entry, whose nodes count from 1 as there."""
    from scipy.io import mminfo, mmread

    try:
        text = BytesIO()  # SciPy aborts the process on some open files, and not on bytes
        with _opened(path) as file:
            while block := file.read(1 << 26):
                check_memory(2 * text.tell(), f"Reading {path}")
                text.write(block)
        text.write(b"\n")
        whole = text.getvalue()
        rows, columns, entries, *_ = mminfo(BytesIO(whole))
        check_limit("nodes", max(rows, columns), str(path))
        check_memory(BYTES_PER_ENTRY * (rows + entries), f"Reading {path}")
        matrix = mmread(BytesIO(whole))
    except InputError:
        raise
    except (ValueError, OverflowError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read the Matrix Market file {path}: {error}") from None
    edge_index, weights = matrix_edges(checked_matrix(matrix, str(path)), str(path))
    raw = read_arrays(str(path), edge_index, edge_weight=weights, num_nodes=rows)
    return replace(raw, ids=np.arange(1, rows + 1))


def with_matrix_edges(nodes: RawGraph, path: Path) -> RawGraph:
    """A node table's graph with the edges of a matrix whose rows are the table's."""
    matrix = read_matrix_market(path)
    if matrix.nodes != nodes.nodes:
        raise InputError(
            f"The Matrix Market file {path} has {matrix.nodes:,} rows, and {nodes.origin} has "
            f"{nodes.nodes:,}. They should be the same nodes, in the same order."
        )
    ids = [str(name) for name in np.asarray(nodes.ids)]
    for first in (0, 1):
        numbers = list(map(str, range(first, first + nodes.nodes)))
        if ids != numbers and set(ids) == set(numbers):
            raise InputError(
                f"The Matrix Market file {path} may count {nodes.origin} by its rows or by its "
                "ids, which are numbers in another order. Sort the table as the matrix is."
            )
    note = f"{path}: row and column i of the matrix are data row i of {nodes.origin}."
    return replace(
        nodes,
        sources=matrix.sources,
        targets=matrix.targets,
        weights=matrix.weights,
        notes=(*nodes.notes, note),
    )


def _opened(path: Path) -> IO[bytes]:
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file = open_file(path, "rb")
    if file.peek(len(_MARK)).startswith(_MARK):
        file.read(len(_MARK))
    return file
