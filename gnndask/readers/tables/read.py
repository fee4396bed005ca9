"""Puts a node table and an edge table together."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe, check_recipe
from gnndask.graph.spill import current_spill
from gnndask.readers.matrix_market import is_matrix_market, with_matrix_edges
from gnndask.readers.tables.database import Database, open_database, reading
from gnndask.readers.tables.edge_columns import check_id_spaces, choose_ends, direction_column
from gnndask.readers.tables.edges import read_edges
from gnndask.readers.tables.headers import edges_have_header, nodes_have_header
from gnndask.readers.tables.layout import has_text_above_numbers
from gnndask.readers.tables.node_arrays import node_arrays, open_nodes
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.periods import split_by_time
from gnndask.readers.tables.roles import (
    EDGE_ROLES,
    NODE_ROLES,
    TableOptions,
    assign_roles,
    describe_roles,
    header_words,
    is_row_number,
)
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.times import TimeSplit
from gnndask.readers.targets import check_task

log = logging.getLogger(__name__)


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
    spill, time = current_spill(), TimeSplit.of(options)
    with open_database(spill.limits() if spill else None) as database:
        words = header_words(NODE_ROLES, options, earlier)
        table = open_table(database, nodes, "node", words, nodes_have_header(words))
        log.info("Reading %s", table.origin)
        with reading(table.origin):
            opened = open_nodes(database, table, options, recipe, time)
            if time:  # the edges come first, since they may give nodes their times
                raw = opened.bare()
                database.use_utc()
            else:
                raw = node_arrays(opened, recipe, task)
                database.run("DROP TABLE nodes")
        raw, names_first = _add_edges(raw, database, edges, options, earlier, time, table)
        if time:
            with reading(table.origin):
                raw = split_by_time(opened, raw, time, recipe, task)
    if not names_first:
        _check_first_row(table)
    return raw


def _add_edges(
    raw: RawGraph,
    database: Database,
    edges: Any,
    options: TableOptions,
    earlier: Mapping[str, str],
    time: TimeSplit | None,
    nodes: Table,
) -> tuple[RawGraph, bool]:
    """The graph with its edges, and whether any of them names the first node."""
    if is_matrix_market(edges):
        if any(getattr(options, role) is not None for role in EDGE_ROLES):
            raise InputError(f"{edges} is a Matrix Market file, and has no columns to choose.")
        raw = with_matrix_edges(raw, Path(edges))
        if time:
            time.check_found([nodes])
            raw = replace(raw, edge_periods=np.full(raw.edges, TRAIN, np.uint8))
        return raw, True
    words = header_words(EDGE_ROLES, options, earlier)
    table = open_table(database, edges, "edge", words, edges_have_header(database, words, options))
    names = table.names
    recipe = dict(raw.feature_recipe or {})
    with reading(table.origin):
        roles = assign_roles(names, EDGE_ROLES, options, earlier, table.origin)
        if time:
            time.check_found([nodes, table])
            roles |= time.role(table)
        roles = choose_ends(database, table, roles)
    check_id_spaces(table, roles, recipe["roles"]["id"])
    notes = [*table.notes, f"{table.origin}: {describe_roles(names, roles, table.has_header)}."]
    others = [n for c, n in enumerate(names) if c not in roles.values() and not is_row_number(n)]
    if others and "weight" not in roles:
        notes.append(
            f"{table.origin}: ignored {listed(others)}; --weight names a column of weights."
        )
    if time and "time" not in roles:
        notes.append(f"{table.origin} has no time column, so an edge is as old as its later end.")
    # A model whose edges had no such column goes on reading them as it did.
    directed = "source" in earlier and "direction" not in earlier
    columns = roles | ({} if directed else direction_column(table, roles))
    recipe["roles"] |= {role: names[column] for role, column in columns.items()}
    raw = replace(raw, feature_recipe=recipe, notes=(*raw.notes, *notes))
    raw = read_edges(database, table, columns, raw, options.drop_unknown_edges, time)
    return raw, database.first("SELECT 1 FROM edges WHERE source = 0 OR target = 0") is not None


def _check_first_row(table: Table) -> None:
    """Refuse a text-only node table whose first row may be a header, as no edge names it."""
    if not table.has_header and has_text_above_numbers(table.opening_rows) is None:
        raise InputError(
            f"{table.origin}: the first row, {listed(table.opening_rows[0])}, may be a header or "
            "a node with no edges. If it is a header, name its id column with --id; if not, add "
            "a header with a column named id."
        )
