"""The features in an array `x`, or in one array for each node type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import NodeType
from gnndask.graph.node_types import Block, join_blocks
from gnndask.graph.raw import counted, listed
from gnndask.readers.coercion import as_array, as_numbers, as_sparse, as_strings, distinct_texts
from gnndask.readers.type_names import name_types, type_name


class NodeFeatures(NamedTuple):
    """The nodes' feature matrix, with its columns' names and the nodes' types."""

    values: Any  # None where there are none
    names: tuple[str, ...] | None
    types: np.ndarray | None = None
    node_types: tuple[NodeType, ...] = ()


def read_x(x: Any, feature_names: Any, node_type: Any, origin: str) -> NodeFeatures:
    if isinstance(x, Mapping):
        if node_type is None:
            raise InputError(f"{origin}: x has a matrix for each type, so it needs node_type too.")
        return _by_type(x, feature_names or {}, *_types(node_type, origin), origin)
    values = _matrix(x, f"{origin}: x")
    found = NodeFeatures(values, _names(feature_names, values, origin))
    if node_type is None:
        return found
    types, names = _types(node_type, origin)
    columns = () if values is None else tuple(range(values.shape[1]))
    return found._replace(types=types, node_types=tuple(NodeType(n, columns) for n in names))


def _types(node_type: Any, origin: str) -> tuple[np.ndarray, tuple[str, ...]]:
    origin = f"{origin}: node_type"
    values = as_array(node_type, origin)
    if values.shape[1:] not in ((), (1,)):
        raise InputError(f"{origin} has shape {values.shape}; it should hold one type per node.")
    return name_types(*distinct_texts(values.reshape(-1)), origin, "row {}".format)


def _by_type(
    x: Mapping[Any, Any], feature_names: Any, types: np.ndarray, names: tuple[str, ...], origin: str
) -> NodeFeatures:
    """Join each type's matrix into one, with their columns side by side in the types' order."""
    if not isinstance(feature_names, Mapping):
        raise InputError(f"{origin}: x is a dict by type, so feature_names should be one too.")
    own_names = {type_name(key): value for key, value in feature_names.items()}
    matrices = {type_name(key): _matrix(value, f"{origin}: x[{key!r}]") for key, value in x.items()}
    if len(matrices) < len(x):
        raise InputError(f"{origin}: x names one type twice among {list(x)}.")
    for name, matrix in matrices.items():
        if name not in names and matrix is not None and matrix.shape[0]:
            raise InputError(
                f"{origin}: x has features for {name!r}, but the node types are {listed(names)}."
            )

    blocks, node_types = [], []
    titles: list[str] = []
    for index, name in enumerate(names):
        matrix, start = matrices.get(name), len(titles)
        if matrix is not None:
            rows, width = np.flatnonzero(types == index), matrix.shape[1]
            if matrix.shape[0] != len(rows):
                raise InputError(
                    f"{origin}: x[{name!r}] has {counted(matrix.shape[0], 'row')} for "
                    f"{counted(len(rows), 'node')} of that type."
                )
            own = _names(own_names.get(name), matrix, f"{origin}: the type {name!r}")
            titles += [f"{name}[{title}]" for title in own or range(width)]
            blocks.append(Block(rows, range(start, len(titles)), matrix))
        node_types.append(NodeType(name, tuple(range(start, len(titles)))))
    values = join_blocks(blocks, (len(types), len(titles)), origin) if blocks else None
    return NodeFeatures(values, tuple(titles) or None, types, tuple(node_types))


def _matrix(x: Any, origin: str) -> Any:
    if x is None:
        return None
    features: Any = as_sparse(x, origin)
    if features is None:
        features = as_numbers(x, origin)
    if features.ndim > 2:
        raise InputError(f"{origin} has shape {features.shape}; it should be (nodes, width).")
    if features.ndim == 1:
        features = features.reshape(-1, 1)
    return features if features.shape[1] else None


def _names(names: Any, features: Any, origin: str) -> tuple[str, ...] | None:
    if names is None or features is None:
        return None
    names = tuple(as_strings(names))
    if len(names) != features.shape[1]:
        raise InputError(
            f"{origin} has {counted(len(names), 'feature name')} for "
            f"{counted(features.shape[1], 'feature')}."
        )
    return names
