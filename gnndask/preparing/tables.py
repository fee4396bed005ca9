"""`gd.from_tables`, and `gd.from_networkx`, which goes through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.graph.graph import Graph
from gnndask.graph.kinds import MAX_CATEGORIES, BothWays, Missing, TaskName
from gnndask.graph.recipe import Recipe
from gnndask.link_options import LinkSplit
from gnndask.options import pick, refuse_unknown
from gnndask.preparing.prepare import prepare_graph
from gnndask.preparing.resources import Resources
from gnndask.readers.networkx_graph import network_tables
from gnndask.readers.tables.opening import is_dask_frame
from gnndask.readers.tables.read import read_tables
from gnndask.readers.tables.roles import Column, TableOptions, split_listing


def from_tables(
    edges: Any,
    nodes: Any = None,
    *,
    id: Column | None = None,
    label: Column | Sequence[Column] | None = None,
    task: TaskName | None = None,
    unlabelled: Sequence[Any] | None = None,
    type_column: Column | None = None,
    split_column: Column | None = None,
    time: Column | Sequence[Column] | None = None,
    val_from: float | str | date | np.datetime64 | None = None,
    test_from: float | str | date | np.datetime64 | None = None,
    features: Sequence[Column] | None = None,
    categorical: Sequence[Column] = (),
    max_categories: int = MAX_CATEGORIES,
    quantile: Sequence[Column] = (),
    missing: Missing = "median",
    standardize: bool = False,
    source: Column | None = None,
    target: Column | None = None,
    weight: Column | None = None,
    edge_type_column: Column | None = None,
    edge_features: Sequence[Column] = (),
    edge_label: Column | None = None,
    reverse_relations: bool = False,
    bipartite: bool = False,
    drop_unknown_edges: bool = False,
    undirected: bool = False,
    undirected_weights: BothWays = "max",
    recipe: Recipe | None = None,
    out: str | Path | None = None,
    client: object | None = None,
    **resources: Any,
) -> Graph:
    """A graph from two tables, each a path, a glob, or a pandas, Arrow, Polars or Dask frame.

    Columns are named, or counted from 0 with -1 the last. Those not given are found by their
    usual names, and `graph.notes` says which were chosen.

    For a table per node type and per relation, give dicts: `nodes={"user": users, "item": items}`
    and `edges={("user", "buys", "item"): orders}`. Then `label="user.fraud"` names one's column.

    Args:
        id, split_column: columns of the node table.
        time: the column of times to split by, in either table or both; or a name for each.
        val_from, test_from: the dates or numbers from which on training, and validation, see
            nothing.
        label: the column to predict, or several.
        task: "classes", "multi-label" or "regression". By default the labels show it.
            With "links", the edges are what is predicted, and some are held out. `nodes` is
            then optional, and `split_column` and `time` are of the edges.
        unlabelled: label cells that mean no label, such as ["unknown", -999].
        type_column: each node's type. A type's features are the columns that its nodes fill.
        features: by default, every other column of numbers, truth values, dates or lists.
        categorical: columns that become one feature for each distinct value.
        max_categories: how many of a column's values get a feature. The rarer ones share one.
        quantile: skewed columns, which become their rank among the training rows, from 0 to 1.
        missing: "median" fills an empty number from the training rows, and marks it; or "refuse".
        standardize: scale each numeric feature to mean 0 and deviation 1.
        source, target, weight: columns of the edge table.
        edge_type_column: each edge's relation.
        edge_features: columns of the edge tables: numbers, dates, lists or categories.
        edge_label: a column of the edges to predict, in place of `label`. As for links, `nodes`
            is then optional, and the split is of the edges.
        reverse_relations: give each relation a second one, of its edges reversed.
        bipartite: for links, sources and targets are two node types with their own ids.
        drop_unknown_edges: drop, and do not refuse, edges to ids that the node table lacks.
        undirected: add the reverse of every edge.
        undirected_weights: whether an edge then weighs the "max" or "sum" of its directions.
        recipe: a trained model's `feature_recipe`; it replaces the options on features.
        out: a store to write. The graph is then the one opened from it.
        client: a `distributed.Client` whose workers share the work. For Dask's frames, by
            default the one that they would compute on.
        resources: `memory_budget`, `scratch`, `workers`, `scheduler` and `scheduler_file`, as in
            `gnndask prepare`; and for links `relation`, `val_share`, `test_share`, `split_seed`.
    """
    options = TableOptions(
        id=id,
        label=label,
        unlabelled=None if unlabelled is None else _as_texts(unlabelled),
        type_column=type_column,
        split_column=split_column,
        time=time,
        val_from=val_from,
        test_from=test_from,
        features=None if features is None else _as_list(features),
        categorical=_as_list(categorical),
        max_categories=max_categories,
        quantile=_as_list(quantile),
        missing=missing,
        standardize=standardize,
        source=source,
        target=target,
        weight=weight,
        edge_type_column=edge_type_column,
        edge_features=_as_list(edge_features),
        edge_label=edge_label,
        reverse_relations=reverse_relations,
        bipartite=bipartite,
        drop_unknown_edges=drop_unknown_edges,
    )
    refuse_unknown(resources, Resources, LinkSplit)
    given = (each.values() if isinstance(each, Mapping) else [each] for each in (edges, nodes))
    place, lazy = Resources.among(resources), any(map(is_dask_frame, chain(*given)))
    if lazy and client is None and not place.cluster_flags:
        from gnndask.cluster.task_pool import implicit_client

        client = implicit_client()
    return prepare_graph(
        partial(read_tables, edges, nodes, options, recipe, task, pick(resources, LinkSplit)),
        place,
        out=out,
        client=client,
        on_disk=lazy,
        undirected=undirected,
        undirected_weights=undirected_weights,
        recipe=recipe,
    )


def from_networkx(graph: Any, **options: Any) -> Graph:
    """A graph from a NetworkX graph of any class. An undirected one's edges go both ways.

    The attributes of nodes and edges are taken as the columns of two tables, and `options` are
    the keywords of `from_tables`, such as `label="club"`.
    """
    return from_tables(*network_tables(graph, "The graph"), **options)


def _as_list(columns: Sequence[Column]) -> list[Column]:
    return [columns] if isinstance(columns, str | int) else list(columns)


def _as_texts(values: Any) -> tuple[str, ...]:
    if isinstance(values, str):
        return split_listing(values)
    return tuple(map(str, values)) if np.iterable(values) else (str(values),)
