"""A folder of `.npy` files, or one `.npz`, with PyG's names."""

from __future__ import annotations

from gnndask.graph.graph import SPLITS
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import RawGraph
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.arrays import read_arrays
from gnndask.readers.edge_arrays import with_edge_attr, with_edge_type, with_unasked


def read_array_folder(files: ArrayFiles, task: TaskName | None) -> RawGraph:
    raw = read_arrays(
        str(files.path),
        files["edge_index"],
        files.get("x"),
        files.get("y"),
        task=task,
        node_type=files.get("node_type"),
        masks=[files.get(f"{split}_mask") for split in SPLITS],
        edge_weight=files.get("edge_weight"),
    )
    return with_unasked(
        raw,
        lambda raw: with_edge_type(raw, files.get("edge_type")),
        lambda raw: with_edge_attr(raw, files.get("edge_attr")),
    )
