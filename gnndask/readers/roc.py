"""The files of ROC (Jia et al., MLSys 2020), which share a prefix."""

from __future__ import annotations

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.graph import Graph
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import Labels, RawGraph, counted
from gnndask.graph.recipe import Recipe
from gnndask.readers.arrays import read_arrays
from gnndask.readers.coercion import distinct_texts
from gnndask.readers.labels import name_classes
from gnndask.readers.number_files import read_numbers

LUX_SUFFIX = ".add_self_edge.lux"
_LUX_HEADER = struct.Struct("<IQ")  # nodes, edges
_MASK_WORDS = ("train", "val", "test", "none")


def load_roc(
    prefix: str | Path, *, classes: int | None = None, recipe: Recipe | None = None
) -> Graph:
    """A graph from ROC's files. With `classes`, each label is its own class number."""
    return build_graph(read_roc(Path(prefix), classes), recipe=recipe)


def read_roc(prefix: Path, classes: int | None = None) -> RawGraph:
    nodes, edge_index, loops = _read_lux(Path(f"{prefix}{LUX_SUFFIX}"))
    labels = _labels(Path(f"{prefix}.label"), nodes, classes)
    raw = read_arrays(
        f"{prefix}.*",
        edge_index,
        _features(prefix, nodes),
        masks=_masks(Path(f"{prefix}.mask"), nodes),
        num_nodes=nodes,
    )
    notes = [f"Removed the {counted(loops, 'self loop')} that ROC's format adds."]
    if loops < nodes:
        notes.append(f"The file has no self loop for {counted(nodes - loops, 'node')}.")
    return replace(raw, labels=labels, notes=tuple(notes))


def _read_lux(path: Path) -> tuple[int, np.ndarray, int]:
    """The node count, the edges less one self loop for each node, and how many loops went."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    size = path.stat().st_size
    with path.open("rb") as file:
        nodes, edges = _LUX_HEADER.unpack(
            file.read(_LUX_HEADER.size).ljust(_LUX_HEADER.size, b"\0")
        )
        expected = _LUX_HEADER.size + 8 * nodes + 4 * edges
        if size != expected or nodes == 0:
            raise InputError(
                f"{path} is cut off or damaged: its header claims {nodes:,} nodes and {edges:,} "
                f"edges, which take {expected:,} bytes, and it has {size:,}."
            )
        check_limit("nodes", nodes, str(path))
        ends = np.fromfile(file, "<u8", nodes)
        if ends[-1] != edges or np.any(ends[:-1] > ends[1:]):
            raise InputError(
                f"{path} is damaged: the nodes' edge ranges do not ascend to {edges:,}."
            )
        sources = np.fromfile(file, "<u4", edges)
    in_degrees = np.ediff1d(ends, to_begin=ends[:1]).astype(np.int64)
    targets = np.repeat(np.arange(nodes, dtype=np.uint32), in_degrees)
    if edges and sources.max() >= nodes:
        edge = int(np.argmax(sources >= nodes))
        raise InputError(f"{path}: edge {edge} comes from node {sources[edge]} of {nodes:,}.")
    loops = np.flatnonzero(sources == targets)
    added = loops[np.unique(targets[loops], return_index=True)[1]]  # a second is the user's own
    return nodes, np.stack([np.delete(sources, added), np.delete(targets, added)]), len(added)


def _features(prefix: Path, nodes: int) -> np.ndarray:
    binary, text = Path(f"{prefix}.feats.bin"), Path(f"{prefix}.feats.csv")
    if binary.is_file():
        width, rest = divmod(binary.stat().st_size, 4 * nodes)
        if rest or not width:
            raise InputError(
                f"{binary} is cut off or damaged: {binary.stat().st_size:,} bytes are not a row of "
                f"float32 for each of {nodes:,} nodes."
            )
        return np.asarray(np.memmap(binary, "<f4", "r", shape=(nodes, width)))
    if not text.is_file():
        raise InputError(f"{text} is missing, and so is {binary.name}.")
    features = read_numbers(text, np.float32)
    _check_rows(text, len(features), nodes)
    return features


def _labels(path: Path, nodes: int, classes: int | None) -> Labels:
    numbers = read_numbers(path, np.int64)
    _check_rows(path, len(numbers), nodes)
    if numbers.shape[1] != 1:
        raise InputError(f"{path} should hold one class number on each line.")
    numbers = numbers[:, 0]
    found = name_classes(*distinct_texts(numbers), str(path), lambda row: f"line {row + 1}")
    if classes is None:
        return found
    check_limit("classes", classes, "-layers")
    if len(past := np.flatnonzero(numbers >= classes)):
        raise InputError(
            f"{path}, line {past[0] + 1}: the label is {numbers[past[0]]}, but the last layer has "
            f"{classes} classes, numbered from 0."
        )
    return Labels(numbers.astype(np.int32), tuple(map(str, range(classes))))


def _masks(path: Path, nodes: int) -> list[np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    words = path.read_text("utf-8-sig", errors="replace").split()
    _check_rows(path, len(words), nodes)
    codes = {word: code for code, word in enumerate(_MASK_WORDS)}
    splits = np.array([codes.get(word.lower(), -1) for word in words])
    if len(bad := np.flatnonzero(splits < 0)):
        raise InputError(
            f"{path}, line {bad[0] + 1}: {words[bad[0]][:60]!r} is not Train, Val, Test or None."
        )
    return [splits == code for code in range(3)]


def _check_rows(path: Path, rows: int, nodes: int) -> None:
    if rows != nodes:
        raise InputError(f"{path} has {counted(rows, 'row')}, but the graph has {nodes:,} nodes.")
