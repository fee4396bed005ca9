"""The record of how a graph's features were made, which a model keeps for other graphs.

A recipe is a JSON object:

    version     1
    kind        "given" (an array, used as it is), "degrees" or "columns" (of a node table)
    width       the number of features
    undirected  whether the user asked for the edges to be made undirected
    columns     for "columns": each one's name, encoding and fitted values
    roles       for a graph from tables: which columns were the id, the label and so on
"""

from __future__ import annotations

from typing import Any

from gnndask.errors import InputError

Recipe = dict[str, Any]
RECIPE_VERSION = 1
_KINDS = {"given": "an array", "degrees": "node degrees", "columns": "a table's columns"}


def check_recipe(recipe: Recipe) -> None:
    if recipe.get("version") != RECIPE_VERSION or recipe.get("kind") not in _KINDS:
        raise InputError(
            f"The model's feature recipe has version {recipe.get('version')} and kind "
            f"{recipe.get('kind')!r}, which this release of gnndask cannot read."
        )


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


def _is_untouched(recipe: Recipe) -> bool:
    columns = recipe.get("columns", ())
    plain = all("categories" not in column and "mean" not in column for column in columns)
    return recipe["kind"] != "degrees" and plain
