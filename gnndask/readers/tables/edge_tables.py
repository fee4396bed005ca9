"""One edge table, or one for each relation: finds their columns, and reads their edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import Relation
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import EDGE_KEYS, Recipe
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.edge_columns import (
    ENDS,
    check_id_spaces,
    choose_ends,
    direction_column,
    ends_named_by_type,
)
from gnndask.readers.tables.edge_splits import edge_split
from gnndask.readers.tables.edges import read_edges
from gnndask.readers.tables.headers import edges_have_header
from gnndask.readers.tables.named_tables import SharedOptions
from gnndask.readers.tables.node_tables import TypeTable
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import (
    EDGE_ROLES,
    TableOptions,
    assign_roles,
    describe_roles,
    find_column,
    header_words,
    is_row_number,
    require_column,
    usual,
)
from gnndask.readers.tables.table import End, Table


@dataclass(frozen=True)
class EdgeTable:
    """An open edge table, and which of its columns have a role."""

    relation: Relation | None  # that it was given for
    table: Table
    options: TableOptions
    roles: dict[str, int]
    notes: tuple[str, ...]
    # Where its edges are kept one by one, as the table `nodes`; None if they are only to be merged.
    schema: str | None

    @property
    def role_names(self) -> dict[str, str]:
        return {role: self.table.names[column] for role, column in self.roles.items()}

    def read(self, database: Database, nodes: RawGraph) -> RawGraph:
        """The graph of `nodes` with this table's edges, and no others."""
        options, nodes = self.options, replace(nodes, notes=self.notes)
        drop, time = options.drop_unknown_edges, edge_split(options)
        return read_edges(database, self.table, self.roles, nodes, drop, time, self.schema)


def open_edge_table(
    database: Database,
    relation: Relation | None,
    source: Any,
    schema: str,
    types: Sequence[TypeTable],
    shared: SharedOptions,
    recipe: Recipe,
) -> EdgeTable:
    """Open a table and choose its columns. `recipe` is a model's, or empty."""
    name = relation.name if relation else None
    earlier = recipe.get("edge_roles", {}).get(name, recipe.get("roles", {}))
    by_name = {each.name: each for each in types}
    ends = [by_name.get(getattr(relation, end, None), types[0]) for end in ENDS]
    spellings = [_end_names(each) for each in ends] if ends[0] is not ends[1] else []

    words = header_words(EDGE_ROLES, shared.before_opening(relation, of_edges=True), earlier)
    words = words.union(*spellings)
    is_header = edges_have_header(database, words, shared.certain(relation))
    table = open_table(database, source, "edge", words, is_header, name)
    options, names = shared.of(relation, True, table), table.names
    features = _feature_columns(table, options, recipe)
    options = replace(options, edge_features=[names[column] for column in features])
    time = edge_split(options)
    with reading(table.origin):
        roles = assign_roles(names, EDGE_ROLES, options, earlier, table.origin)
        roles |= time.role(table) if time else {}
        roles = ends_named_by_type(table, roles, spellings)
        roles = choose_ends(database, table, roles, features)
    label = roles.get("edge_label")
    if label in features or [*roles.values()].count(label) > 1:  # type: ignore[arg-type]
        raise InputError(
            f"{table.origin}: {names[label or 0]!r} cannot be both the edges' label and a feature, "
            "a time or a split."
        )
    if len(types) == 1:
        check_id_spaces(table, roles, types[0].id_name)

    notes = [*table.notes, f"{table.origin}: {describe_roles(names, roles, table.has_header)}."]
    used = {*roles.values(), *features}
    others = [n for c, n in enumerate(names) if c not in used and not is_row_number(n)]
    if others and "weight" not in roles:
        notes.append(
            f"{table.origin}: ignored {listed(others)}; --weight names a column of weights, and "
            "--edge-features any others to learn from."
        )
    if options.val_from is not None and "time" not in roles:
        age = "was always there" if options.links else "is as old as its later end"
        notes.append(f"{table.origin} has no time column, so an edge {age}.")
    # A model whose edges had no such column goes on reading them as it did.
    directed = ("source" in earlier and "direction" not in earlier) or ends[0] is not ends[1]
    roles |= {} if directed else direction_column(table, roles)

    carried = {*features, *[roles[role] for role in roles.keys() & {"edge_type_column"}]}
    carried |= set() if options.edge_label is None else {roles["edge_label"]}
    source_end, target_end = (End(e.table.origin, e.rows if types[1:] else None) for e in ends)
    table = replace(table, ends=(source_end, target_end), carried=tuple(sorted(carried)))
    unmerged = relation or carried or options.reverse_relations or recipe.keys() & {*EDGE_KEYS}
    return EdgeTable(relation, table, options, roles, tuple(notes), schema if unmerged else None)


def join_relations(parts: Sequence[RawGraph]) -> RawGraph:
    """The tables' edges end to end. Those of a table with no weights weigh 1."""
    if len(parts) == 1:
        return parts[0]
    arrays: dict[str, Any] = {}
    for name in ("sources", "targets", "weights", "edge_periods"):
        given = [getattr(part, name) for part in parts]
        if any(each is not None for each in given):
            filled = zip(given, parts, strict=True)
            arrays[name] = np.concatenate([np.ones(p.edges) if a is None else a for a, p in filled])
    return replace(parts[0], **arrays, notes=tuple(note for part in parts for note in part.notes))


def _end_names(nodes: TypeTable) -> set[str]:
    """What a column of this type's ids may be called: `user`, `user_id`, or as in its own table."""
    name = usual(str(nodes.name))
    stems = {name, name.removesuffix("s")}
    own = {usual(nodes.id_name)} - {"id", ""} if nodes.table.has_header else set()
    return {*stems, *(f"{stem}id" for stem in stems), *own}


def _feature_columns(table: Table, options: TableOptions, recipe: Recipe) -> list[int]:
    """The columns that the edge features are made from: a model's, or else those asked for."""
    known = recipe.get("edge_features", {})
    if known.get("kind") == "columns":
        found = {find_column(table.names, r["name"], by_position=False) for r in known["columns"]}
        return [column for column in found if column is not None]
    if recipe and not known:
        return []
    asked = {each: getattr(options, each) for each in ("edge_features", "categorical", "quantile")}
    columns = (
        require_column(table.names, column, option, table.origin)
        for option, listing in asked.items()
        for column in listing
    )
    return list(dict.fromkeys(columns))
