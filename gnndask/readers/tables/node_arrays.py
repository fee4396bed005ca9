"""All that a node table holds, as a graph with no edges yet."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import NodeType, TaskName
from gnndask.graph.node_types import given_types, model_type_indices
from gnndask.graph.raw import Labels, RawGraph, listed
from gnndask.graph.recipe import Recipe
from gnndask.readers.tables.database import Database
from gnndask.readers.tables.features import TableFeatures, TableTypes, apply_features, fit_features
from gnndask.readers.tables.nodes import (
    NodeTable,
    load_nodes,
    read_ids,
    read_masks,
    read_split,
    read_types,
)
from gnndask.readers.tables.roles import (
    NODE_ROLES,
    TableOptions,
    assign_roles,
    describe_roles,
    label_columns,
    mask_columns,
    reserved_columns,
)
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.targets import read_labels


def read_nodes(
    database: Database,
    table: Table,
    options: TableOptions,
    recipe: Recipe | None,
    task: TaskName | None,
) -> RawGraph:
    names, origin = table.names, table.origin
    if recipe is not None and recipe["kind"] == "columns":
        # A feature of the model is not taken for the label, whatever its name.
        features = [record["name"] for record in recipe["columns"]]
        options = replace(options, features=features, categorical=())
    roles, label = _choose_columns(table, options, recipe)
    masks = (
        {} if "split_column" in roles else mask_columns(names, [*roles.values(), *label], options)
    )
    taken = {*roles.values(), *label, *masks.values()}
    nodes = load_nodes(database, table, roles["id"])

    notes = [*table.notes, f"{origin}: {describe_roles(names, roles, table.has_header)}."]
    if not label and recipe is None:
        notes.append(f"{origin}: no column was taken for the label; name one with --label.")
    if masks:
        notes.append(f"{origin}: split from {listed([names[c] for c in masks.values()])}.")
    types = _read_types(nodes, roles.get("type_column"), recipe)
    found = _read_features(nodes, types, taken, options, recipe)

    labels: Labels | InputError | None
    try:
        labels = read_labels(nodes, label, task, found.decimal_comma) if label else None
        splits = _read_splits(nodes, roles.get("split_column"), masks)
    except InputError as error:
        if recipe is None:  # now, and not after all the edges
            raise
        labels, splits = error, None
    if isinstance(labels, Labels) and len(label) > 1:
        notes.append(f"{origin}: labels from {listed([names[c] for c in label])}.")

    no_edges = np.empty(0, np.int32)
    node_types = () if types is None else types.names
    return RawGraph(
        origin=origin,
        nodes=nodes.count,
        sources=no_edges,
        targets=no_edges,
        features=found.values,
        labels=labels,
        splits=splits,
        types=None if types is None else types.codes,
        node_types=tuple(NodeType(name, found.type_columns.get(name, ())) for name in node_types),
        ids=read_ids(nodes),
        feature_names=found.names,
        feature_recipe={
            "kind": "columns",
            "columns": found.records,
            "roles": {role: names[column] for role, column in roles.items()},
        },
        notes=(*notes, *found.notes),
    )


def _choose_columns(
    table: Table, options: TableOptions, recipe: Recipe | None
) -> tuple[dict[str, int], list[int]]:
    """The column of each role, and those of the labels. Several labels are not among the roles."""
    earlier = {} if recipe is None else recipe.get("roles", {})
    optional = () if recipe is None else ("label", "split_column")
    roles = assign_roles(table.names, NODE_ROLES, options, earlier, table.origin, optional)
    label = label_columns(table.names, options, table.origin)
    if len(label) > 1:
        del roles["label"]
    elif "label" in roles:
        label = [roles["label"]]
    if "id" not in roles:
        free = [c for c in range(len(table.names)) if c not in (*roles.values(), *label)]
        if not free:
            raise InputError(f"{table.origin} has no column for the ids; name it with --id.")
        roles["id"] = free[0]
    return roles, label


def _read_types(nodes: NodeTable, column: int | None, recipe: Recipe | None) -> TableTypes | None:
    """The nodes' types, numbered as in the recipe if it has types."""
    codes, names = (np.empty(0, np.uint8), ()) if column is None else read_types(nodes, column)
    if recipe is None or "types" not in recipe:
        return TableTypes(codes, names) if names else None
    places = model_type_indices(names, recipe, nodes.table.origin)
    return TableTypes(places[codes], tuple(kind.name for kind in given_types(recipe)))


def _read_splits(
    nodes: NodeTable, column: int | None, masks: Mapping[int, int]
) -> np.ndarray | None:
    if column is not None:
        return read_split(nodes, column)
    return read_masks(nodes, masks) if masks else None


def _read_features(
    nodes: NodeTable,
    types: TableTypes | None,
    taken: set[int],
    options: TableOptions,
    recipe: Recipe | None,
) -> TableFeatures:
    if types is None or (recipe is not None and "types" not in recipe):
        types = TableTypes(np.zeros(nodes.count, np.uint8), ("",))
    if recipe is not None and recipe["kind"] == "columns":
        return apply_features(nodes, types, recipe)
    if recipe is not None and recipe["kind"] == "degrees":
        return TableFeatures()
    names = nodes.table.names
    reserved = reserved_columns(names) - taken
    spare = [column for column in range(len(names)) if column not in taken | reserved]
    found = fit_features(nodes, types, spare, options)
    used = {record["name"] for record in found.records}
    if options.features is None and (unused := sorted({names[c] for c in reserved} - used)):
        found.notes.append(
            f"{nodes.table.origin}: left out {listed(unused)}, named like an id, a label or a "
            "split. List a column in --features to use it."
        )
    return found
