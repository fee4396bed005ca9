"""A node or link data set of the Open Graph Benchmark, as its zip file unpacks."""

from __future__ import annotations

import gzip
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import RawGraph
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.arrays import read_arrays, splits_from_masks
from gnndask.readers.coercion import as_array
from gnndask.readers.number_files import read_numbers
from gnndask.readers.ogb_links import with_link_split

# The `ogb` package adds the reverse edges of ogbn-products and ogbn-proteins by their names,
# which the files do not hold. Their splits' names tell them apart whatever the folder is called.
UNDIRECTED_SPLITS = {"sales_ranking", "species"}


def is_ogb(folder: Path) -> bool:
    return (folder / "raw/edge.csv.gz").exists() or (folder / "raw/data.npz").exists()


def read_ogb(folder: Path, task: TaskName | None) -> RawGraph:
    raw = folder / "raw"
    if (raw / "data.npz").exists():
        files = ArrayFiles(raw / "data.npz")
        edge_index, features = files["edge_index"], files.get("node_feat")
        node_counts, edge_counts = files["num_nodes_list"], files.get("num_edges_list")
        labelled = (raw / "node-label.npz").exists()
        labels = ArrayFiles(raw / "node-label.npz")["node_label"] if labelled else None
    else:
        edge_index = read_numbers(raw / "edge.csv.gz", np.int32).T
        node_counts = read_numbers(raw / "num-node-list.csv.gz", np.int64)
        edge_counts = _optional(raw / "num-edge-list.csv.gz", np.int64)
        features = _optional(raw / "node-feat.csv.gz", np.float32)
        labels = _labels(raw / "node-label.csv.gz")
    if node_counts.size != 1 or node_counts.dtype.kind not in "iu" or node_counts.item() < 0:
        raise InputError(f"{folder} should give the node count of one graph, not {node_counts}.")
    if edge_counts is not None and edge_counts.ravel().tolist() != [edge_index.size // 2]:
        raise InputError(
            f"{folder} holds {edge_index.size // 2:,} edges, and claims {edge_counts.ravel()}."
        )
    nodes = int(node_counts.item())
    check_limit("nodes", nodes, str(folder))

    schemes = sorted(path for path in folder.glob("split/*") if path.is_dir())
    graph = read_arrays(str(folder), edge_index, features, labels, task=task, num_nodes=nodes)
    if schemes and (schemes[0] / "test.pt").exists():
        return with_link_split(graph, schemes[0])
    if schemes:
        check_memory(8 * nodes * len(schemes), f"Holding the splits of {folder}")
        masks = [
            np.column_stack([_mask(scheme / f"{part}.csv.gz", nodes) for scheme in schemes])
            for part in ("train", "valid", "test")
        ]
        names = ", ".join(f"{index} is {scheme.name!r}" for index, scheme in enumerate(schemes))
        graph = replace(graph, splits=splits_from_masks(masks, graph), notes=(f"Split {names}.",))
    if [scheme.name for scheme in schemes] == ["time"]:  # ogbn-arxiv and ogbn-papers100M
        note = "Published scores on this data set use both directions of each edge: --undirected."
        graph = replace(graph, notes_if_directed=(note,))
    return replace(graph, undirected=any(scheme.name in UNDIRECTED_SPLITS for scheme in schemes))


def _optional(path: Path, dtype: type) -> np.ndarray | None:
    return read_numbers(path, dtype) if path.exists() else None


def _labels(path: Path) -> np.ndarray | None:
    if not path.exists():
        return None
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            # pandas writes a missing label as "", which the reader of numbers would refuse.
            rows = [line.strip().replace('""', "") for line in file]
    except (ValueError, EOFError, OSError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    if not (rows and "," in rows[0]):
        return np.array(rows)
    if not any(",," in f",{row}," for row in rows):
        return read_numbers(path, np.float64)
    return as_array([row.split(",") for row in rows], str(path))


def _mask(path: Path, nodes: int) -> np.ndarray:
    rows = read_numbers(path, np.int64).ravel()
    if len(strays := rows[(rows < 0) | (rows >= nodes)]):
        raise InputError(f"{path} names node {strays[0]}, but there are {nodes:,} nodes.")
    mask = np.zeros(nodes, bool)
    mask[rows] = True
    return mask
