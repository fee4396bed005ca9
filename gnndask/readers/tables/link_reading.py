"""How tables are read where their edges are what is predicted: links, or labels on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.link_splits import for_task, node_task, refuse_spilling
from gnndask.graph.raw import RawGraph, listed
from gnndask.graph.recipe import Recipe, link_roles
from gnndask.readers.tables.edge_columns import ENDS
from gnndask.readers.tables.edge_tables import EdgeTable
from gnndask.readers.tables.implied_nodes import with_implied_nodes
from gnndask.readers.tables.roles import TableOptions


@dataclass(frozen=True)
class LinkReading:
    """The tables and options to read, with what a model's recipe adds to those that were given."""

    edges: Any
    nodes: Any
    options: TableOptions
    split: Mapping[str, Any]  # options of `LinkSplit`
    label_task: TaskName | None  # of any labels on the edges
    whole: bool  # for a trained model to answer on, so that no edge is held out

    @classmethod
    def of(
        cls,
        edges: Any,
        nodes: Any,
        options: TableOptions,
        recipe: Recipe,
        task: TaskName | None,
        split: Mapping[str, Any],
    ) -> LinkReading | None:
        """None where nodes are what is predicted. `recipe` is a model's, or empty."""
        asked = task == "links" or options.edge_label is not None
        if not (asked or "links" in recipe):
            if options.bipartite:
                raise InputError("--bipartite is for --task links.")
            if nodes is None:
                raise InputError("A graph needs a node table too, unless its task is links.")
            return None
        refuse_spilling()
        if "links" in recipe:
            options = _as_trained(options, recipe, edges, labelled=not asked and task is not None)
            shares = dict.fromkeys(() if asked else ("val_share", "test_share"), 0)
            split = {"relation": recipe["links"].get("relation"), **split, **shares}
        if options.edge_label is not None and options.label is not None:
            raise InputError("Give --label or --edge-label: a model predicts for nodes or edges.")
        named = isinstance(edges, Mapping) and "links" in recipe
        if nodes is None or (options.bipartite and not named):
            types = next(iter(recipe.get("edge_roles", ())), "").split(":")[::2]
            edges, nodes, options = with_implied_nodes(edges, nodes, options, types)
        return cls(edges, nodes, replace(options, links=True), split, node_task(task), not asked)

    def finished(self, raw: RawGraph, tables: Sequence[EdgeTable]) -> RawGraph:
        """The graph with its edges' periods as their splits, if any table has a column for them."""
        options, raw = self.options, for_task(raw, "links", self.split)
        roles = {role for each in tables for role in each.roles} & {"time", "split_column"}
        for option, column in (("--time", options.time), ("--split-column", options.split_column)):
            if column is not None and not roles:
                have = "; ".join(f"{t.table.origin} has {listed(t.table.names)}" for t in tables)
                raise InputError(
                    f"With --task links, {option} names a column of the edges: {have}."
                )
        if roles and not self.whole:
            raw = replace(raw, edge_splits=raw.edge_periods, edges_split_by_time="time" in roles)
        recipe = {**(raw.feature_recipe or {}), "links": {"bipartite": options.bipartite}}
        raw = replace(raw, edge_periods=None, feature_recipe=recipe)
        if not options.bipartite:
            return raw
        if len(raw.relations) == 1 and raw.edge_features is None:  # the types say all that it would
            raw = replace(raw, relations=(), edge_types=None)
        return replace(raw, undirected=True)  # or no message would reach a source


def _as_trained(options: TableOptions, recipe: Recipe, edges: Any, labelled: bool) -> TableOptions:
    """The options with the columns that a model's table of links had, unless others are given."""
    roles, relation = link_roles(recipe), recipe["links"].get("relation")
    known: dict[str, Any] = {"unlabelled": recipe.get("unlabelled")}
    if not isinstance(edges, Mapping):
        known |= {end: roles.get(end) for end in ENDS}
    if labelled and (column := options.label or roles.get("edge_label")):
        tables = recipe.get("edge_roles", ())
        known["edge_label"] = (
            f"{relation}.{column}" if len(tables) > 1 and relation in tables else column
        )
        options = replace(options, label=None)
    missing = {name: value for name, value in known.items() if getattr(options, name) is None}
    return replace(options, bipartite=recipe["links"]["bipartite"], **missing)
