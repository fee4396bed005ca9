"""All that a node table holds, as a graph with no edges yet."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from string import ascii_lowercase

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TEST, TRAIN, VAL
from gnndask.graph.kinds import NodeType, TaskName
from gnndask.graph.node_types import given_types, model_type_indices
from gnndask.graph.raw import Labels, RawGraph, listed
from gnndask.graph.recipe import Recipe
from gnndask.graph.splits import resolve_labels
from gnndask.readers.tables.database import Database
from gnndask.readers.tables.feature_columns import (
    FeatureColumns,
    TableTypes,
    choose_features,
    recipe_features,
)
from gnndask.readers.tables.features import make_features
from gnndask.readers.tables.nodes import (
    SPLIT_WORDS,
    NodeTable,
    index_ids,
    load_rows,
    read_ids,
    read_masks,
    read_split,
    read_types,
    split_by_values,
)
from gnndask.readers.tables.numbers import take_census
from gnndask.readers.tables.roles import (
    NODE_ROLES,
    TableOptions,
    asked_features,
    assign_roles,
    describe_roles,
    label_columns,
    mask_columns,
    reserved_columns,
)
from gnndask.readers.tables.row_numbers import choose_id, counting_columns, may_name_row_numbers
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.targets import holds_display_names, read_labels
from gnndask.readers.tables.times import TimeSplit


@dataclass(frozen=True)
class OpenNodes:
    """A loaded node table with its ids indexed, and which of its columns have a role."""

    nodes: NodeTable
    options: TableOptions
    roles: dict[str, int]
    label: list[int]
    masks: dict[int, int]
    taken: set[int]  # the columns that are no features unless asked for
    notes: tuple[str, ...]

    def bare(self) -> RawGraph:
        """The nodes with their ids alone."""
        nodes, none = self.nodes, np.empty(0, np.int32)
        recipe = {"roles": {"id": nodes.table.names[nodes.id_column]}}
        origin, ids = nodes.table.origin, read_ids(nodes)
        return RawGraph(origin, nodes.count, none, none, ids=ids, feature_recipe=recipe)


def open_nodes(
    database: Database,
    table: Table,
    options: TableOptions,
    recipe: Recipe | None,
    time: TimeSplit | None,
) -> OpenNodes:
    if recipe is not None and recipe["kind"] == "columns":
        # A feature of the model is not taken for the label, whatever its name.
        features = [record["name"] for record in recipe["columns"]]
        options = replace(options, features=features, categorical=(), quantile=())
    if recipe is not None and options.unlabelled is None:
        options = replace(options, unlabelled=recipe.get("unlabelled"))
    roles, label = _choose_columns(table, options, recipe)
    roles |= time.role(table) if time else {}
    count = load_rows(database, table)
    if "id" not in roles:
        free = [c for c in range(len(table.names)) if c not in (*roles.values(), *label)]
        table, roles["id"] = choose_id(database, table, free)
    nodes, names = index_ids(database, table, roles["id"], count), table.names
    masks = (
        {} if "split_column" in roles else mask_columns(names, [*roles.values(), *label], options)
    )
    taken = {*roles.values(), *label, *masks.values()}
    if recipe is None and not masks and "split_column" not in roles:
        used = taken | asked_features(names, options)
        split = split_by_values(nodes, [c for c in range(len(names)) if c not in used])
        if split is not None:
            roles["split_column"] = split
            taken.add(split)
    notes = table.notes
    if time and (masks or "split_column" in roles):
        given = masks.values() or [roles.pop("split_column")]
        ignored = listed([names[column] for column in given])
        masks, notes = {}, (*notes, f"{table.origin}: the split is by time, and not by {ignored}.")
    return OpenNodes(nodes, options, roles, label, masks, taken, notes)


def node_arrays(opened: OpenNodes, recipe: Recipe | None, task: TaskName | None) -> RawGraph:
    """The nodes' features, labels and split. In a split by time, it fits to all of the rows."""
    nodes, options, label, masks = opened.nodes, opened.options, opened.label, opened.masks
    table, roles, taken, notes = nodes.table, dict(opened.roles), opened.taken, list(opened.notes)
    origin, names, timed = table.origin, table.names, options.time is not None
    if label and options.label is None and task is None and holds_display_names(nodes, label[0]):
        notes.append(
            f"{origin}: column {names[roles.pop('label')]!r} gives nearly each node a name of its "
            "own, so it was taken for a display name and left out."
        )
        label = []
    notes.append(f"{origin}: {describe_roles(names, roles, table.has_header)}.")
    if not label and recipe is None and options.labelled:
        notes.append(f"{origin}: no column was taken for the label; name one with --label.")
    if label and recipe is None and not (masks or timed or "split_column" in roles):
        notes += _note_on_file_names(table)
    if masks:
        notes.append(f"{origin}: split from {listed([names[c] for c in masks.values()])}.")
    types = _read_types(nodes, roles.get("type_column"), recipe)
    chosen = _choose_features(nodes, types, taken, options, recipe)

    labels: Labels | InputError | None
    try:
        labels = None
        if label:
            labels = read_labels(nodes, label, task, chosen.decimal_comma, options.unlabelled)
        splits = _read_splits(nodes, roles.get("split_column"), masks)
    except InputError as error:
        if recipe is None:  # now, and not after all the edges
            raise
        labels, splits = error, None
    if isinstance(labels, Labels) and len(label) > 1:
        notes.append(f"{origin}: labels from {listed([names[c] for c in label])}.")

    if timed:  # whose caller has the ids
        none, train = np.empty(0, np.int32), np.ones(nodes.count, bool)
        raw = RawGraph(origin, nodes.count, none, none, labels=labels)
    else:
        raw = replace(opened.bare(), labels=labels, splits=splits)
        # A split that has to be drawn comes out the same when the graph is built.
        train = resolve_labels(raw, optional=recipe is not None)[1][:, 0] == TRAIN
    found = make_features(nodes, _feature_types(nodes, types, recipe), chosen, train)
    node_types = () if types is None else types.names
    return replace(
        raw,
        features=found.values,
        types=None if types is None else types.codes,
        node_types=tuple(NodeType(name, found.type_columns.get(name, ())) for name in node_types),
        feature_names=found.names,
        feature_recipe={
            "kind": "columns",
            "columns": found.records,
            "roles": {role: names[column] for role, column in roles.items()},
        }
        | ({} if options.unlabelled is None else {"unlabelled": list(options.unlabelled)}),
        notes=(*notes, *found.notes),
    )


def has_decimal_commas(opened: OpenNodes, recipe: Recipe) -> bool:
    """Whether the labels, or the columns of the recipe's features, show a decimal comma."""
    nodes = opened.nodes
    types = _read_types(nodes, opened.roles.get("type_column"), recipe)
    chosen = _choose_features(nodes, types, opened.taken, opened.options, recipe)
    labels = take_census(nodes, opened.label).values()
    return chosen.decimal_comma or any(each.decimal_commas for each in labels)


def _choose_columns(
    table: Table, options: TableOptions, recipe: Recipe | None
) -> tuple[dict[str, int], list[int]]:
    """The column of each role, and those of the labels. Several labels are not among the roles."""
    earlier = {} if recipe is None else recipe.get("roles", {})
    optional = () if recipe is None else ("label", "split_column")
    wanted = NODE_ROLES if options.labelled else ("id",)
    roles = assign_roles(table.names, wanted, options, earlier, table.origin, optional)
    label = label_columns(table.names, options, table.origin)
    if len(label) > 1:
        del roles["label"]
    elif "label" in roles:
        label = [roles["label"]]
    return roles, label


def _note_on_file_names(table: Table) -> list[str]:
    """Warn of files such as nodes_train.csv and nodes_test.csv, whose split is not read."""
    paths = [part.origin.lower() for part in table.parts]
    start = len(os.path.commonprefix(paths).rstrip(ascii_lowercase))  # noqa: RUF071
    splits = {SPLIT_WORDS.get(w) for path in paths for w in re.findall("[a-z]+", path[start:])}
    note = (
        f"{table.origin}: the files are named like a split, but it has no split column. To keep "
        "that split, add the column, or put the files in folders named split=train and so on."
    )
    return [note] if TRAIN in splits and splits & {VAL, TEST} else []


def _read_types(nodes: NodeTable, column: int | None, recipe: Recipe | None) -> TableTypes | None:
    """The nodes' types, numbered as in the recipe if it has types."""
    codes, names = (np.empty(0, np.uint8), ()) if column is None else read_types(nodes, column)
    if recipe is None or "types" not in recipe:
        return TableTypes(codes, names) if names else None
    places = model_type_indices(names, recipe, nodes.table.origin)
    return TableTypes(places[codes], tuple(kind.name for kind in given_types(recipe)))


def _read_splits(
    nodes: NodeTable, column: int | None, masks: Mapping[int, int]
) -> np.ndarray | None:
    if column is not None:
        return read_split(nodes, column)
    return read_masks(nodes, masks) if masks else None


def _feature_types(nodes: NodeTable, types: TableTypes | None, recipe: Recipe | None) -> TableTypes:
    if types is None or (recipe is not None and "types" not in recipe):
        return TableTypes(np.zeros(nodes.count, np.uint8), ("",))
    return types


def _choose_features(
    nodes: NodeTable,
    types: TableTypes | None,
    taken: set[int],
    options: TableOptions,
    recipe: Recipe | None,
) -> FeatureColumns:
    types = _feature_types(nodes, types, recipe)
    if recipe is not None and recipe["kind"] == "columns":
        return recipe_features(nodes, types, recipe)
    if recipe is not None and recipe["kind"] == "degrees":
        return FeatureColumns()
    names = nodes.table.names
    reserved = reserved_columns(names) - taken
    spare = [column for column in range(len(names)) if column not in taken | reserved]
    counting = counting_columns(nodes, spare) if options.features is None else []
    reserved |= {column for column in counting if may_name_row_numbers(names[column])}
    found = choose_features(nodes, types, [c for c in spare if c not in reserved], options)
    used = {each.record["name"] for each in found.columns}
    if kept := [names[column] for column in counting if column not in reserved]:
        found.notes.append(
            f"{nodes.table.origin}: the feature {listed(kept)} counts the rows. If they are sorted "
            "by label, it gives the label away: leave it out of --features."
        )
    if options.features is None and (unused := sorted({names[c] for c in reserved} - used)):
        found.notes.append(
            f"{nodes.table.origin}: left out {listed(unused)}, named like an id, a row number, a "
            "label or a split. List a column in --features to use it."
        )
    return found
