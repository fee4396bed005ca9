"""Opens whatever `DATA` names: the demo, a public data set, a store, or files in any format."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

from gnndask.errors import InputError
from gnndask.graph.build import build_graph, unbuild_graph
from gnndask.graph.graph import Graph
from gnndask.graph.raw import RawGraph
from gnndask.graph.recipe import Recipe, check_recipe, check_same_features, recipe_types
from gnndask.graph.store import is_store, open_store
from gnndask.readers.demo import read_demo
from gnndask.readers.formats import is_input, read_path
from gnndask.readers.public import PUBLIC, fetch
from gnndask.readers.tables.roles import TableOptions

log = logging.getLogger(__name__)


def load(data: str | Path, *, undirected: bool = False, recipe: Recipe | None = None) -> Graph:
    """A graph from `demo`, a public data set's name, a store's path or URL, or a file or folder.

    Args:
        undirected: add the reverse of every edge. A directed store is then rebuilt in memory.
        recipe: a trained model's `feature_recipe`, to make the features as they were for it.
            A store is used as it is, and refused if its features were made in another way.
    """
    if not is_store(data):
        return build_graph(read_raw(data, recipe=recipe), undirected=undirected, recipe=recipe)
    return fit_to_recipe(open_store(data), recipe, str(data), undirected)


def fit_to_recipe(
    graph: Graph, recipe: Recipe | None, origin: str, undirected: bool = False
) -> Graph:
    """A prepared graph with the recipe's edges and features, rebuilt where that can give them."""
    rebuild = False
    if recipe is not None:
        check_recipe(recipe)
        undirected = undirected or recipe["undirected"]
        rebuild = recipe["kind"] == "degrees" != graph.feature_recipe["kind"]
        rebuild = rebuild or recipe_types(recipe) != graph.node_types
        if not rebuild:
            check_same_features(graph.feature_recipe, recipe, origin)
    if rebuild or (undirected and not graph.symmetric):
        return build_graph(unbuild_graph(graph, origin), undirected=undirected, recipe=recipe)
    if undirected:
        return replace(graph, feature_recipe=graph.feature_recipe | {"undirected": True})
    return graph


def read_raw(
    data: str | Path, options: TableOptions | None = None, recipe: Recipe | None = None
) -> RawGraph:
    """A file or folder of that name comes before `demo` and the public data sets."""
    options, path, name = options or TableOptions(), Path(data).expanduser(), str(data).lower()
    try:
        if is_store(data) or not (data and is_input(path)):
            if options != TableOptions():
                raise InputError(
                    f"{data} is not a folder of tables, so it has no columns to choose."
                )
            if is_store(data):
                return unbuild_graph(open_store(data), str(data))
            if name == "demo":
                return read_demo()
            if name.replace("_", "-") not in PUBLIC:
                raise InputError(
                    f"{str(data)!r} is not a file or folder, nor one of the names demo, "
                    f"{', '.join(PUBLIC)}."
                )
            path = fetch(name.replace("_", "-"))
        log.info("Reading %s", path)
        return read_path(path, options, recipe)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or data}: {error.strerror or error}."
        ) from None
