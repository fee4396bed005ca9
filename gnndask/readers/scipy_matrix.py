"""Graphs from an adjacency matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import BothWays, TaskName
from gnndask.graph.recipe import Recipe
from gnndask.readers.arrays import from_arrays
from gnndask.readers.coercion import as_numbers, as_sparse


def from_scipy(
    adjacency: Any,
    x: Any = None,
    y: Any = None,
    *,
    task: TaskName | None = None,
    node_type: Any = None,
    train_mask: Any = None,
    val_mask: Any = None,
    test_mask: Any = None,
    ids: Any = None,
    class_names: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
    feature_names: Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
) -> Graph:
    """A graph with an edge from u to v, of that weight, for each non-zero `adjacency[u, v]`.

    The other arguments are those of `from_arrays`.
    """
    origin = "The adjacency matrix"
    matrix = checked_matrix(adjacency, origin)
    edge_index, weights = matrix_edges(matrix, origin)
    return from_arrays(
        edge_index,
        x,
        y,
        task=task,
        node_type=node_type,
        train_mask=train_mask,
        val_mask=val_mask,
        test_mask=test_mask,
        edge_weight=weights,
        num_nodes=matrix.shape[0],
        ids=ids,
        class_names=class_names,
        target_names=target_names,
        feature_names=feature_names,
        undirected=undirected,
        undirected_weights=undirected_weights,
        recipe=recipe,
    )


def checked_matrix(values: Any, origin: str) -> Any:
    """A sparse or dense matrix of real numbers."""
    matrix = as_sparse(values, origin)
    return as_numbers(values, origin).astype(np.float64) if matrix is None else matrix


def matrix_edges(matrix: Any, origin: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The `edge_index` of a square matrix, and its weights unless they are all 1."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{origin} has shape {matrix.shape}; an adjacency matrix is square.")
    entries = csr_array(matrix).tocoo()
    edge_index, weights = np.stack([entries.row, entries.col]), entries.data
    if not weights.all():
        edge_index, weights = edge_index[:, weights != 0], weights[weights != 0]
    return edge_index, None if np.all(weights == 1) else weights
