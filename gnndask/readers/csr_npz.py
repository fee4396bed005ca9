"""An `.npz` of sparse matrices' parts, as Bojchevski and Günnemann (2018) published Cora-ML."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import RawGraph
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.arrays import read_arrays
from gnndask.readers.coercion import checked_csr
from gnndask.readers.scipy_matrix import matrix_edges


def read_csr_npz(files: ArrayFiles, task: TaskName | None) -> RawGraph:
    origin = str(files.path)

    def matrix(prefix: str) -> Any:
        data, indices, indptr, shape = (
            files[f"{prefix}_{part}"] for part in ("data", "indices", "indptr", "shape")
        )
        return checked_csr(data, indices, indptr, shape, f"{origin}: {prefix}_*")

    def names(array: str) -> Any:
        """Names are optional, so pickled ones are passed over and not refused."""
        return files.get(array) if array in files and not files.is_pickled(array) else None

    adjacency = matrix("adj")
    edge_index, weights = matrix_edges(adjacency, f"{origin}: adj_*")
    sparse = any(name.startswith("attr_") for name in files.names - {"attr_names", "attr_matrix"})
    raw = read_arrays(
        origin,
        edge_index,
        matrix("attr") if sparse else files.get("attr_matrix"),
        files.get("labels"),
        task=task,
        edge_weight=weights,
        num_nodes=adjacency.shape[0],
        ids=names("node_names"),
        class_names=names("class_names"),
        feature_names=names("attr_names"),
    )
    optional = [name for name in ("node_names", "class_names", "attr_names") if name in files]
    skipped = [
        f"Did not read {name}: it is pickled." for name in optional if files.is_pickled(name)
    ]
    return replace(raw, notes=tuple(skipped))
