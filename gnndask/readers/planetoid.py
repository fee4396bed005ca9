"""The Planetoid files of Cora, CiteSeer and PubMed, with the split of Yang et al. (2016)."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gnndask.errors import InputError
from gnndask.graph.raw import RawGraph, counted
from gnndask.readers.arrays import read_arrays
from gnndask.readers.pickles import read_pickle

PARTS = ("x", "y", "tx", "ty", "allx", "ally", "graph", "test.index")
VALIDATION_NODES = 500  # those that follow the training nodes


def read_planetoid(prefix: Path) -> RawGraph:
    """Read the files that start with `prefix`, such as `cora/ind.cora`."""
    y, tx, ty, allx, ally = (_matrix(Path(f"{prefix}.{part}")) for part in PARTS[1:6])
    listed, edge_index = _edges(Path(f"{prefix}.graph"))
    test = _test_rows(Path(f"{prefix}.test.index"))
    known = allx.shape[0]
    nodes = max(listed, known + len(test))
    if not (
        y.shape[0] <= ally.shape[0] == known
        and tx.shape == (len(test), allx.shape[1])
        and ty.shape == (len(test), ally.shape[1])
        and len(np.unique(test)) == len(test)
        and np.all((known <= test) & (test < nodes))
    ):
        raise InputError(f"{prefix}.*: the files disagree on the nodes, features or classes.")

    # The test rows are stored apart and shuffled; nodes in neither part get an empty row.
    stored_row = np.full(nodes, known + len(test))
    stored_row[np.concatenate([np.arange(known), test])] = np.arange(known + len(test))

    def by_node(first: Any, second: Any) -> csr_array:
        blocks = [csr_array(first), csr_array(second), csr_array((1, first.shape[1]))]
        return vstack(blocks, format="csr")[stored_row]

    rows, training = np.arange(nodes), y.shape[0]
    validation = (training <= rows) & (rows < min(known, training + VALIDATION_NODES))
    raw = read_arrays(
        f"{prefix}.*",
        edge_index,
        by_node(allx, tx),
        by_node(ally, ty).toarray(),
        task="classes",
        masks=(rows < training, validation, np.isin(rows, test)),
    )
    missing = nodes - known - len(test)
    notes = (f"Gave zeros to {counted(missing, 'node')} with no feature row.",) if missing else ()
    return replace(raw, undirected=True, notes=notes)


def _matrix(path: Path) -> Any:
    matrix = read_pickle(path)
    dense = isinstance(matrix, np.ndarray) and matrix.ndim == 2 and matrix.shape[1] > 0
    if not (dense or (issparse(matrix) and path.suffix.endswith("x"))):
        raise InputError(f"{path} does not hold a matrix.")
    return matrix.astype(np.float32)


def _edges(path: Path) -> tuple[int, list[list[int]]]:
    lists = read_pickle(path)
    if not isinstance(lists, dict) or not all(isinstance(ends, list) for ends in lists.values()):
        raise InputError(f"{path} does not hold a list of neighbours for each node.")
    if sum(map(len, lists.values())) > path.stat().st_size:  # a pickle can repeat one long list
        raise InputError(f"{path} claims more edges than it has bytes.")
    sources = [node for node, ends in lists.items() for _ in ends]
    targets = [end for ends in lists.values() for end in ends]
    if not all(isinstance(node, int) for node in (*lists, *targets)):
        raise InputError(f"{path} names a node by something other than a number.")
    return len(lists), [sources, targets]


def _test_rows(path: Path) -> np.ndarray:
    try:
        return np.array(path.read_bytes().split(), np.int64)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} should hold one node number per line: {error}.") from None
