"""A graph as named arrays, and the digest of them that tells one graph from another."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from gnndask.graph.graph import Graph
from gnndask.graph.rows import row_blocks
from gnndask.graph.shard import release_pages
from gnndask.graph.texts import Texts


def named_arrays(graph: Graph) -> dict[str, Any]:
    """Every array of the graph, under the name that its file has in a store."""
    arrays: dict[str, Any] = {}
    for side in ("incoming",) if graph.symmetric else ("incoming", "outgoing"):
        for part in ("offsets", "neighbours", "weights"):
            arrays[f"{side}.{part}"] = getattr(getattr(graph, side), part)
    for name in ("loops", "labels", "splits", "input_rows", "targets", "types"):
        arrays[f"node.{name}"] = getattr(graph, name)
    if multigraph := graph.multigraph:
        for side in ("incoming", "outgoing"):
            for part, array in vars(getattr(multigraph, side)).items():
                if part != "features" or multigraph.feature_names:
                    arrays[f"multigraph.{side}.{part}"] = array
        arrays["multigraph.added"] = multigraph.added
    arrays |= graph.links.to_arrays() if graph.links else {}
    if hasattr(graph.features, "indptr"):
        for part in ("indptr", "indices", "data"):
            arrays[f"node.features.{part}"] = getattr(graph.features, part)
    else:
        arrays["node.features"] = graph.features
    if isinstance(graph.ids, Texts):
        arrays |= {"ids.offsets": graph.ids.offsets, "ids.utf8": graph.ids.utf8}
    else:
        arrays["ids"] = graph.ids
    return {name: array for name, array in arrays.items() if array is not None}


def fingerprint(graph: Graph) -> str:
    """A digest of all that training sees, which leaves out ids and feature names."""
    arrays = {name: a for name, a in named_arrays(graph).items() if not name.startswith("ids")}
    shapes = {name: [int(size) for size in array.shape] for name, array in arrays.items()}
    width = int(graph.features.shape[1])
    described: list[Any] = [shapes, width, graph.class_names]
    if graph.task != "classes":
        described.append(graph.task)
    described += [[kind.name, kind.columns] for kind in graph.node_types]
    if graph.target_shifts or "shifts" in graph.feature_recipe:
        described += [graph.target_shifts, graph.feature_recipe.get("shifts")]
    if graph.multigraph:
        described += [graph.relations, graph.feature_recipe.get("edge_features", {}).get("shifts")]
    described += [each.fingerprint for each in graph.earlier]
    return _digest(json.dumps(described).encode(), arrays.values())


def ids_digest(graph: Graph) -> str:
    return _digest(b"", (a for name, a in named_arrays(graph).items() if name.startswith("ids")))


def _digest(start: bytes, arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256(start)
    for array in arrays:
        for block in row_blocks(array.shape):
            digest.update(np.ascontiguousarray(array[block]).data)
            release_pages(array)  # or verifying a store would break a memory budget
    return digest.hexdigest()[:32]
