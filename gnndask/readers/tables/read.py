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
from gnndask.graph.link_splits import for_task, node_task, refuse_spilling
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe, check_recipe, link_roles
from gnndask.graph.spill import current_spill
from gnndask.readers.matrix_market import is_matrix_market, with_matrix_edges
from gnndask.readers.tables.database import Database, open_database
from gnndask.readers.tables.edge_columns import ENDS
from gnndask.readers.tables.edge_features import with_relations
from gnndask.readers.tables.edge_labels import read_edge_labels
from gnndask.readers.tables.edge_tables import EdgeTable, join_relations, open_edge_table
from gnndask.readers.tables.implied_nodes import with_implied_nodes
from gnndask.readers.tables.layout import has_text_above_numbers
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
    label_task, labels = node_task(task), None
    # A model of links answers on a graph in which every edge is known.
    whole = recipe is not None and "links" in recipe and task != "links"
    whole = whole and not (options.time or options.split_column or links)
    if recipe is not None and "links" in recipe:
        options = _as_for_links(options, recipe, edges)
        relation = {"relation": recipe["links"].get("relation")}
        links = {
            **relation,
            **dict.fromkeys(("val_share", "test_share") * whole, 0),
            **(links or {}),
        }
        task = "links"
    if options.edge_label is not None:
        if options.label is not None:
            raise InputError("Give --label or --edge-label: a model predicts for nodes or edges.")
        task = "links"
    if options.bipartite and task != "links":
        raise InputError("--bipartite is for --task links.")
    if task == "links":
        refuse_spilling()
        if options.bipartite or nodes is None:
            edges, nodes, options = with_implied_nodes(edges, nodes, options)
        options = replace(options, links=True)
    elif nodes is None:
        raise InputError("A graph needs a node table too, unless its task is links.")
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
            if options.links:
                early = np.asarray(raw.edge_periods) == TRAIN
            elif raw.edge_periods is not None:
                ends = np.maximum(periods[raw.sources], periods[raw.targets])
                early = np.maximum(raw.edge_periods, ends) == TRAIN
            if options.edge_label is not None:
                labels = read_edge_labels(database, tables, counts, label_task)
            raw = with_relations(raw, database, tables, counts, recipe, early)
        for each in types if tables else ():
            _check_first_row(database, each, raw)
    raw = for_task(replace(raw, reverse_relations=options.reverse_relations), task, links or {})
    if options.links:
        raw = replace(_with_link_splits(raw, tables, options), edge_labels=labels)
        return replace(raw, edge_splits=None, edges_split_by_time=False) if whole else raw
    if not time:
        return raw
    return replace(raw, earlier=tuple(partial(snapshot, raw, periods, p) for p in (TRAIN, VAL)))


def _as_for_links(options: TableOptions, recipe: Recipe, edges: Any) -> TableOptions:
    """The options with the ends that a model's one table of links had, unless others are given."""
    if isinstance(edges, Mapping):
        return options
    roles = link_roles(recipe)
    ends: dict[str, Any] = {e: roles.get(e) for e in ENDS if getattr(options, e) is None}
    return replace(options, bipartite=recipe["links"]["bipartite"], **ends)


def _with_link_splits(
    raw: RawGraph, tables: Sequence[EdgeTable], options: TableOptions
) -> RawGraph:
    """The graph with its edges' periods as their splits, if any table has a column for them."""
    roles = {role for each in tables for role in each.roles} & {"time", "split_column"}
    for option, column in (("--time", options.time), ("--split-column", options.split_column)):
        if column is not None and not roles:
            have = "; ".join(f"{t.table.origin} has {listed(t.table.names)}" for t in tables)
            raise InputError(f"With --task links, {option} names a column of the edges: {have}.")
    splits = raw.edge_periods if roles else None
    raw = replace(raw, edge_periods=None, edge_splits=splits, edges_split_by_time="time" in roles)
    described = {"links": {"bipartite": options.bipartite}}
    raw = replace(raw, feature_recipe={**(raw.feature_recipe or {}), **described})
    if not options.bipartite:
        return raw
    if len(raw.relations) == 1 and raw.edge_features is None:  # the types say all that it would
        raw = replace(raw, relations=(), edge_types=None)
    return replace(raw, undirected=True)  # or no message would reach a source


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
