"""Graphs from PyTorch Geometric's `Data`, which is read by attribute and never imported."""

from __future__ import annotations

from typing import Any

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.recipe import Recipe
from gnndask.readers.arrays import from_arrays


def from_pyg(data: Any, *, undirected: bool = False, recipe: Recipe | None = None) -> Graph:
    """Reads `edge_index`, `x`, `y`, the three masks, `edge_weight` and `num_nodes`."""
    if hasattr(data, "edge_types") or getattr(data, "edge_index", None) is None:
        raise InputError(
            f"from_pyg needs one Data object with an edge_index, and got {type(data).__name__}. "
            "Pass dataset[0] for a data set, or data.to_homogeneous() for HeteroData."
        )
    names = ("x", "y", "train_mask", "val_mask", "test_mask", "edge_weight", "num_nodes")
    # Data guesses `num_nodes`, with a warning, unless it was set.
    found = {name: data[name] for name in names if name in data}
    return from_arrays(data.edge_index, **found, undirected=undirected, recipe=recipe)
