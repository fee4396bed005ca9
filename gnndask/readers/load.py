"""Opens whatever `DATA` names: the demo, a public data set, a store, or files in any format."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.build import build_graph, check_both_ways, unbuild_graph, without_multigraph
from gnndask.graph.graph import Graph
from gnndask.graph.kinds import BothWays, TaskName
from gnndask.graph.link_splits import for_task
from gnndask.graph.node_types import given_types
from gnndask.graph.raw import Labels, RawGraph
from gnndask.graph.recipe import (
    EDGE_KEYS,
    Recipe,
    check_recipe,
    check_same_features,
    recipe_shifts,
    sums_directions,
)
from gnndask.graph.store import is_store, open_store
from gnndask.readers.demo import read_demo
from gnndask.readers.formats import is_input, read_path
from gnndask.readers.public import PUBLIC, fetch
from gnndask.readers.tables.roles import TableOptions
from gnndask.readers.targets import check_task

log = logging.getLogger(__name__)


def load(
    data: str | Path,
    *,
    task: TaskName | None = None,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
    reverse_relations: bool = False,
    **links: Any,
) -> Graph:
    """A graph from `demo`, a public data set's name, a store's path or URL, or a file or folder.

    Args:
        task: "classes", "multi-label" or "regression". By default the labels show it.
            With "links", the edges are what is predicted, and some are held out.
        undirected: add the reverse of every edge. A directed store is then rebuilt in memory.
        undirected_weights: whether an edge then weighs the "max" or "sum" of its directions.
        recipe: a trained model's `feature_recipe`, to make the features as they were for it.
            A store is used as it is, and refused if its features were made in another way.
        reverse_relations: give each relation a second one, of its edges reversed.
        links: `relation`, `val_share`, `test_share` and `split_seed`, as in `gnndask prepare`.
    """
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"gd.load takes a name, a path or a URL, not {type(data).__name__}. For what is in "
            "memory, use gd.from_arrays, gd.from_networkx, gd.from_pyg, gd.from_scipy or "
            "gd.from_tables."
        )
    changed = links or reverse_relations
    if not is_store(data) or changed or (task == "links" and not open_store(data).links):
        raw = read_raw(data, TableOptions(reverse_relations=reverse_relations), recipe, task, links)
        return build_graph(
            raw, undirected=undirected, undirected_weights=undirected_weights, recipe=recipe
        )
    graph = open_store(data, "if in doubt")
    _check_same_task("links" if graph.links and task == "links" else graph.task, task, data)
    return fit_to_recipe(graph, recipe, str(data), undirected, undirected_weights)


def fit_to_recipe(
    graph: Graph,
    recipe: Recipe | None,
    origin: str,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
) -> Graph:
    """A prepared graph with the recipe's edges and features, rebuilt where that can give them."""
    check_both_ways(undirected, undirected_weights)
    to_sum = undirected_weights == "sum" or sums_directions(recipe)
    to_sum, rebuild = to_sum and not sums_directions(graph.feature_recipe), False
    if recipe is not None:
        check_recipe(recipe)
        undirected = undirected or recipe["undirected"]
        if graph.multigraph and not recipe.keys() & {*EDGE_KEYS}:
            graph = without_multigraph(graph)
        rebuild = recipe["kind"] == "degrees" != graph.feature_recipe["kind"]
        rebuild = rebuild or given_types(recipe) != given_types(graph.feature_recipe)
        rebuild = rebuild or recipe_shifts(recipe) != recipe_shifts(graph.feature_recipe)
        keys = ["reverse_relations"] if "unread" in recipe else EDGE_KEYS
        rebuild = rebuild or any(recipe.get(key) != graph.feature_recipe.get(key) for key in keys)
        if not rebuild:
            check_same_features(graph.feature_recipe, recipe, origin)
    symmetric = all(each.symmetric for each in (graph, *graph.earlier))
    if graph.multigraph:  # merged edges may be symmetric where a relation's are not
        symmetric = graph.feature_recipe["undirected"]
    if rebuild or to_sum or (undirected and not symmetric):
        raw = unbuild_graph(graph, origin)
        return build_graph(
            raw, undirected=undirected, undirected_weights=undirected_weights, recipe=recipe
        )
    if undirected:
        return replace(graph, feature_recipe=graph.feature_recipe | {"undirected": True})
    return graph


def by_recipe(data: Graph | str | Path, recipe: Recipe) -> Graph:
    """A graph, or whatever `load` takes, with its edges and features as a recipe has them."""
    if isinstance(data, Graph):
        return fit_to_recipe(data, recipe, "The graph")
    return load(data, recipe=recipe)


def read_raw(
    data: str | Path,
    options: TableOptions | None = None,
    recipe: Recipe | None = None,
    task: TaskName | None = None,
    links: Mapping[str, Any] | None = None,
) -> RawGraph:
    check_task(task)
    raw = _read_named(data, options or TableOptions(), recipe, task, links)
    if isinstance(raw.labels, Labels) and task != "links":
        _check_same_task(raw.labels.task, task, data)
    if not (raw.link_split and "links" in (raw.feature_recipe or {})):  # tables have seen to it
        raw = for_task(raw, task, links or {})
    return _to_reverse(raw) if options and options.reverse_relations else raw


def _to_reverse(raw: RawGraph) -> RawGraph:
    """The graph and its earlier forms, marked to be given reverse relations."""
    earlier = (partial(lambda make: _to_reverse(make()), make) for make in raw.earlier)
    return replace(raw, reverse_relations=True, earlier=tuple(earlier))


def _check_same_task(found: TaskName, asked: TaskName | None, data: str | Path) -> None:
    """Refuse a `--task` other than the one that a store or a format fixes."""
    if asked not in (None, found):
        raise InputError(f"The task of {data} is {found}, and --task {asked} cannot change that.")


def _read_named(
    data: str | Path,
    options: TableOptions,
    recipe: Recipe | None,
    task: TaskName | None,
    links: Mapping[str, Any] | None,
) -> RawGraph:
    """Read a path or, if there is no such path, the demo or the public data set of that name."""
    path, name = Path(data).expanduser(), str(data).lower()
    try:
        if is_store(data) or not (data and is_input(path)):
            if options != TableOptions():
                raise InputError(
                    f"{data} is not a folder of tables, so it has no columns to choose."
                )
            if is_store(data):
                return unbuild_graph(open_store(data, "if in doubt"), str(data))
            if name == "demo":
                return read_demo()
            if name.replace("_", "-") not in PUBLIC:
                raise InputError(
                    f"{str(data)!r} is not a file or folder, nor one of the names demo, "
                    f"{', '.join(PUBLIC)}."
                )
            path = fetch(name.replace("_", "-"))
        log.info("Reading %s", path)
        return read_path(path, options, recipe, task, links)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or data}: {error.strerror or error}."
        ) from None
