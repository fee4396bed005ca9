"""One node table, or one for each type: opens them, and joins what they hold into one graph."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL, NO_SPLIT
from gnndask.graph.kinds import NodeType
from gnndask.graph.limits import check_limit
from gnndask.graph.node_types import Block, given_types, join_blocks, model_type_indices
from gnndask.graph.raw import Labels, RawGraph, listed
from gnndask.graph.recipe import Recipe, recipe_part, record_names
from gnndask.graph.splits import drawn_split
from gnndask.graph.texts import Texts
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.headers import nodes_have_header
from gnndask.readers.tables.named_tables import SharedOptions
from gnndask.readers.tables.node_arrays import OpenNodes, open_nodes
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import NODE_ROLES, TableOptions, assign_roles, header_words
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.times import TimeSplit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TypeTable:
    """A node table, loaded in a schema of its own."""

    name: str | None  # of its nodes' type, where each type has a table
    schema: str
    opened: OpenNodes
    rows: slice  # its nodes among those of all the tables
    recipe: Recipe | None  # the part of a model's that is for it

    @property
    def table(self) -> Table:
        return self.opened.nodes.table

    @property
    def id_name(self) -> str:
        return self.table.names[self.opened.nodes.id_column]

    @contextmanager
    def in_use(self) -> Iterator[OpenNodes]:
        with self.opened.nodes.database.within(self.schema), reading(self.table.origin):
            yield self.opened


def open_node_tables(
    database: Database,
    sources: Mapping[str | None, Any],
    shared: SharedOptions,
    recipe: Recipe | None,
) -> list[TypeTable]:
    """Load the tables, and make `ids` a view of all their ids with the numbers of their nodes."""
    if None not in sources and shared.whole.type_column is not None:
        raise InputError("--type-column is for one node table, and each type has its own here.")
    recipes = {name: _own_recipe(recipe, name) for name in sources}
    tables, options = {}, {}
    for name, source in sources.items():
        earlier = (recipes[name] or {}).get("roles", {})
        words = header_words(NODE_ROLES, shared.before_opening(name, of_edges=False), earlier)
        tables[name] = open_table(database, source, "node", words, nodes_have_header(words), name)
        options[name] = shared.of(name, False, tables[name])
    labelled = _labelled(tables, options, recipes)
    splitting = [name for name in tables if options[name].split_column and not options[name].links]
    if splitting and not set(splitting) & set(labelled):
        raise InputError(
            f"--split-column names a column of {tables[splitting[0]].origin}, which has no labels. "
            "The split comes from the table that has them."
        )

    found, views, start = [], [], 0
    for index, (name, table) in enumerate(tables.items()):
        log.info("Reading %s", table.origin)
        schema, own = f"type{index}", options[name]
        own = own if name in labelled else replace(own, label=None, labelled=False)
        time = TimeSplit.of(own)  # for links, only so that its column is no feature
        if own.links:
            own = replace(own, split_column=None, time=None, val_from=None, test_from=None)
            typed = "type_column" in (recipes[name] or {}).get("roles", {})
            own = replace(own, labelled=bool(own.label) or own.type_column is not None or typed)
        with database.within(schema), reading(table.origin):
            opened = open_nodes(database, table, own, recipes[name], time)
        rows = slice(start, start := start + opened.nodes.count)
        found.append(TypeTable(name, schema, opened, rows, recipes[name]))
        views.append(f"SELECT id, node + {rows.start} AS node FROM {schema}.ids")
    check_limit("nodes", start, origin_of(found))
    database.run(f"CREATE VIEW ids AS {' UNION ALL '.join(views)}")
    return found


def origin_of(tables: Sequence[TypeTable]) -> str:
    return tables[0].table.origin if len(tables) == 1 else "The graph"


def join_types(tables: Sequence[TypeTable], parts: Sequence[RawGraph]) -> RawGraph:
    """The nodes of all the tables end to end, with the types' features side by side."""
    if tables[0].name is None:
        return parts[0]
    nodes, origin = tables[-1].rows.stop, origin_of(tables)
    blocks = []
    node_types: list[NodeType] = []
    made: Recipe = {"kind": "columns", "columns": [], "node_roles": {}, "shifts": []}
    types, width = np.empty(nodes, np.uint8), 0
    for each, part in sorted(zip(tables, parts, strict=True), key=lambda pair: str(pair[0].name)):
        own, types[each.rows] = part.feature_recipe or {}, len(node_types)
        columns = range(width, width := width + len(part.feature_names or ()))
        node_types.append(NodeType(str(each.name), tuple(columns)))
        if part.features is not None:
            blocks.append(Block(np.arange(nodes)[each.rows], columns, part.features))
        fitted = (each.recipe or {}).get("kind") != "columns"
        made["columns"] += [r | {"table": each.name} if fitted else r for r in own["columns"]]
        made["shifts"] += [[columns.start + at, by] for at, by in own.get("shifts", ())]
        made["node_roles"][each.name] = own["roles"]
        made |= {key: own[key] for key in ("unlabelled", "time") if key in own}
    raw = RawGraph(
        origin,
        nodes,
        parts[0].sources,
        parts[0].targets,
        features=join_blocks(blocks, (nodes, width), origin) if blocks else None,
        types=types,
        node_types=tuple(node_types),
        ids=_joined_ids([part.ids for part in parts]),
        feature_names=tuple(name for r in made["columns"] for name in record_names(r)) or None,
        feature_recipe=made,
        notes=tuple(note for part in parts for note in part.notes),
    )
    return _with_labels(raw, tables, parts)


def _own_recipe(recipe: Recipe | None, name: str | None) -> Recipe | None:
    """A model's recipe as if it had been trained on one type's table alone."""
    if recipe is None or name is None:
        return recipe
    if "types" not in recipe:
        raise InputError("The model was trained without node types: give --nodes one table.")
    (index,) = model_type_indices([name], recipe, "--nodes")
    roles = recipe.get("node_roles", {}).get(name, recipe.get("roles", {}))
    own = recipe_part(recipe, given_types(recipe)[index].columns) | {"kind": recipe["kind"]}
    own |= {key: recipe[key] for key in ("unlabelled",) if key in recipe}
    return own | {"roles": {role: roles[role] for role in roles.keys() - {"type_column"}}}


def _labelled(
    tables: Mapping[str | None, Table],
    options: Mapping[str | None, TableOptions],
    recipes: Mapping[str | None, Recipe | None],
) -> list[str | None]:
    """The tables to look for labels in: by `--label`, else as in training, else by usual names."""

    def has_label(name: str | None) -> bool:
        table = tables[name]
        return bool(assign_roles(table.names, ["label"], TableOptions(), {}, table.origin))

    names = list(tables)
    if len(names) == 1:
        return names
    if asked := [name for name in names if options[name].label]:
        return asked
    if all(recipes.values()):
        return [name for name in names if "label" in (recipes[name] or {})["roles"]]
    return [*filter(has_label, names)] or names


def _with_labels(raw: RawGraph, tables: Sequence[TypeTable], parts: Sequence[RawGraph]) -> RawGraph:
    """The graph with the labels and the split of the one table that has labels."""
    found = [pair for pair in zip(tables, parts, strict=True) if pair[1].labels is not None]
    if len(found) > 1:
        columns = [f"{t.name}.{t.table.names[t.opened.label[0]]}" for t, _ in found]
        problem = f"The labels come from one table, and {listed(columns)} could each be them."
        return replace(raw, labels=InputError(f"{problem} Choose one with --label {columns[0]}."))
    each, part = found[0] if found else (tables[0], parts[0])
    if not isinstance(labels := part.labels, Labels):
        return replace(raw, labels=labels)

    def placed(values: np.ndarray, absent: int) -> np.ndarray:
        whole = np.full((raw.nodes, *values.shape[1:]), absent, values.dtype)
        whole[each.rows] = values
        return whole

    # It is drawn for this table alone, as it was when the table's features were fitted.
    splits, notes = drawn_split(labels) if part.splits is None else (part.splits, [])
    targets = None if labels.targets is None else placed(labels.targets, 0)
    labels = replace(labels, codes=placed(labels.codes, NO_LABEL), targets=targets)
    return replace(raw, labels=labels, splits=placed(splits, NO_SPLIT), notes=(*raw.notes, *notes))


def _joined_ids(parts: Sequence[Any]) -> np.ndarray | Texts:
    if not any(isinstance(part, Texts) for part in parts):
        return np.concatenate(parts)
    return Texts.of(str(each) for part in parts for each in part)
