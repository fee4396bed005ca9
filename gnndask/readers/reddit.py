"""Reddit as DGL and PyG download it: `reddit_graph.npz` and `reddit_data.npz`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.raw import RawGraph
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.arrays import read_arrays
from gnndask.readers.coercion import as_numbers, checked_csr


def read_reddit(folder: Path) -> RawGraph:
    data = ArrayFiles(folder / "reddit_data.npz")
    node_types = as_numbers(data["node_types"], f"{data.path}: node_types")
    return read_arrays(
        str(folder),
        _edge_index(ArrayFiles(folder / "reddit_graph.npz")),
        data["feature"],
        data["label"],
        task="classes",
        masks=[node_types == code for code in (1, 2, 3)],
    )


def _edge_index(files: ArrayFiles) -> np.ndarray:
    """The edges in a file of `scipy.sparse.save_npz`. As in DGL and PyG, values are ignored."""
    if "row" in files:
        rows, columns = files["row"], files["col"]
        if rows.shape != columns.shape or rows.dtype != columns.dtype:
            raise InputError(f"{files.path}: row and col differ in length or type.")
        return np.stack([rows, columns])
    if "coords" in files:
        return files["coords"]
    parts = files["data"], files["indices"], files["indptr"], files["shape"]
    entries = checked_csr(*parts, str(files.path)).tocoo()
    by_column = files["format"].tolist() in (b"csc", "csc")
    return np.stack(entries.coords[::-1] if by_column else entries.coords)
