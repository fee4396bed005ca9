"""Puts the node tables and the edge tables together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN, VAL
from gnndask.graph.kinds import TaskName
from gnndask.graph.link_splits import for_task, node_task
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe, check_recipe
from gnndask.graph.spill import current_spill
from gnndask.readers.matrix_market import is_matrix_market, with_matrix_edges
from gnndask.readers.tables.database import Database, open_database
from gnndask.readers.tables.edge_features import with_relations
from gnndask.readers.tables.edge_labels import read_edge_labels
from gnndask.readers.tables.edge_tables import EdgeTable, join_relations, open_edge_table
from gnndask.readers.tables.layout import has_text_above_numbers
from gnndask.readers.tables.link_reading import LinkReading
from gnndask.readers.tables.named_tables import SharedOptions, edge_sources, node_sources
from gnndask.readers.tables.node_arrays import node_arrays
from gnndask.readers.tables.node_tables import TypeTable, join_types, open_node_tables, origin_of
from gnndask.readers.tables.periods import nodes_by_time, own_periods
from gnndask.readers.tables.roles import EDGE_ROLES, TableOptions
from gnndask.readers.tables.snapshots import snapshot, with_first_edges
from gnndask.readers.tables.times import TimeSplit
from gnndask.readers.targets import check_task

_OF_EDGES = ("sources", "targets", "weights", "edge_periods", "edge_files", "undirected")


def read_tables(
    edges: Any,
    nodes: Any,
    options: TableOptions,
    recipe: Recipe | None,
    task: TaskName | None = None,
    links: Mapping[str, Any] | None = None,
) -> RawGraph:
    """Read two tables, or mappings to tables from relations and from node types."""
    check_task(task)
    if recipe is not None:
        check_recipe(recipe)
    if reading := LinkReading.of(edges, nodes, options, recipe or {}, task, links or {}):
        edges, nodes, options, task = reading.edges, reading.nodes, reading.options, "links"
    labels = None
    by_type = node_sources(nodes)
    by_relation = edge_sources(edges, list(by_type))
    shared = SharedOptions(options, by_type, by_relation)
    spill, time = current_spill(), TimeSplit.of(options)
    with open_database(spill.limits() if spill else None) as database:
        types = open_node_tables(database, by_type, shared, recipe)
        tables = [
            open_edge_table(database, *given, f"relation{index}", types, shared, recipe or {})
            for index, given in enumerate(by_relation.items())
            if not is_matrix_market(edges)
        ]
        shared.check_all_found()
        if time:
            database.use_utc()
        time = None if options.links else time
        if not time:  # or the edges come first, since they may give nodes their times
            parts = [_untimed(each, node_task(task)) for each in types]

        none = np.empty(0, np.int32)
        bare = RawGraph(origin_of(types), types[-1].rows.stop, none, none)
        read = [each.read(database, bare) for each in tables]
        linked = join_relations(read) if tables else _matrix_edges(Path(edges), types[0], options)
        counts, early = [each.edges for each in read], None
        del read
        if time:
            periods, parts = _timed(database, types, linked, time, node_task(task))
        raw = _with_edges(join_types(types, parts), linked, tables)
        if tables and tables[0].schema:
            if reading:
                early = None if reading.whole else np.asarray(raw.edge_periods) == TRAIN
            elif raw.edge_periods is not None:
                ends = np.maximum(periods[raw.sources], periods[raw.targets])
                early = np.maximum(raw.edge_periods, ends) == TRAIN
            if reading and options.edge_label is not None:
                labels = read_edge_labels(database, tables, counts, reading.label_task)
            raw = with_relations(raw, database, tables, counts, recipe, early)
        for each in types if tables else ():
            _check_first_row(database, each, raw)
    raw = replace(raw, reverse_relations=options.reverse_relations, edge_labels=labels)
    if reading:
        return reading.finished(raw, tables)
    raw = for_task(raw, task, links or {})
    if not time:
        return raw
    return replace(raw, earlier=tuple(partial(snapshot, raw, periods, p) for p in (TRAIN, VAL)))


def _untimed(each: TypeTable, task: TaskName | None) -> RawGraph:
    with each.in_use() as opened:
        raw = node_arrays(opened, each.recipe, task)
        opened.nodes.database.run("DROP TABLE nodes")
    return raw


def _timed(
    database: Database,
    types: Sequence[TypeTable],
    edges: RawGraph,
    time: TimeSplit,
    task: TaskName | None,
) -> tuple[np.ndarray, list[RawGraph]]:
    """Every node's period, and what each table holds."""
    own, parts = [], []
    for each in types:
        with each.in_use() as opened:
            own.append(own_periods(opened, time))
    periods = with_first_edges(database, edges, np.concatenate(own))
    for each, given in zip(types, own, strict=True):
        with each.in_use() as opened:
            parts.append(nodes_by_time(opened, given, periods[each.rows], time, each.recipe, task))
    return periods, parts


def _matrix_edges(path: Path, nodes: TypeTable, options: TableOptions) -> RawGraph:
    if options.edge_features or any(getattr(options, role) is not None for role in EDGE_ROLES):
        raise InputError(f"{path} is a Matrix Market file, and has no columns to choose.")
    with nodes.in_use() as opened:
        raw = with_matrix_edges(opened.bare(), path)
    periods = None if options.time is None else np.full(raw.edges, TRAIN, np.uint8)
    return replace(raw, edge_periods=periods)


def _with_edges(nodes: RawGraph, edges: RawGraph, tables: Sequence[EdgeTable]) -> RawGraph:
    """The graph of both, whose recipe also has the roles of the edge tables' columns."""
    recipe = dict(nodes.feature_recipe or {})
    for each in tables:
        if each.relation is None:
            own = {"edge_time" if at == "time" else at: n for at, n in each.role_names.items()}
            recipe["roles"] = recipe.get("roles", {}) | own
        else:
            recipe.setdefault("edge_roles", {})[each.relation.name] = each.role_names
    return replace(
        nodes,
        **{name: getattr(edges, name) for name in _OF_EDGES},
        feature_recipe=recipe,
        notes=(*nodes.notes, *edges.notes),
        notes_if_directed=edges.notes_if_directed,
    )


def _check_first_row(database: Database, nodes: TypeTable, raw: RawGraph) -> None:
    """Refuse a text-only node table whose first row may be a header, if no edge names it."""
    table, first = nodes.table, nodes.rows.start
    if table.has_header or has_text_above_numbers(table.opening_rows) is not None:
        return
    if raw.edge_files:
        named = database.first("SELECT 1 FROM edges WHERE source = $1 OR target = $1", first)
    else:
        named = first in raw.sources or first in raw.targets
    if not named:
        raise InputError(
            f"{table.origin}: the first row, {listed(table.opening_rows[0])}, may be a header or "
            "a node with no edges. If it is a header, name its id column with --id; if not, add "
            "a header with a column named id."
        )
