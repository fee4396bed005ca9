"""Typed nodes: each type's own columns of the features, and a model's order for both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, hstack, issparse

from gnndask.errors import InputError
from gnndask.graph.features import copied_matrix, most_nonzero_if_sparse, new_matrix
from gnndask.graph.kinds import NodeType
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import (
    CONSTANT_NAME,
    Recipe,
    check_same_features,
    recipe_part,
    recipe_types,
)
from gnndask.graph.spill import blocks_of, let_go


class Block(NamedTuple):
    """One type's features, and their place among those of the whole graph."""

    rows: np.ndarray
    columns: Sequence[int]
    values: Any  # [rows, columns], dense or sparse


def join_blocks(
    blocks: Sequence[Block], shape: tuple[int, int], origin: str
) -> np.ndarray | csr_array:
    """Assemble the types' blocks into one feature matrix, with zeros everywhere else."""
    check_limit("features", shape[1], origin)
    filled = sum(block.values.size for block in blocks)
    sparse = any(issparse(block.values) for block in blocks)
    exact = all(np.can_cast(block.values.dtype, np.float32) for block in blocks)
    dtype = np.dtype(np.float32 if exact else np.float64)  # a column may need its shift first
    with np.errstate(over="ignore"):  # it becomes infinity, which is refused
        if sparse or filled <= most_nonzero_if_sparse(shape):
            joined = csr_array(shape, dtype=dtype)
            for rows, columns, values in blocks:
                entries = coo_array(values.astype(dtype, copy=False))
                places = rows[entries.row], np.asarray(columns)[entries.col]
                joined += csr_array((entries.data, places), shape)
            return joined
        features = new_matrix(shape, dtype, f"Holding the features of {origin}")
        for rows, columns, values in blocks:
            for some, block in blocks_of(values):
                features[rows[some, None], columns] = block
                let_go(features)
    return features


def with_constant(raw: RawGraph) -> RawGraph:
    """Append a column that is 1 for the types with no features, so that they learn a vector."""
    assert raw.features is not None and raw.types is not None
    features, width = raw.features, raw.features.shape[1]
    bare = [kind.name for kind in raw.node_types if not kind.columns]
    ones = np.array([not kind.columns for kind in raw.node_types], np.float32)[raw.types, None]
    if issparse(features):
        features = hstack([features, csr_array(ones)], format="csr")
    else:
        dtype = np.promote_types(features.dtype, np.float32)
        features = copied_matrix(features, dtype, f"Holding the features of {raw.origin}", 1)
        features[:, width:] = ones
    return replace(
        raw,
        features=features,
        feature_names=raw.feature_names and (*raw.feature_names, CONSTANT_NAME),
        node_types=tuple(NodeType(kind.name, kind.columns or (width,)) for kind in raw.node_types),
        notes=(*raw.notes, f"Gave one feature, always 1, to the types with none: {listed(bare)}."),
    )


def given_types(recipe: Recipe) -> tuple[NodeType, ...]:
    """The types as a reader finds them: without the columns that building adds."""
    made = 0 if recipe["kind"] == "degrees" else given_width(recipe)
    return tuple(
        NodeType(kind.name, tuple(column for column in kind.columns if column < made))
        for kind in recipe_types(recipe)
    )


def given_width(recipe: Recipe) -> int:
    return recipe["width"] - recipe.get("constant", False)


def model_type_indices(names: Sequence[str], recipe: Recipe, origin: str) -> np.ndarray:
    """Each of these types' index among the model's."""
    known = [kind.name for kind in recipe_types(recipe)]
    if not names:
        raise InputError(
            f"{origin} has no node types, and the model needs them: {listed(known)}. Give "
            "--type-column or a table for each type, or node_type for arrays."
        )
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{origin} has node types that the model was not trained on: {listed(unknown)}. "
            f"It knows {listed(known)}."
        )
    return np.array([known.index(name) for name in names], np.uint8)


def fit_types(raw: RawGraph, recipe: Recipe) -> RawGraph:
    """The graph with the model's types, in its order and with its columns. Some may be absent."""
    wanted = given_types(recipe)
    if not wanted:
        return _without_types(raw, recipe)
    if raw.types is None:
        model_type_indices((), recipe, raw.origin)
    assert raw.types is not None
    present = np.flatnonzero(np.bincount(raw.types))
    places = np.zeros(len(raw.node_types), np.uint8)
    places[present] = model_type_indices(
        [raw.node_types[i].name for i in present], recipe, raw.origin
    )
    fitted = replace(raw, types=places[raw.types], node_types=wanted)
    if recipe["kind"] == "degrees":
        return fitted

    own: Recipe = {"kind": "given", **(raw.feature_recipe or {})}
    pairs = {index: (raw.node_types[index], wanted[places[index]]) for index in present}
    for ours, theirs in pairs.values():
        if ours.columns or theirs.columns:
            origin = f"{raw.origin}: the type {ours.name!r}"
            found = recipe_part(own, ours.columns)
            check_same_features(found, recipe_part(recipe, theirs.columns), origin)
    own.pop("columns", None)
    own |= {key: recipe[key] for key in ("kind", "columns") if key in recipe}
    fitted = replace(fitted, feature_recipe=own)
    features: Any = raw.features
    shape = raw.nodes, given_width(recipe)
    in_place = all(ours == theirs for ours, theirs in pairs.values())
    if in_place and features is not None and features.shape == shape:
        return fitted

    blocks, names = [], dict(enumerate(map(str, range(shape[1]))))
    for index, (ours, theirs) in pairs.items():
        if ours.columns:
            rows = np.flatnonzero(raw.types == index)
            blocks.append(Block(rows, theirs.columns, features[rows][:, list(ours.columns)]))
        if raw.feature_names:
            moves = zip(ours.columns, theirs.columns, strict=True)
            names |= {new: raw.feature_names[old] for old, new in moves}
    features = join_blocks(blocks, shape, raw.origin)
    return replace(fitted, features=features, feature_names=tuple(names.values()))


def _without_types(raw: RawGraph, recipe: Recipe) -> RawGraph:
    if raw.types is None:
        return raw
    if recipe["kind"] != "degrees" and len({kind.columns for kind in raw.node_types}) > 1:
        raise InputError(
            f"The node types of {raw.origin} have features of their own, but the model was "
            "trained without types."
        )
    note = "Ignored the node types, as the model was trained without them."
    return replace(raw, types=None, node_types=(), notes=(*raw.notes, note))
