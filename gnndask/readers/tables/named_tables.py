"""A table for each node type or relation, and which of them an option's columns belong to."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.kinds import Relation
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import listed
from gnndask.graph.relations import ONLY_RELATION
from gnndask.readers.tables.roles import (
    EDGE_ROLES,
    NODE_ROLES,
    Column,
    TableOptions,
    find_column,
    flag,
    is_position,
    split_listing,
)
from gnndask.readers.tables.table import Table
from gnndask.readers.type_names import type_name

_OF_FEATURES = ("categorical", "quantile")
_SINGLE = {*NODE_ROLES, *EDGE_ROLES} - {"label"}

# A node type's name or a relation. None stands for the only table of its kind, given with no name.
Owner = str | Relation | None


def node_sources(nodes: Any) -> dict[str | None, Any]:
    """Each node table by the name of its type."""
    if not isinstance(nodes, Mapping):
        return {None: nodes}
    check_limit("node types", len(nodes), "--nodes")
    for name in map(type_name, nodes):
        if not name or ":" in name:
            raise InputError(f"A node type needs a name with no colon in it, not {name!r}.")
    return _by_owner([*map(type_name, nodes)], nodes, "--nodes")


def edge_sources(edges: Any, types: Sequence[str | None]) -> dict[Relation | None, Any]:
    """Each edge table by its relation, which is named like `buys` or `user:buys:item`."""
    if isinstance(edges, Mapping):
        return _by_owner([_relation(key, types) for key in edges], edges, "--edges")
    if len(types) > 1:
        raise _without_ends("The edge table", types)
    return {None: edges}


def _by_owner(owners: list[Any], sources: Mapping[Any, Any], option: str) -> dict[Any, Any]:
    if not owners or len(set(owners)) < len(owners):
        raise InputError(f"{option} should name each of its tables once, not {[*sources]}.")
    return dict(zip(owners, sources.values(), strict=True))


def _relation(key: Any, types: Sequence[str | None]) -> Relation:
    words = [*map(type_name, key if isinstance(key, tuple) else str(key).split(":"))]
    name = ":".join(words)
    if len(words) not in (1, 3) or not all(words):
        raise InputError(f"A relation is named like buys or user:buys:item, not {name!r}.")
    if len(words) == 1:
        if len(types) > 1:
            raise _without_ends(f"The relation {name!r}", types)
        return Relation(name)
    if None in types:
        raise InputError(
            f"The relation {name!r} names node types, so each needs its table, as in --nodes "
            f"{words[0]}=FILE. With one node table, name the relation {words[1]!r}."
        )
    if unknown := [word for word in words[::2] if word not in types]:
        raise InputError(
            f"The relation {name!r} needs a table for the node type {unknown[0]!r}, as in --nodes "
            f"{unknown[0]}=FILE. There are tables for {listed([*map(str, types)])}."
        )
    return Relation.between(*words)


def _without_ends(what: str, types: Sequence[str | None]) -> InputError:
    return InputError(
        f"{what} needs the types of its two ends, since each type has its own ids. Name it as in "
        f"--edges {types[0]}:NAME:{types[1]}=FILE."
    )


class SharedOptions:
    """Gives each table its own options.

    `user.age` is the column `age` of that table alone, and `age` that of each table that has one.
    """

    def __init__(
        self,
        options: TableOptions,
        types: Collection[str | None],
        relations: Collection[Relation | None],
    ) -> None:
        self.whole = options
        self._prefixes = [prefix for each in types for prefix in _prefixes(each, of_edges=False)]
        self._prefixes += [p for each in relations for p in _prefixes(each, of_edges=True)]
        self._tables: dict[str, list[Table]] = {}  # that each option could refer to
        self._found: set[tuple[str, Column]] = set()

    def before_opening(self, owner: Owner, of_edges: bool) -> TableOptions:
        """The options with every column that the table might have, to recognise its header by."""
        prefixes = _prefixes(owner, of_edges)
        changes: dict[str, Any] = {}
        for option in self._shared(owner, of_edges):
            columns = [self._column(entry, prefixes, ()) for entry in self._entries(option)]
            own = [column for column in columns if column is not None]
            changes[option] = next(iter(own), None) if option in _SINGLE else own
        return replace(self.whole, **changes)

    def certain(self, owner: Relation | None) -> TableOptions:
        """`before_opening` for an edge table, less the ends' names that may be another table's."""
        options = self.before_opening(owner, of_edges=True)
        unsure = [
            end
            for end in ("source", "target")
            if owner and (column := getattr(options, end)) in self._entries(end)
            if not is_position(column)
        ]
        return replace(options, **dict.fromkeys(unsure))  # type: ignore[arg-type]

    def of(self, owner: Owner, of_edges: bool, table: Table) -> TableOptions:
        """The options for an open table."""
        prefixes = _prefixes(owner, of_edges)
        changes: dict[str, Any] = {}
        for option in self._shared(owner, of_edges):
            self._tables.setdefault(option, []).append(table)
            named, shared = [], []
            for entry in self._entries(option):
                if (column := self._column(entry, prefixes, table.names)) is None:
                    continue
                if column != entry:
                    named.append(column)
                elif self._has(table, option, column, changes.get("edge_features"), of_edges):
                    shared.append(column)
                else:
                    continue
                self._found.add((option, entry))
            if option in _SINGLE and len(named or shared) > 1:
                names = listed([*map(str, named or shared)])
                raise InputError(
                    f"{flag(option)} names several columns of {table.origin}: {names}. Write the "
                    f"table's name before its own, as in {prefixes[0]}{(named or shared)[0]}."
                )
            own: Any = [*named, *shared]
            if getattr(self.whole, option) is not None:
                changes[option] = next(iter(own), None) if option in _SINGLE else own
        return replace(self.whole, **changes)

    def check_all_found(self) -> None:
        """Refuse a column that none of the tables has, once they are all open."""
        for option, tables in self._tables.items():
            for entry in self._entries(option):
                if (option, entry) in self._found:
                    continue
                have = "; ".join(f"{table.origin} has {listed(table.names)}" for table in tables)
                problem = f"No table has a column {entry!r} for {flag(option)}: {have}."
                if option in _OF_FEATURES:
                    problem += " An edge table's column must also be in --edge-features."
                raise InputError(problem)

    def _shared(self, owner: Owner, of_edges: bool) -> tuple[str, ...]:
        """The options to share out. A table with no name is alone, and keeps its roles as given."""
        roles = () if owner is None else EDGE_ROLES if of_edges else (*NODE_ROLES, "features")
        own = (role for role in roles if role != "split_column" or not self.whole.links)
        return (*own, *["edge_features"] * of_edges, *_OF_FEATURES, "time")

    def _entries(self, option: str) -> Sequence[Column]:
        given = getattr(self.whole, option)
        if isinstance(given, str):
            return split_listing(given) or [given]
        return [int(given)] if isinstance(given, Integral) else given or ()

    def _column(self, entry: Column, prefixes: list[str], names: Sequence[str]) -> Column | None:
        """The entry without this table's name, or None if it has another table's."""
        if not isinstance(entry, str) or entry in names:
            return entry
        if own := [prefix for prefix in prefixes if entry.startswith(prefix)]:
            return entry.removeprefix(own[0])
        return None if entry.startswith(tuple(self._prefixes)) else entry

    @staticmethod
    def _has(table: Table, option: str, column: Column, features: Any, of_edges: bool) -> bool:
        found = find_column(table.names, column, option != "time" or not table.has_header)
        if found is not None and of_edges and option in _OF_FEATURES:
            return found in [find_column(table.names, each) for each in features or ()]
        return found is not None


def _prefixes(owner: Owner, of_edges: bool) -> list[str]:
    if owner is None:
        return [f"{ONLY_RELATION.name}."] * of_edges
    return [
        f"{name}." for name in ([owner] if isinstance(owner, str) else (owner.verb, owner.name))
    ]
