"""Chooses which of a node table's columns are features, and of what kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.node_types import given_types
from gnndask.graph.raw import counted, listed
from gnndask.graph.recipe import Recipe, Record, recipe_shifts, record_width
from gnndask.graph.shifts import FAR
from gnndask.readers.labels import BLANK_TEXTS
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.numbers import Census, blank_cells, read_dates, take_census
from gnndask.readers.tables.roles import TableOptions, find_column, require_column
from gnndask.readers.tables.scaling import DAY, Fitting


@dataclass(frozen=True)
class TableTypes:
    """A table without types is read as one of a single type."""

    codes: np.ndarray
    names: tuple[str, ...]


@dataclass(frozen=True)
class FeatureColumn:
    """A column, and its record for the recipe. `fitting` is None where the record is whole."""

    record: Record
    column: int | None  # None if no node of this table has it
    owners: np.ndarray  # bool [types]: which of them have it
    fitting: Fitting | None = None
    far: bool = False  # from zero by the record, so that it needs float64


@dataclass(frozen=True)
class FeatureColumns:
    """The columns that features are made from, in order."""

    columns: Sequence[FeatureColumn] = ()
    decimal_comma: bool = False
    notes: list[str] = field(default_factory=list)


def choose_features(
    nodes: NodeTable, types: TableTypes, spare: Sequence[int], options: TableOptions
) -> FeatureColumns:
    """`spare` are the columns that are features by default if they hold numbers or dates."""
    names, origin = nodes.table.names, nodes.table.origin
    categorical = [require_column(names, c, "categorical", origin) for c in options.categorical]
    ranked = [require_column(names, c, "quantile", origin) for c in options.quantile]
    asked = [require_column(names, c, "features", origin) for c in options.features or ()] + ranked
    if options.features is None:
        columns = sorted({*spare, *categorical, *ranked})
    else:
        columns = list(dict.fromkeys(asked + categorical))
    census = take_census(nodes, [column for column in columns if column not in categorical])
    # Whether a date is there at all, such as the day of leaving, often gives the label away.
    gapped = [
        c for c, n in census.items() if n.is_dates and n.dates < nodes.count and c not in asked
    ]
    numeric = [c for c, n in census.items() if c in asked or (n.is_numeric and c not in gapped)]
    if unfit := [names[c] for c in ranked if c in categorical or census[c].is_lists]:
        raise InputError(f"--quantile is for numbers and dates, and not for {listed(unfit)}.")
    owners = _owners(nodes, types, numeric, categorical)

    chosen, notes = [], []
    for column in filter(owners.__contains__, columns):
        record: Record = {"name": names[column]}
        owned, fitting = owners[column][types.codes], Fitting()
        if column in categorical:
            notes += _fit_categories(nodes, column, owned, record, options.max_categories)
        else:
            found = census[column]
            if found.is_lists:
                record["length"] = _list_length(nodes, column)
            elif found.is_dates:
                timed = np.any(read_dates(nodes, column) % DAY > 0)
                record["cycles"] = ["year", "week", *["day"] * bool(timed)]
            # A column with no value at all has no median, and so is refused.
            to_fill = options.missing == "median" and found.usable > 0
            if to_fill and found.filled < np.count_nonzero(owned):
                record["marked"] = True
            to_scale = options.standardize and not found.truth_values
            fitting = Fitting(to_fill, column in ranked, to_scale)
        chosen.append(FeatureColumn(record, column, owners[column], fitting))

    if gapped:
        notes.append(
            f"{origin}: left out {listed([names[c] for c in gapped])}, since only some nodes have "
            "a date, which may give the label away. To use such a column, name it in --features."
        )
    if left_out := [names[c] for c in columns if c not in owners and c not in gapped]:
        notes.append(
            f"{origin}: left out {counted(len(left_out), 'column')} with no numbers: "
            f"{listed(left_out)}. Name a column in --categorical to use its values as features; "
            "write dates as 2024-01-31."
        )
    return FeatureColumns(chosen, _has_decimal_commas(census, numeric), notes)


def recipe_features(nodes: NodeTable, types: TableTypes, recipe: Recipe) -> FeatureColumns:
    """The columns that a model's recipe names, with nothing to fit to this table.

    `types` index the model's types. An absent type needs no columns.
    """
    records, known, shifts = recipe["columns"], given_types(recipe), recipe_shifts(recipe)
    names, present = nodes.table.names, np.bincount(types.codes, minlength=len(types.names)) > 0
    own_columns = [set(kind.columns) for kind in known]
    chosen, start = [], 0
    for record in records:
        owners = np.array([start in columns for columns in own_columns] or [True])
        needed = record_width(record) > 0 and np.any(owners & present)
        column = find_column(names, record["name"], by_position=False) if needed else None
        if needed and column is None:
            raise InputError(
                f"{nodes.table.origin} has no column {record['name']!r}, which is one of the "
                f"model's {sum(map(record_width, records)):,} features. Its columns are "
                f"{listed(names)}."
            )
        far = any(start <= at < start + record_width(record) for at in shifts)
        far |= bool(np.any(np.abs(record.get("mean", 0)) / record.get("deviation", 1) > FAR))
        chosen.append(FeatureColumn(dict(record), column, owners, far=far))
        start += record_width(record)
    numeric = [c.column for c in chosen if c.column is not None and "categories" not in c.record]
    return FeatureColumns(chosen, _has_decimal_commas(take_census(nodes, numeric), numeric))


def _has_decimal_commas(census: dict[int, Census], columns: Sequence[int]) -> bool:
    return any(census[column].decimal_commas for column in columns)


def _owners(
    nodes: NodeTable, types: TableTypes, numeric: list[int], categorical: list[int]
) -> dict[int, np.ndarray]:
    """A column is a type's unless it is empty for all of its nodes. No type's is everyone's."""
    owners = dict.fromkeys(numeric + categorical, np.ones(len(types.names), bool))
    if len(types.names) > 1:
        blanks = chain(blank_cells(nodes, numeric), blank_cells(nodes, categorical, BLANK_TEXTS))
        for column, blank in zip(numeric + categorical, blanks, strict=True):
            if not blank.all():
                filled = types.codes[~blank[:, 0]]
                owners[column] = np.bincount(filled, minlength=len(types.names)) > 0
    return owners


def _fit_categories(
    nodes: NodeTable, column: int, owned: np.ndarray, record: Record, most: int
) -> list[str]:
    """Give the record the column's `most` commonest values, and say if it has more."""
    codes, values = nodes.distinct(column)
    counts = np.bincount(codes[owned], minlength=len(values)) * np.fromiter(map(bool, values), bool)
    found = np.count_nonzero(counts)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, found)])
    record["categories"] = [values[code] for code in kept]
    if found <= most:
        return []
    record["others"] = True
    return [
        f"Column {record['name']!r} has {found:,} values. The {most:,} commonest get a feature "
        f"each, and the others, in {counted(int(counts.sum() - counts[kept].sum()), nodes.unit)}, "
        "share one. --max-categories changes that number."
    ]


def _list_length(nodes: NodeTable, column: int) -> int:
    query = f"SELECT len(TRY_CAST(c{column} AS VARCHAR[])) AS n FROM nodes WHERE n > 0"
    found = nodes.database.first(query)
    return found[0] if found else 1
