"""Recognises a format from its path, and hands the path to that format's reader."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.link_splits import node_task
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe
from gnndask.readers.array_files import ArrayFiles
from gnndask.readers.array_folder import read_array_folder
from gnndask.readers.csr_npz import read_csr_npz
from gnndask.readers.heterophily import read_heterophily
from gnndask.readers.hgb import is_hgb, read_hgb
from gnndask.readers.matlab import read_matlab
from gnndask.readers.matrix_market import is_matrix_market, read_matrix_market
from gnndask.readers.networkx_graph import FORMATS, read_network
from gnndask.readers.ogb import is_ogb, read_ogb
from gnndask.readers.planetoid import read_planetoid
from gnndask.readers.reddit import read_reddit
from gnndask.readers.roc import LUX_SUFFIX, read_roc
from gnndask.readers.tables.read import read_tables
from gnndask.readers.tables.roles import TableOptions

_PREPARE = "gnndask prepare --edges FILE --nodes FILE --out STORE"
_TABLE_FILE = r".*\.(csv|tsv|txt|tab|edgelist|edges|nodes|parquet|pq)(\.gz)?"
_TABLE_WORDS = {"edge": ("edge", "link"), "node": ("node", "vert", "label")}


def is_input(path: Path) -> bool:
    """Whether `path` is a file, a folder, or the prefix of ROC's or Planetoid's files."""
    return any(Path(f"{path}{suffix}").exists() for suffix in ("", LUX_SUFFIX, ".graph"))


def read_path(
    path: Path,
    options: TableOptions,
    recipe: Recipe | None,
    task: TaskName | None,
    links: Mapping[str, Any] | None = None,
) -> RawGraph:
    form = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if form in FORMATS and path.is_file():
        return read_tables(*read_network(path, form), options, recipe, task, links)
    raw = _read_arrays(path, node_task(task))
    if raw is None:
        return read_tables(_table(path, "edge"), _table(path, "node"), options, recipe, task, links)
    if options != TableOptions():
        raise InputError(f"{path} is not a pair of tables, so options on columns do not apply.")
    return raw


def _read_arrays(path: Path, task: TaskName | None) -> RawGraph | None:
    """Read any format but tables; None for a folder that holds no such format."""
    if Path(f"{path}{LUX_SUFFIX}").exists():
        return read_roc(path)
    if is_hgb(path):
        return read_hgb(path, task)
    if not path.is_dir():
        return _read_file(path, task)
    if (path / "edge_index.npy").exists():
        return read_array_folder(ArrayFiles(path), task)
    if is_ogb(path):
        return read_ogb(path, task)
    for folder in (path, path / "raw"):  # PyG downloads into raw/
        for pattern in ("ind.*.graph", f"*{LUX_SUFFIX}", "reddit_graph.npz"):
            files = sorted(folder.glob(pattern))
            if len(files) > 1:
                names = listed([file.name for file in files])
                raise InputError(f"{folder} holds several graphs. Name one of the files {names}.")
            if files:
                return _read_file(files[0], task)
    return None


def _read_file(path: Path, task: TaskName | None) -> RawGraph:
    if path.name.endswith(LUX_SUFFIX):
        return read_roc(path.with_name(path.name.removesuffix(LUX_SUFFIX)))
    if planetoid := re.match(r"ind\.[^.]+", path.name):
        whole = path.name.removesuffix(".graph")
        known = path.with_name(f"{whole}.graph").exists()
        return read_planetoid(path.with_name(whole if known else planetoid[0]))
    if path.name in ("reddit_graph.npz", "reddit_data.npz"):
        return read_reddit(path.parent)
    if is_matrix_market(path) or path.suffix.lower() == ".mtx":
        return read_matrix_market(path)
    if path.suffix.lower() == ".mat":
        return read_matlab(path, task)
    if path.suffix.lower() == ".npz":
        files = ArrayFiles(path)
        readers = {
            "edge_index": read_array_folder,
            "edges": read_heterophily,
            "adj_indptr": read_csr_npz,
        }
        for array, reader in readers.items():
            if array in files:
                return reader(files, task)
        raise InputError(
            f"{path} has no array named edge_index, edges or adj_indptr. It holds "
            f"{listed(sorted(files.names)) or 'nothing'}."
        )
    if re.fullmatch(_TABLE_FILE, path.name.lower()):
        raise InputError(
            f"{path} is one table, and a graph needs two. Name a folder that holds edges.csv and "
            f"nodes.csv, or run: {_PREPARE}"
        )
    raise InputError(
        f"{path} is in no format that gnndask reads; docs/data.md lists them. Save "
        f"its edges and nodes as two CSV tables, and run: {_PREPARE}"
    )


def _table(folder: Path, kind: str) -> Path:
    """The file, or the folder of part files, that is named for its kind."""

    def kind_of(path: Path) -> str | None:
        name = path.name.lower()
        if path.is_dir():
            return next((k for k in _TABLE_WORDS if re.fullmatch(rf"{k}s(\.\w+)?", name)), None)
        if name.startswith(".") or not re.fullmatch(_TABLE_FILE, name):
            return None
        return next((k for k, words in _TABLE_WORDS.items() if any(w in name for w in words)), None)

    found = sorted(path for path in folder.iterdir() if kind_of(path) == kind)
    if len(found) == 1:
        return found[0]
    problem = f"has several {kind} tables: {listed([path.name for path in found])}"
    if not found:
        problem = f"is in no format that gnndask reads, and has no table named like {kind}s.csv"
    raise InputError(f"{folder} {problem}. For tables, run: {_PREPARE}")
