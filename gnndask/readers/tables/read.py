"""Puts a node table and an edge table together."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.build import build_graph
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import MAX_CATEGORIES, BothWays, Missing, TaskName
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe, check_recipe
from gnndask.readers.matrix_market import is_matrix_market, with_matrix_edges
from gnndask.readers.tables.database import Database, open_database, reading
from gnndask.readers.tables.edge_columns import check_id_spaces, choose_ends, direction_column
from gnndask.readers.tables.edges import read_edges
from gnndask.readers.tables.headers import edges_have_header, nodes_have_header
from gnndask.readers.tables.layout import has_text_above_numbers
from gnndask.readers.tables.node_arrays import read_nodes
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import (
    EDGE_ROLES,
    NODE_ROLES,
    Column,
    TableOptions,
    assign_roles,
    describe_roles,
    header_words,
    is_row_number,
    split_listing,
)
from gnndask.readers.tables.table import Table
from gnndask.readers.targets import check_task

log = logging.getLogger(__name__)


def from_tables(
    edges: Any,
    nodes: Any,
    *,
    id: Column | None = None,
    label: Column | Sequence[Column] | None = None,
    task: TaskName | None = None,
    unlabelled: Sequence[Any] | None = None,
    type_column: Column | None = None,
    split_column: Column | None = None,
    features: Sequence[Column] | None = None,
    categorical: Sequence[Column] = (),
    max_categories: int = MAX_CATEGORIES,
    quantile: Sequence[Column] = (),
    missing: Missing = "median",
    standardize: bool = False,
    source: Column | None = None,
    target: Column | None = None,
    weight: Column | None = None,
    drop_unknown_edges: bool = False,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
) -> Graph:
    """A graph from two tables, each a path, a glob, or a pandas, Arrow or Polars frame.

    Columns are named, or counted from 0 with -1 the last. Those not given are found by their
    usual names, and `graph.notes` says which were chosen.

    Args:
        id, split_column: columns of the node table.
        label: the column to predict, or several.
        task: "classes", "multi-label" or "regression". By default the labels show it.
        unlabelled: label cells that mean no label, such as ["unknown", -999].
        type_column: each node's type. A type's features are the columns that its nodes fill.
        features: by default, every other column of numbers, truth values, dates or lists.
        categorical: columns that become one feature for each distinct value.
        max_categories: how many of a column's values get a feature. The rarer ones share one.
        quantile: skewed columns, which become their rank among the training rows, from 0 to 1.
        missing: "median" fills an empty number from the training rows, and marks it; or "refuse".
        standardize: scale each numeric feature to mean 0 and deviation 1.
        source, target, weight: columns of the edge table.
        drop_unknown_edges: drop, and do not refuse, edges to ids that the node table lacks.
        undirected: add the reverse of every edge.
        undirected_weights: whether an edge then weighs the "max" or "sum" of its directions.
        recipe: a trained model's `feature_recipe`; it replaces the options on features.
    """
    options = TableOptions(
        id=id,
        label=label,
        unlabelled=None if unlabelled is None else _as_texts(unlabelled),
        type_column=type_column,
        split_column=split_column,
        features=None if features is None else _as_list(features),
        categorical=_as_list(categorical),
        max_categories=max_categories,
        quantile=_as_list(quantile),
        missing=missing,
        standardize=standardize,
        source=source,
        target=target,
        weight=weight,
        drop_unknown_edges=drop_unknown_edges,
    )
    raw = read_tables(edges, nodes, options, recipe, task)
    return build_graph(
        raw, undirected=undirected, undirected_weights=undirected_weights, recipe=recipe
    )


def read_tables(
    edges: Any,
    nodes: Any,
    options: TableOptions,
    recipe: Recipe | None,
    task: TaskName | None = None,
) -> RawGraph:
    check_task(task)
    if recipe is not None:
        check_recipe(recipe)
    earlier = {} if recipe is None else recipe.get("roles", {})
    with open_database() as database:
        words = header_words(NODE_ROLES, options, earlier)
        table = open_table(database, nodes, "node", words, nodes_have_header(words))
        log.info("Reading %s", table.origin)
        with reading(table.origin):
            raw = read_nodes(database, table, options, recipe, task)
            database.run("DROP TABLE nodes")
        raw = _add_edges(raw, database, edges, options, earlier)
    _check_first_row(table, raw)
    return raw


def _as_list(columns: Sequence[Column]) -> list[Column]:
    return [columns] if isinstance(columns, str) else list(columns)


def _as_texts(values: Any) -> tuple[str, ...]:
    if isinstance(values, str):
        return split_listing(values)
    return tuple(map(str, values)) if np.iterable(values) else (str(values),)


def _add_edges(
    raw: RawGraph, database: Database, edges: Any, options: TableOptions, earlier: Mapping[str, str]
) -> RawGraph:
    if is_matrix_market(edges):
        if any(getattr(options, role) is not None for role in EDGE_ROLES):
            raise InputError(f"{edges} is a Matrix Market file, and has no columns to choose.")
        return with_matrix_edges(raw, Path(edges))
    words = header_words(EDGE_ROLES, options, earlier)
    table = open_table(database, edges, "edge", words, edges_have_header(database, words, options))
    names = table.names
    recipe = dict(raw.feature_recipe or {})
    with reading(table.origin):
        roles = assign_roles(names, EDGE_ROLES, options, earlier, table.origin)
        roles = choose_ends(database, table, roles)
    check_id_spaces(table, roles, recipe["roles"]["id"])
    notes = [*table.notes, f"{table.origin}: {describe_roles(names, roles, table.has_header)}."]
    others = [n for c, n in enumerate(names) if c not in roles.values() and not is_row_number(n)]
    if others and "weight" not in roles:
        notes.append(
            f"{table.origin}: ignored {listed(others)}; --weight names a column of weights."
        )
    columns = roles | direction_column(table, roles)
    found = read_edges(database, table, columns, raw.origin, options.drop_unknown_edges)
    recipe["roles"] |= {role: names[column] for role, column in roles.items()}
    return replace(
        raw,
        sources=found.sources,
        targets=found.targets,
        weights=found.weights,
        undirected=found.undirected or table.undirected,
        feature_recipe=recipe,
        notes=(*raw.notes, *notes, *found.notes),
    )


def _check_first_row(table: Table, raw: RawGraph) -> None:
    """Refuse a text-only node table whose first row may be a header, as no edge names it."""
    unsure = not table.has_header and has_text_above_numbers(table.opening_rows) is None
    if unsure and not (np.any(raw.sources == 0) or np.any(raw.targets == 0)):
        raise InputError(
            f"{table.origin}: the first row, {listed(table.opening_rows[0])}, may be a header or "
            "a node with no edges. If it is a header, name its id column with --id; if not, add "
            "a header with a column named id."
        )
