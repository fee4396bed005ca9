"""A node table that is split by time. What is chosen or fitted sees only the training period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.build import resolve_features
from gnndask.graph.graph import NO_LABEL, NO_SPLIT, SPLITS, TEST, TRAIN, VAL
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import Labels, RawGraph, counted, listed
from gnndask.graph.recipe import Recipe
from gnndask.graph.shifts import settle_targets
from gnndask.readers.labels import BLANK_AMONG_NUMBERS
from gnndask.readers.tables.node_arrays import OpenNodes, has_decimal_commas, node_arrays
from gnndask.readers.tables.nodes import only_rows
from gnndask.readers.tables.numbers import blank_cells
from gnndask.readers.tables.snapshots import NO_TIME
from gnndask.readers.tables.targets import read_labels
from gnndask.readers.tables.times import TimeSplit


def nodes_by_time(
    opened: OpenNodes,
    own: np.ndarray,
    periods: np.ndarray,
    time: TimeSplit,
    recipe: Recipe | None,
    task: TaskName | None,
) -> RawGraph:
    """The nodes' features, labels and split. `own` are their periods before edges gave any."""
    nodes, origin = opened.nodes, opened.nodes.table.origin
    if not np.any(periods == TRAIN):
        raise InputError(f"{origin} has no node {time.describe(TRAIN)}. Give a later --val-from.")
    _refuse_later_types(opened, periods, time)
    with only_rows(nodes, periods == TRAIN, f"{origin} {time.describe(TRAIN)}") as early:
        fitted = node_arrays(replace(opened, nodes=early), recipe, task)
        if recipe is None:
            recipe = resolve_features(fitted, False, None)[1]
        numbers = isinstance(fitted.labels, Labels) and fitted.labels.targets is not None
        comma = numbers and has_decimal_commas(replace(opened, nodes=early), recipe)
    whole = node_arrays(replace(opened, label=[]), recipe, task)

    notes = [*fitted.notes, *_notes_on_times(own, periods)]
    notes += [note for note in whole.notes if "new to the model" in note]
    labels, splits = fitted.labels, None
    if isinstance(labels, Labels):
        if np.all(labels.codes == NO_LABEL):
            raise InputError(f"{origin} has no labelled node {time.describe(TRAIN)}.")
        labels = _with_later_labels(opened, labels, periods, comma)
        unscored = (labels.codes == NO_LABEL) | (periods == NO_TIME)
        splits = np.where(unscored, NO_SPLIT, periods).astype(np.uint8)[:, None]
        notes += [
            f"No labelled node is {time.describe(period)}, so there is no {SPLITS[period]} score."
            for period in (VAL, TEST)
            if period not in splits
        ]
    made = {**(fitted.feature_recipe or {}), "time": list(time.written)}
    return replace(
        opened.bare(),
        features=whole.features,
        labels=labels,
        splits=splits,
        types=whole.types,
        node_types=whole.node_types,
        feature_names=whole.feature_names,
        feature_recipe=made | {"shifts": recipe.get("shifts", [])},
        notes=tuple(notes),
    )


def own_periods(opened: OpenNodes, time: TimeSplit) -> np.ndarray:
    """Each node's period, or NO_TIME if the table or all the nodes of its type have no times."""
    nodes, roles = opened.nodes, opened.roles
    if "time" not in roles:
        return np.full(nodes.count, NO_TIME, np.uint8)
    column = roles["time"]
    query = f"SELECT coalesce({time.period(nodes.table, column)}, {NO_TIME}) AS period FROM nodes"
    periods = np.asarray(nodes.database.run(query).fetchnumpy()["period"], np.uint8)
    if np.any(bad := periods == NO_TIME):
        blank = next(blank_cells(nodes, [column]))[:, 0]
        if "type_column" in roles:
            types, _ = nodes.distinct(roles["type_column"])
            bad &= np.isin(types, types[~blank])
        if len(rows := np.flatnonzero(bad)):
            written = nodes.cell(rows[0], column)
            written *= written.lower() not in BLANK_AMONG_NUMBERS
            raise time.refusal(nodes.place(rows[0]), nodes.table.names[column], written, len(rows))
    return periods


def _refuse_later_types(opened: OpenNodes, periods: np.ndarray, time: TimeSplit) -> None:
    if "type_column" in opened.roles:
        types, names = opened.nodes.distinct(opened.roles["type_column"])
        if later := [names[code] for code in np.setdiff1d(types, types[periods == TRAIN])]:
            raise InputError(
                f"{opened.nodes.table.origin} has no node of the type {listed(later)} "
                f"{time.describe(TRAIN)}, so no weights could be learned for it. Give a later "
                "--val-from, or leave the type out."
            )


def _with_later_labels(
    opened: OpenNodes, first: Labels, periods: np.ndarray, comma: bool
) -> Labels:
    """Every node's labels, among those that the training period has.

    Each period is read by itself, since any cell may change how the others are read. `comma`
    says that the training period has decimal commas.
    """
    nodes, columns, names = opened.nodes, opened.label, first.names
    codes = np.full(nodes.count, NO_LABEL, np.int32)
    targets = None if first.targets is None else np.zeros((nodes.count, len(names)), np.float64)
    known, affected = {name: at for at, name in enumerate(names)}, 0
    new: set[str] = set()
    for period in np.unique(periods):
        kept, found = periods == period, first
        if period != TRAIN:
            with only_rows(nodes, kept, nodes.table.origin, [nodes.id_column, *columns]) as later:
                found = read_labels(later, columns, first.task, comma, opened.options.unlabelled)
        places = np.array([known.get(name, NO_LABEL) for name in found.names], np.int32)
        if targets is None or found.targets is None:
            codes[kept] = np.append(places, NO_LABEL)[found.codes]
            marks = np.bincount(found.codes + 1, minlength=len(places) + 1)[1:]
        else:
            codes[kept], marks = found.codes, np.count_nonzero(found.targets, axis=0)
            targets[np.ix_(kept, places[places >= 0])] = found.targets[:, places >= 0]
        unknown = np.flatnonzero((places < 0) & (marks > 0))
        new, affected = new | {found.names[at] for at in unknown}, affected + marks[unknown].sum()
    note = (
        f"The training period has no node of {listed(sorted(new))}, which therefore cannot be "
        f"learned. Left {counted(int(affected), 'such label')} out of every score."
    )
    if first.task == "multi-label" and targets is not None:
        targets = targets.astype(np.float32)
    notes = (*first.notes, *[note] * bool(new))
    return Labels(codes, names, first.task, targets, notes, settle_targets(first)[1])


def _notes_on_times(own: np.ndarray, periods: np.ndarray) -> list[str]:
    never = int(np.count_nonzero(periods == NO_TIME))
    dated = int(np.count_nonzero(own == NO_TIME)) - never
    notes = {
        f"Took the time of the first edge for {counted(dated, 'node')} with none.": dated,
        f"Left {counted(never, 'node')} with no time and no edge out of the split.": never,
    }
    return [note for note, count in notes.items() if count]
