"""The split of an OGB link data set: its held-out links and their fixed negatives."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TEST, TRAIN, VAL
from gnndask.graph.raw import RawGraph, listed
from gnndask.link_options import LinkSplit
from gnndask.readers.torch_files import read_torch_arrays


def with_link_split(raw: RawGraph, folder: Path) -> RawGraph:
    """The graph of the training edges, with those of `valid.pt` and `test.pt` after them."""
    edges, negatives = [np.column_stack([raw.sources, raw.targets])], {}
    for split, path in ((VAL, folder / "valid.pt"), (TEST, folder / "test.pt")):
        arrays = read_torch_arrays(path)
        pairs, negatives[split] = _links_in(arrays, path)
        for array in (pairs, negatives[split]):
            if array.dtype.kind not in "iu" or np.any((array < 0) | (array >= raw.nodes)):
                raise InputError(f"{path} names a node that is not one of the {raw.nodes:,}.")
        edges.append(pairs)
    sources, targets = np.concatenate(edges).astype(np.int32).T
    return replace(
        raw,
        sources=sources,
        targets=targets,
        undirected="edge" in arrays,  # as ogbl-ddi, -collab and -ppa are, and -citation2 is not
        link_split=LinkSplit(),
        edge_splits=np.repeat(np.array([TRAIN, VAL, TEST], np.uint8), list(map(len, edges))),
        negatives=negatives,
        notes=(*raw.notes, f"The links' split and negatives are OGB's {folder.name!r}."),
    )


def _links_in(arrays: dict[str, np.ndarray], path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A split's links, and their negatives as `RawGraph` holds them."""
    shapes = {name: array.shape for name, array in arrays.items()}
    if [shapes.get(name, ())[1:] for name in ("edge", "edge_neg")] == [(2,), (2,)]:
        return arrays["edge"], arrays["edge_neg"]
    own = shapes.get("target_node_neg", ())
    if len(own) == 2 and shapes.get("source_node") == shapes.get("target_node") == own[:1]:
        pairs = np.column_stack([arrays["source_node"], arrays["target_node"]])
        return pairs, arrays["target_node_neg"][:, :, None]
    raise InputError(
        f"{path} should hold edge and edge_neg, or source_node, target_node and target_node_neg. "
        f"It holds {listed(sorted(arrays)) or 'no array'}. Knowledge graphs are not read."
    )
