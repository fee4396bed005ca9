"""The `.npz` files of the heterophily benchmark (Platonov et al. 2023)."""

from __future__ import annotations

from dataclasses import replace

from gnndask.errors import InputError
from gnndask.graph.graph import SPLITS
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import RawGraph
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.arrays import read_arrays


def read_heterophily(files: ArrayFiles, task: TaskName | None) -> RawGraph:
    """Read one graph. Its edges are undirected, unless the file is named `*_directed.npz`."""
    edges = files["edges"]
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise InputError(f"{files.path}: edges has shape {edges.shape}; it should be (edges, 2).")
    masks = [files.get(f"{split}_masks") for split in SPLITS]
    raw = read_arrays(
        str(files.path),
        edges.T,
        files.get("node_features"),
        files.get("node_labels"),
        task=task,
        masks=[None if mask is None else mask.T for mask in masks],
    )
    if files.path.stem.lower().endswith("_directed"):
        return raw
    note = (
        "This format stores an undirected edge once; name the file *_directed.npz if it is not so."
    )
    return replace(raw, undirected=True, notes=(note,))
