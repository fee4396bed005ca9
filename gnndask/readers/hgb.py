"""The node classification files of the Heterogeneous Graph Benchmark (Lv et al. 2021)."""

from __future__ import annotations

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, vstack

from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, SPLITS, TEST, TRAIN, VAL
from gnndask.graph.kinds import Relation, TaskName
from gnndask.graph.raw import RawGraph, counted, listed
from gnndask.graph.splits import HELD_OUT, SEED
from gnndask.readers.array_files import open_zip
from gnndask.readers.arrays import read_arrays
from gnndask.readers.edge_arrays import with_edge_type

NODES = "node.dat"
BLOCK_ROWS = 512  # of features, which are made sparse a block at a time

Folder = Path | zipfile.Path
Row = TypeVar("Row")


def is_hgb(path: Path) -> bool:
    if path.is_dir():
        return (path / NODES).exists()
    if path.suffix.lower() != ".zip":
        return False
    with open_zip(path) as archive:
        return bool(_folders(archive))


def read_hgb(path: Path, task: TaskName | None) -> RawGraph:
    """Read a folder, or a zip archive of one. A fifth of the training labels go to validation."""
    if path.is_dir():
        return _read(path, str(path), task)
    with open_zip(path) as archive:
        if len(folders := _folders(archive)) > 1:
            raise InputError(f"{path} holds several graphs: {listed(folders)}. Unpack it.")
        return _read(zipfile.Path(archive, folders[0]), str(path), task)


def _folders(archive: zipfile.ZipFile) -> list[str]:
    files = [name for name in archive.namelist() if name.rpartition("/")[2] == NODES]
    return [name.removesuffix(NODES) for name in files]


def _read(folder: Folder, origin: str, task: TaskName | None) -> RawGraph:
    type_names, meanings, class_names = _read_info(folder)
    numbers, x = _read_nodes(folder)
    types = np.array([type_names.get(kind, kind) for kind in numbers])
    links = np.array([*_rows(folder / "link.dat", 4, lambda cells: [*map(float, cells)])])
    links = links.reshape(-1, 4)
    y, splits = _read_labels(folder, len(types))
    raw = read_arrays(
        origin,
        links[:, :2].T,
        {type_names.get(kind, kind): rows for kind, rows in x.items()},
        y,
        task=task or ("classes" if y is None or y.ndim == 1 else "multi-label"),
        node_type=types,
        masks=[splits == split for split in range(len(SPLITS))],
        edge_weight=links[:, 3] if np.any(links[:, 3] != 1) else None,
        class_names=class_names or None,
    )
    raw = with_edge_type(raw, links[:, 2])
    raw = replace(raw, sources=raw.sources.astype(np.int32), targets=raw.targets.astype(np.int32))
    note = f"Drew {HELD_OUT:.0%} of the training labels for validation, with seed {SEED}."
    return replace(raw, relations=_relations(raw, types, meanings), notes=(note,))


def _rows(file: Folder, least: int, parse: Callable[[list[str]], Row]) -> Iterator[Row]:
    """Each line's cells, of which there are from `least` to four, as `parse` reads them."""
    if not file.is_file():
        raise InputError(f"{file} is missing.")
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            cells = line.rstrip().split("\t")
            try:
                if line.strip() and not least <= len(cells) <= 4:
                    raise ValueError(f"it has {counted(len(cells), 'cell')} between tabs")
                if line.strip():
                    yield parse(cells)
            except ValueError as error:
                raise InputError(f"Cannot read {file}, line {number:,}: {error}.") from None


def _read_info(folder: Folder) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """The names of the node types, relations and classes. Without JSON, they keep their numbers."""
    try:
        info = json.loads((folder / "info.dat").read_bytes())
        links = info["link.dat"]["link type"]
        classes = next(iter(info["label.dat"]["node type"].values()))
        return (
            {kind: str(name) for kind, name in info[NODES]["node type"].items()},
            {kind: str(link["meaning"]) for kind, link in links.items()},
            [classes[str(number)] for number in range(len(classes))],
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration):
        return {}, {}, []


def _read_nodes(folder: Folder) -> tuple[list[str], dict[str, Any]]:
    """Each node's type, and the features of the types that have some."""
    types: list[str] = []
    widths: dict[str, int] = {}

    def parse(cells: list[str]) -> np.ndarray:
        if int(cells[0]) != len(types):
            raise ValueError(f"the nodes are numbered in order, so this should be {len(types)}")
        values = np.array(cells[3].split(",") if cells[3:] else [], np.float32)
        if widths.setdefault(cells[2], len(values)) != len(values):
            raise ValueError(f"other nodes of its type have {counted(widths[cells[2]], 'feature')}")
        types.append(cells[2])
        return values

    blocks, waiting = defaultdict(list), defaultdict(list)
    for values in _rows(folder / NODES, 3, parse):
        waiting[kind := types[-1]].append(values)
        if len(waiting[kind]) == BLOCK_ROWS:
            blocks[kind].append(csr_array(np.stack(waiting.pop(kind))))
    for kind, rows in waiting.items():
        blocks[kind].append(csr_array(np.stack(rows)))
    return types, {kind: vstack(blocks[kind], format="csr") for kind in blocks if widths[kind]}


def _read_labels(folder: Folder, nodes: int) -> tuple[np.ndarray | None, np.ndarray]:
    """Each node's class, or its row of 0s and 1s if some node has several; and its split."""
    splits, labels = np.full(nodes, NO_SPLIT), {}

    def parse(cells: list[str]) -> tuple[int, list[int]]:
        node, classes = int(cells[0]), [*map(int, cells[3].split(","))] if cells[3:] else []
        if not 0 <= node < nodes or node in labels:
            raise ValueError(f"{node} is not a node of {NODES}, or has a label already")
        if not all(0 <= number < min(nodes, 2**16) for number in classes):
            raise ValueError("classes are numbered from 0")
        return node, classes

    for name, split in (("label.dat", TRAIN), ("label.dat.test", TEST)):
        for node, classes in _rows(folder / name, 3, parse) if (folder / name).exists() else ():
            if classes:  # the test labels were withheld at first
                labels[node], splits[node] = classes, split
    train = np.flatnonzero(splits == TRAIN)
    shuffled = train[np.argsort(np.random.PCG64(SEED).random_raw(len(train)))]
    splits[shuffled[: int(HELD_OUT * len(train))]] = VAL
    if not labels:
        return None, splits
    several = max(map(len, labels.values())) > 1
    y = np.full((nodes, max(map(max, labels.values())) + 1) if several else nodes, np.nan)
    for node, classes in labels.items():
        y[node] = np.isin(np.arange(y.shape[1]), classes) if several else classes[0]
    return y, splits


def _relations(raw: RawGraph, types: np.ndarray, meanings: dict[str, str]) -> tuple[Relation, ...]:
    """Names such as `author:to:paper`, as PyG has them. `paper-cite-paper` keeps its verb."""
    found: dict[str, Relation] = {}
    for index, relation in enumerate(raw.relations):
        rows = np.flatnonzero(raw.edge_types == index)
        sources, targets = (set(types[ends[rows]].tolist()) for ends in (raw.sources, raw.targets))
        if len(sources) == len(targets) == 1:
            words = re.split("->?", meanings.get(relation.name, ""))
            source, target = sources.pop(), targets.pop()
            named = Relation.between(source, words[1] if len(words) == 3 else "to", target)
            numbered = Relation.between(source, relation.name, target)
            relation = numbered if named.name in found else named
        found[relation.name] = relation
    return tuple(found.values())
