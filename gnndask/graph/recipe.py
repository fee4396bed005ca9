"""The record of how a graph's features were made, which a model keeps for other graphs.

A recipe is a JSON object:

    version     the lowest that describes it: 1, 2 with `shifts`, or 3 with any key marked (3)
    kind        "given" (an array, used as it is), "degrees" or "columns" (of a node table)
    width       the number of features
    undirected  whether the user asked for the edges to be made undirected
    undirected_weights  (3) "sum" where an edge's two directions were added up
    unlabelled  (3) the label cells that the user said mean no label
    columns     for "columns": each one's name, encoding and fitted values
    roles       for a graph from tables: which columns were the id, the label and so on
    types       for typed nodes: each type's `name` and the numbers of its `columns` of features
    constant    present where the last feature is the 1 given to types that have no other
    shifts      pairs of a feature's number and what is taken off it; see shifts.py

A column's record has its `name`, and one of: nothing more (a number or a truth value), `length`
(a list of numbers), or `categories` (one-hot). Standardising adds `mean` and `deviation`.
"""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from gnndask.errors import InputError
from gnndask.graph.features import DEGREE_FEATURE_NAMES
from gnndask.graph.kinds import BothWays, NodeType
from gnndask.graph.limits import LIMITS
from gnndask.validation import Finite, are_distinct, checked, require

Recipe = dict[str, Any]
Record = dict[str, Any]
_KINDS = {"given": "an array", "degrees": "node degrees", "columns": "a table's columns"}


class _Column(Struct):
    name: str
    length: Annotated[int, Meta(gt=0)] = 1
    categories: tuple[str, ...] = ()
    mean: tuple[Finite, ...] = ()
    deviation: tuple[Finite, ...] = ()


class _Recipe(Struct):
    width: int
    undirected: bool
    undirected_weights: BothWays = "max"
    unlabelled: tuple[str, ...] = ()
    constant: bool = False
    columns: tuple[_Column, ...] = ()
    roles: dict[str, str] = field(default_factory=dict)
    types: tuple[_Type, ...] = ()
    shifts: tuple[tuple[int, Finite], ...] = ()


class _Type(Struct):
    name: str
    columns: Annotated[list[int], Meta(min_length=1)]


def check_recipe(recipe: Recipe) -> None:
    if recipe.get("version") not in (1, 2, 3) or recipe.get("kind") not in _KINDS:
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
        and are_distinct([column.name for column in read.columns])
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


def recipe_version(recipe: Recipe) -> int:
    if recipe.keys() & {"undirected_weights", "unlabelled"}:
        return 3
    return 2 if "shifts" in recipe else 1


def sums_directions(recipe: Recipe | None) -> bool:
    return recipe is not None and recipe.get("undirected_weights") == "sum"


def recipe_types(recipe: Recipe) -> tuple[NodeType, ...]:
    """The `node_types` of every graph that is made by this recipe."""
    return tuple(NodeType(kind["name"], tuple(kind["columns"])) for kind in recipe.get("types", ()))


def recipe_shifts(recipe: Recipe) -> dict[int, float]:
    return dict(recipe.get("shifts", ()))


def record_width(record: Record) -> int:
    return len(record["categories"]) if "categories" in record else record.get("length", 1)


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
        if ours | {"name": ours["name"].lower()} != theirs | {"name": theirs["name"].lower()}:
            raise InputError(
                f"{origin} was prepared with other features than the model's, starting at column "
                f"{theirs['name']!r}. Predict from the tables themselves, so that the model's own "
                "columns, categories and scaling are applied."
            )


def _check_record(record: Record) -> None:
    if "categories" in record:
        sound = record.keys() == {"name", "categories"} and are_distinct(record["categories"])
        require(sound, "a feature column's categories are not distinct texts")
    elif "mean" in record or "deviation" in record:
        sound = len(record["mean"]) == len(record["deviation"]) == record_width(record)
        require(sound and min(record["deviation"]) > 0, "a feature column's scaling is unusable")


def _is_untouched(recipe: Recipe) -> bool:
    columns = recipe.get("columns", ())
    plain = all("categories" not in column and "mean" not in column for column in columns)
    return recipe["kind"] != "degrees" and plain
