"""The record of how a graph's features were made, which a model keeps for other graphs.

A recipe is a JSON object:

    version     the lowest that describes it: 1, 2 with `shifts`, or 3 or 4 with a key so marked
    kind        "given" (an array, used as it is), "degrees" or "columns" (of a node table)
    width       the number of features
    undirected  whether the user asked for the edges to be made undirected
    undirected_weights  (3) "sum" where an edge's two directions were added up
    unlabelled  (3) the label cells that the user said mean no label
    columns     for "columns": each one's name, encoding and fitted values
    roles       for a graph from tables: which columns were the id, the label and so on.
                `edge_time` is the edge table's `time`
    time        where that graph was split by time: `--val-from` and `--test-from`, as text
    types       for typed nodes: each type's `name` and the numbers of its `columns` of features
    constant    present where the last feature is the 1 given to types that have no other
    shifts      pairs of a feature's number and what is taken off it; see shifts.py. A warm start
                adds those that centre the features as its model had them
    node_roles, edge_roles  (4) `roles` by the name of each table, where types or relations have one
    relations   (4) in the order of their numbers, the fields of each `Relation` that are not None
    reverse_relations  (4) present where the user asked for the reverse of each relation
    edge_features  (4) their `kind`, `width`, `names`, and any `columns` and `shifts`, as for nodes
    links       (4) for tables whose edges are predicted: whether they are `bipartite`, and any
                `relation`
    unasked     (4) present where those two merely came with a PyG graph or a folder of arrays
    unread      (4) present where a model then read neither, so that other graphs' may differ

A column's record has its `name`, and one of: nothing more (a number or a truth value), `length`
(a list of numbers), `cycles` (3; a date) or `categories` (one-hot). It may add:

    table      (4) the name of the type or relation whose table it is in
    others     (3) true where values that are not among the categories share a last feature
    median     for each item, what stands for an empty cell; without it, one is refused
    marked     (3) true where a last feature marks the empty cells
    quantiles  (3) evenly spaced ones, which turn a value into its rank
    mean, deviation  for each item, to standardise it
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from itertools import accumulate
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from gnndask.errors import InputError
from gnndask.graph.features import DEGREE_FEATURE_NAMES
from gnndask.graph.kinds import BothWays, NodeType, Relation
from gnndask.graph.limits import LIMITS
from gnndask.validation import Finite, are_distinct, checked, require

Recipe = dict[str, Any]
Record = dict[str, Any]
CONSTANT_NAME = "constant"
_SINCE_3 = {"others", "cycles", "marked", "quantiles"}
EDGE_KEYS = ("relations", "reverse_relations", "edge_features", "unasked")
_KINDS = {"given": "an array", "degrees": "node degrees", "columns": "a table's columns"}


class _Column(Struct):
    name: str
    table: str | None = None
    length: Annotated[int, Meta(gt=0)] = 1
    categories: tuple[str, ...] = ()
    others: bool = False
    cycles: tuple[Literal["year", "week", "day"], ...] = ()
    median: tuple[Finite, ...] = ()
    marked: bool = False
    quantiles: tuple[Finite, ...] = ()
    mean: tuple[Finite, ...] = ()
    deviation: tuple[Finite, ...] = ()


class _Recipe(Struct):
    width: int
    undirected: bool
    undirected_weights: BothWays = "max"
    unlabelled: tuple[str, ...] = ()
    time: tuple[str, str] | None = None
    constant: bool = False
    columns: tuple[_Column, ...] = ()
    roles: dict[str, str] = field(default_factory=dict)
    node_roles: dict[str, dict[str, str]] = field(default_factory=dict)
    edge_roles: dict[str, dict[str, str]] = field(default_factory=dict)
    types: tuple[_Type, ...] = ()
    shifts: tuple[tuple[int, Finite], ...] = ()
    relations: tuple[Relation, ...] = ()
    reverse_relations: bool = False
    edge_features: _EdgeFeatures | None = None
    links: _Links | None = None


class _Links(Struct):
    bipartite: bool
    relation: str | None = None


class _EdgeFeatures(Struct):
    kind: Literal["given", "columns"]
    width: Annotated[int, Meta(gt=0)]
    names: tuple[str, ...]
    columns: tuple[_Column, ...] = ()
    shifts: tuple[tuple[int, Finite], ...] = ()


class _Type(Struct):
    name: str
    columns: Annotated[list[int], Meta(min_length=1)]


def check_recipe(recipe: Recipe) -> None:
    if recipe.get("version") not in (1, 2, 3, 4) or recipe.get("kind") not in _KINDS:
        raise InputError(
            f"The model's feature recipe has version {recipe.get('version')} and kind "
            f"{recipe.get('kind')!r}, which this release of gnndask cannot read."
        )


def check_feature_recipe(recipe: Recipe) -> None:
    """Raises a ValueError unless building a graph could have given this recipe."""
    check_recipe(recipe)
    read = checked(recipe, _Recipe, "feature recipe")
    width = len(DEGREE_FEATURE_NAMES) if recipe["kind"] == "degrees" else read.width
    if recipe["kind"] == "columns":
        for record in recipe["columns"]:
            _check_record(record)
        width = sum(map(record_width, recipe["columns"])) + read.constant
    sound = (
        width == read.width
        and ("columns" in recipe) == (recipe["kind"] == "columns")
        and are_distinct([repr((column.table, column.name)) for column in read.columns])
        and all(0 <= at < width for at, _ in read.shifts)
    )
    require(sound, "its feature recipe is inconsistent")
    if "types" in recipe or read.constant:
        named = are_distinct([kind.name for kind in read.types])
        counted = 0 < len(read.types) <= LIMITS["node types"]
        require(named and counted, "its node types lack a name each")
    for kind in read.types:
        inside = sorted({column for column in kind.columns if 0 <= column < width})
        require(kind.columns == inside, "a node type's columns are not among its features")
    _check_edges(recipe, read)


def _check_edges(recipe: Recipe, read: _Recipe) -> None:
    width = 0
    if "edge_features" in recipe:
        require(read.edge_features is not None, "its edge features are not described")
        edges, width = recipe["edge_features"], recipe["edge_features"]["width"]
        for record in edges.get("columns", ()):
            _check_record(record)
        made = sum(map(record_width, edges["columns"])) if edges["kind"] == "columns" else width
        sound = made == width == len(edges["names"])
        sound = sound and all(0 <= at < width for at in recipe_shifts(edges))
        require(sound, "its recipe for edge features is inconsistent")
    names = [each.name for each in read.relations]
    require(are_distinct(names) and len(names) <= LIMITS["relations"], "a relation lacks its name")
    given = {each.name for each in read.relations if each.reverses is None}
    for index, each in enumerate(read.relations):
        in_place = each.reverses is None if index < len(given) else each.reverses in given
        inside = all(0 <= column < width for column in each.columns or ())
        require(in_place and inside, "a relation's columns or reverse are not among its own")


def recipe_version(recipe: Recipe) -> int:
    if recipe.keys() & {*EDGE_KEYS, "node_roles", "edge_roles", "links"}:
        return 4
    newer = any(record.keys() & _SINCE_3 for record in recipe.get("columns", ()))
    if newer or recipe.keys() & {"undirected_weights", "unlabelled"}:
        return 3
    return 2 if "shifts" in recipe else 1


def sums_directions(recipe: Recipe | None) -> bool:
    return recipe is not None and recipe.get("undirected_weights") == "sum"


def recipe_types(recipe: Recipe) -> tuple[NodeType, ...]:
    """The `node_types` of every graph that is made by this recipe."""
    return tuple(NodeType(kind["name"], tuple(kind["columns"])) for kind in recipe.get("types", ()))


def recipe_relations(recipe: Recipe) -> tuple[Relation, ...]:
    """The relations of every graph that is made by this recipe, in the order of their numbers."""
    return checked(recipe.get("relations", ()), tuple[Relation, ...], "list of relations")


def link_roles(recipe: Recipe) -> dict[str, str]:
    """The names that the columns of the table of links had, by their roles."""
    tables = recipe.get("edge_roles") or {"": recipe.get("roles", {})}
    relation = recipe.get("links", {}).get("relation")
    labelled = (roles for roles in tables.values() if "edge_label" in roles or len(tables) == 1)
    return tables.get(relation) or next(labelled, {})


def link_feature_columns(recipe: Recipe) -> list[int]:
    """The numbers of the edge features that the relation of the links has."""
    width, name = recipe.get("edge_features", {}).get("width", 0), recipe["links"].get("relation")
    own = (each.columns_among(width) for each in recipe_relations(recipe) if each.name == name)
    return list(next(own, range(width)))


def relation_entries(relations: Sequence[Relation]) -> list[dict[str, Any]]:
    """Relations as a recipe holds them."""
    entries = ({k: v for k, v in asdict(each).items() if v is not None} for each in relations)
    return [e | {"columns": list(e["columns"])} if "columns" in e else e for e in entries]


def recipe_part(recipe: Recipe, columns: Collection[int]) -> Recipe:
    """The recipe for some of the features alone, such as those of one node type."""
    records, start, places = [], 0, {column: at for at, column in enumerate(sorted(columns))}
    for record in recipe.get("columns", ()):
        if record_width(record) and start in places:
            records.append(record)
        start += record_width(record)
    source = "given" if recipe["kind"] == "degrees" else recipe["kind"]
    shifts = [[places[at], by] for at, by in recipe_shifts(recipe).items() if at in places]
    return {"kind": source, "width": len(places), "columns": records, "shifts": shifts}


def recipe_shifts(recipe: Recipe) -> dict[int, float]:
    return dict(recipe.get("shifts", ()))


def record_width(record: Record) -> int:
    if "categories" in record:
        return len(record["categories"]) + record.get("others", False)
    return record.get("length", 1) + 2 * len(record.get("cycles", ())) + record.get("marked", False)


def record_names(record: Record) -> list[str]:
    """The names of a column's features."""
    name = f"{record['table']}.{record['name']}" if "table" in record else record["name"]
    if "categories" in record:
        others = [f"{name} is another"] * record.get("others", False)
        return [f"{name}={category}" for category in record["categories"]] + others
    names = [f"{name}[{item}]" for item in range(record.get("length", 0))] or [name]
    names += [f"{name}: {f}({cycle})" for cycle in record.get("cycles", ()) for f in ("sin", "cos")]
    return names + [f"{name} is missing"] * record.get("marked", False)


def placed_records(recipe: Recipe) -> Iterator[tuple[int, Record]]:
    """Each column's record, with the number of its first feature."""
    records = recipe.get("columns", ())
    return zip(accumulate(map(record_width, records), initial=0), records, strict=False)


def numbers_of(recipe: Recipe) -> Iterator[tuple[int, tuple[Record, int]]]:
    """Each feature that holds a number or a date, with its record and item. Lists come last."""
    if recipe["kind"] != "columns":
        yield from ((at, ({}, 0)) for at in range(recipe["width"]))
    for start, record in sorted(placed_records(recipe), key=lambda each: "length" in each[1]):
        if "categories" not in record:
            yield from ((start + item, (record, item)) for item in range(record.get("length", 1)))


def feature_names(recipe: Recipe) -> list[str] | None:
    """The names of the features, unless they were given as an array."""
    if recipe["kind"] != "columns":
        return list(DEGREE_FEATURE_NAMES) if recipe["kind"] == "degrees" else None
    names = [name for record in recipe["columns"] for name in record_names(record)]
    return names + [CONSTANT_NAME] * recipe.get("constant", False)


def check_same_features(found: Recipe, wanted: Recipe, origin: str) -> None:
    """Refuse features that would mean something else to the model than those it learned from."""
    if found["width"] != wanted["width"]:
        source = " made from node degrees, as it has none" if found["kind"] == "degrees" else ""
        raise InputError(
            f"{origin} has {found['width']:,} features{source}, but the model was trained on "
            f"{wanted['width']:,}."
        )
    if found["kind"] != wanted["kind"] and not (_is_untouched(found) and _is_untouched(wanted)):
        raise InputError(
            f"The features of {origin} come from {_KINDS[found['kind']]}, but the model's were "
            f"computed from {_KINDS[wanted['kind']]}. Give the graph in the form it was trained on."
        )
    for ours, theirs in zip(found.get("columns", ()), wanted.get("columns", ()), strict=False):
        if _effect(ours) != _effect(theirs):
            raise InputError(
                f"{origin} was prepared with other features than the model's, starting at column "
                f"{theirs['name']!r}. Predict from the tables themselves, so that the model's own "
                "columns, categories and scaling are applied."
            )


def have_same_columns(first: Recipe, second: Recipe) -> bool:
    """Whether two recipes make the same features of a table, but for their shifts."""
    ours, theirs = ([*map(_effect, each.get("columns", ()))] for each in (first, second))
    return ours == theirs


def _effect(record: Record) -> Record:
    """What of a record shows in the features that it was fitted to."""
    unused = {} if record.get("marked") else {"median": None}
    return record | unused | {"name": record["name"].lower(), "table": None}


def _check_record(record: Record) -> None:
    items = record.get("length", 1)
    if "categories" in record:
        sound = record.keys() <= {"name", "table", "categories", "others"}
        sound = sound and are_distinct(record["categories"])
        require(sound, "a feature column's categories are not distinct texts")
    elif "mean" in record or "deviation" in record:
        sound = len(record["mean"]) == len(record["deviation"]) == items
        require(sound and min(record["deviation"]) > 0, "a feature column's scaling is unusable")
    if "median" in record or record.get("marked"):
        require(len(record["median"]) == items, "a feature column lacks a median")
    if "quantiles" in record or "cycles" in record:
        knots = record.get("quantiles", [0])
        sound = "length" not in record and len(knots) > 0 and knots == sorted(knots)
        require(sound, "a feature column's quantiles or cycles are unusable")


def _is_untouched(recipe: Recipe) -> bool:
    columns = recipe.get("columns", ())
    plain = not any(column.keys() & {"categories", "mean", *_SINCE_3} for column in columns)
    return recipe["kind"] != "degrees" and plain
