"""The relations and features of edge tables. Features are made as those of nodes are."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import NodeType, Relation
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import (
    Recipe,
    link_feature_columns,
    recipe_part,
    record_names,
    record_width,
)
from gnndask.graph.relations import check_multigraph_memory, given_relations, model_relation_indices
from gnndask.graph.shifts import find_feature_shifts
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.edge_tables import EdgeTable
from gnndask.readers.tables.feature_columns import TableTypes, choose_features, recipe_features
from gnndask.readers.tables.features import TableFeatures, make_features
from gnndask.readers.tables.nodes import NodeTable, only_rows
from gnndask.readers.tables.numbers import take_census
from gnndask.readers.tables.roles import TableOptions, find_column
from gnndask.readers.type_names import name_relations

_MONTH = re.compile(r"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\b\d\d")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EdgeCells(NodeTable):
    """The table `nodes` in an edge table's schema, which has a row for each of its edges."""

    unit: ClassVar[str] = "edge"

    def place(self, node: int) -> str:
        part, row = self.database.first("SELECT part, row FROM nodes WHERE rowid = $1", int(node))
        return f"{self.table.parts[part].origin}, data row {row:,}"


def with_relations(
    raw: RawGraph,
    database: Database,
    tables: Sequence[EdgeTable],
    counts: Sequence[int],
    recipe: Recipe | None,
    early: np.ndarray | None,
) -> RawGraph:
    """The graph with its edges' relations and features. `counts` are the tables' numbers of edges.

    In a split by time, only the edges that `early` marks are fitted to.
    """
    relations: list[Relation] = []
    codes, blocks, notes = [], [], list(raw.notes)
    made: Recipe = {"kind": "columns", "columns": [], "shifts": []}
    stop = width = 0
    for each, count in zip(tables, counts, strict=True):
        rows, edges = slice(stop, stop := stop + count), EdgeCells(database, each.table, 0, count)
        with database.within(str(each.schema)), reading(each.table.origin):
            own_codes, own = _read_relations(edges, each)
            types = TableTypes(own_codes, tuple(r.name for r in own) or ("",))
            wanted = _own_recipe(recipe, own, edges)
            seen = None if early is None else early[rows]
            _refuse_later_relations(edges, types, seen)
            found, shifts = _features(edges, types, each.options, wanted, seen)
            database.run("DROP TABLE nodes")
        codes.append(own_codes.astype(np.int32) + len(relations))
        for relation in own:
            columns = (width + at for at in found.type_columns.get(relation.name, ()))
            relations.append(replace(relation, columns=tuple(columns)))
        named = {"table": each.relation.name} if each.relation and not wanted else {}
        made["columns"] += [record | named for record in found.records]
        made["shifts"] += [[width + at, by] for at, by in shifts.items()]
        blocks.append((rows, slice(width, width := width + len(found.names or ())), found.values))
        notes += found.notes

    _check_distinct(relations, raw.origin)
    relations = [
        replace(r, columns=None) if len(r.columns or ()) == width else r for r in relations
    ]
    return replace(
        raw,
        edge_types=np.concatenate(codes).astype(np.uint16) if relations else None,
        relations=tuple(relations),
        edge_features=_joined(blocks, (raw.edges, width), raw.origin) if width else None,
        edge_feature_names=tuple(name for r in made["columns"] for name in record_names(r)),
        feature_recipe={**(raw.feature_recipe or {}), "edge_features": made},
        notes=tuple(notes),
    )


def read_pair_features(edges: EdgeCells, recipe: Recipe) -> np.ndarray:
    """The features that a model's labelled edges have, of the rows of another table."""
    wanted = recipe_part(recipe["edge_features"], link_feature_columns(recipe))
    types = TableTypes(np.zeros(edges.count, np.uint8), ("",))
    found, _ = _features(edges, types, TableOptions(), wanted, None)
    for note in found.notes[1:]:
        log.info("%s", note)
    shifts = np.zeros(wanted["width"])
    for at, by in wanted["shifts"]:
        shifts[at] = by
    values = found.values.toarray() if hasattr(found.values, "toarray") else found.values
    return (values - shifts).astype(np.float32)


def _read_relations(edges: EdgeCells, each: EdgeTable) -> tuple[np.ndarray, list[Relation]]:
    """Each edge's index among the table's relations, and those. There may be none."""
    given = each.relation
    if "edge_type_column" not in each.roles:
        return np.zeros(edges.count, np.uint16), [given] if given else []
    column = each.roles["edge_type_column"]
    origin = f"The edge type column {edges.table.names[column]!r}"
    codes, names = name_relations(*edges.distinct(column), origin, edges.place)
    if given and given.source and given.target:
        return codes, [Relation.between(given.source, name, given.target) for name in names]
    return codes, [*map(Relation, names)]


def _check_distinct(relations: Sequence[Relation], origin: str) -> None:
    check_limit("relations", len(relations), origin)
    if twice := [name for name, count in Counter(r.name for r in relations).items() if count > 1]:
        raise InputError(
            f"Several edge tables hold the relation {listed(twice)}. Give its files as one table: "
            "a folder, or a quoted glob."
        )


def _refuse_later_relations(edges: EdgeCells, types: TableTypes, seen: np.ndarray | None) -> None:
    if seen is None or (types.names == ("",) and not edges.table.carried):
        return
    if later := [types.names[code] for code in np.setdiff1d(types.codes, types.codes[seen])]:
        which = f" of the relation {listed(later)}" * any(later)
        raise InputError(
            f"{edges.table.origin} has no edge{which} before --val-from or in the split train, so "
            "nothing could be learned from such edges. Give another split, or leave them out."
        )


def _own_recipe(recipe: Recipe | None, own: Sequence[Relation], edges: EdgeCells) -> Recipe | None:
    """A model's recipe for one table's features, with the table's relations in place of types."""
    known = (recipe or {}).get("edge_features", {})
    if recipe is None or known.get("kind") != "columns" or not edges.count:
        return None
    if not (own and (theirs := given_relations(recipe))):
        return recipe_part(known, range(known["width"]))
    indices = model_relation_indices([each.name for each in own], recipe, edges.table.origin)
    owned = [theirs[index].columns_among(known["width"]) for index in indices]
    places = {column: at for at, column in enumerate(sorted(set().union(*owned)))}
    types = [{"name": "", "columns": [places[column] for column in each]} for each in owned]
    return recipe_part(known, places) | {"types": types}


def _features(
    edges: EdgeCells,
    types: TableTypes,
    options: TableOptions,
    wanted: Recipe | None,
    seen: np.ndarray | None,
) -> tuple[TableFeatures, dict[int, float]]:
    """One table's features and, in a split by time, the shifts that its `seen` edges give."""
    every = np.ones(edges.count, bool)
    if wanted is not None:
        return make_features(edges, types, recipe_features(edges, types, wanted), every), {}
    if not (edges.count and options.edge_features):
        return TableFeatures(), {}
    if seen is None:
        return _fitted(edges, types, options), {}
    with only_rows(edges, seen, f"{edges.table.origin} before --val-from") as early:
        fitted = _fitted(early, TableTypes(types.codes[seen], types.names), options)
    if fitted.values is None:
        return fitted, {}
    owners = tuple(NodeType(name, fitted.type_columns[name]) for name in types.names)
    none, codes = np.empty(0, np.int32), types.codes[seen]
    rows = RawGraph(
        "", early.count, none, none, None, fitted.values, types=codes, node_types=owners
    )
    shifts = find_feature_shifts(rows)
    wanted = {"kind": "columns", "columns": fitted.records, "width": fitted.values.shape[1]}
    wanted |= {"types": [*map(vars, owners)], "shifts": shifts.items()}
    whole = _features(edges, types, options, wanted, None)[0]
    notes = [*fitted.notes, *(note for note in whole.notes if "new to the model" in note)]
    return replace(whole, notes=notes), shifts


def _fitted(edges: NodeTable, types: TableTypes, options: TableOptions) -> TableFeatures:
    """Fit the features to all of the edges. A column of words is taken for categories."""
    names = edges.table.names
    scaled = {find_column(names, column) for column in options.quantile}
    asked = [names.index(str(name)) for name in options.edge_features]
    words = [
        names[column]
        for column, census in take_census(edges, asked).items()
        if census.filled and not (census.is_numeric or column in scaled or _has_days(edges, column))
    ]
    options = replace(
        options, features=options.edge_features, categorical=[*options.categorical, *words]
    )
    chosen = choose_features(edges, types, [], options)
    if words:
        chosen.notes.append(f"{edges.table.origin}: took {listed(words)} for categories.")
    width = sum(record_width(each.record) for each in chosen.columns)
    check_limit("edge features", width, edges.table.origin, "--max-categories gives fewer.")
    return make_features(edges, types, chosen, np.ones(edges.count, bool))


def _has_days(edges: NodeTable, column: int) -> bool:
    """Whether a column holds dates such as 01/02/2024 or 2 Jan 2024, which are to be refused."""
    text = edges.text(column)
    first = edges.database.first(f"SELECT {text} FROM nodes WHERE {text} != '' ORDER BY rowid")
    return bool(first and (re.match(cells.DAY_OR_MONTH_FIRST, first[0]) or _MONTH.search(first[0])))


def _joined(
    blocks: Sequence[tuple[slice, slice, Any]], shape: tuple[int, int], origin: str
) -> np.ndarray:
    """The tables' features side by side, with zeros for the edges of the other tables."""
    check_limit("edge features", shape[1], origin)
    filled = [block for block in blocks if block[2] is not None]
    dtype = np.result_type(*(values.dtype for *_, values in filled))
    check_multigraph_memory(0, *shape, origin)
    joined = np.zeros(shape, dtype)
    for rows, columns, values in filled:
        joined[rows, columns] = values.toarray() if hasattr(values, "toarray") else values
    return joined
