"""Makes the features from their columns, and completes the records that make them again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NoReturn, cast

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.lost_digits import notes_on_columns
from gnndask.graph.raw import counted, listed
from gnndask.graph.recipe import Record, record_names, record_width
from gnndask.graph.shifts import feature_shift_of, may_be_far
from gnndask.graph.spill import blocks_of, let_go
from gnndask.readers.labels import BLANK_AMONG_NUMBERS
from gnndask.readers.tables import cells, scaling
from gnndask.readers.tables.feature_columns import FeatureColumn, FeatureColumns, TableTypes
from gnndask.readers.tables.feature_matrix import FeatureMatrix
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.numbers import blank_cells, read_dates, read_lists, read_numbers

LARGE = 100  # the root mean square above which a column earns a note
HUGE = 1e6  # a list with such an item is read in float64, to see whether it loses digits

Placed = list[tuple[int, FeatureColumn]]  # each with the number of its first feature


@dataclass(frozen=True)
class TableFeatures:
    """The feature matrix, with the records of its columns."""

    values: Any = None
    names: tuple[str, ...] | None = None
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    type_columns: dict[str, tuple[int, ...]] = field(default_factory=dict)


def make_features(
    nodes: NodeTable, types: TableTypes, chosen: FeatureColumns, train: np.ndarray
) -> TableFeatures:
    """The features of the `chosen` columns. What is fitted sees the rows that `train` marks."""
    origin, columns = nodes.table.origin, chosen.columns
    reader = _Reader(nodes, types, chosen)
    notes = list(chosen.notes)
    records = [source.record for source in columns]
    widths = [*map(record_width, records)]
    if not (width := sum(widths)):
        return TableFeatures(notes=notes)
    filled = sum(1 if "categories" in record else record_width(record) for record in records)
    matrix = FeatureMatrix((nodes.count, width), filled, origin)
    starts = accumulate([0, *widths])
    placed = [pair for pair in zip(starts, columns, strict=False) if pair[1].column is not None]
    notes += _put_numbers(
        matrix, reader, [p for p in placed if "categories" not in p[1].record], train
    )
    for start, source in placed:
        if "categories" in source.record:
            notes += _put_categories(matrix, reader, source, start)

    plain = [record for record in records if "cycles" not in record]
    how = ", standardised" if any("mean" in record for record in plain) else ""
    how += ", read with decimal commas" if chosen.decimal_comma else ""
    used = listed([source.record["name"] for source in columns if source.column is not None])
    notes.insert(0, f"{origin}: {counted(width, 'feature')} from {used}{how}.")
    names = tuple(name for record in records for name in record_names(record))
    owners = np.repeat([source.owners for source in columns], widths, axis=0)
    type_columns = {
        name: tuple(np.flatnonzero(own).tolist())
        for name, own in zip(types.names, owners.T, strict=True)
    }
    return TableFeatures(matrix.result(), names, records, notes, type_columns)


class _Reader:
    """Reads the chosen columns' numbers, and refuses cells that are neither numbers nor empty."""

    def __init__(self, nodes: NodeTable, types: TableTypes, chosen: FeatureColumns) -> None:
        self.nodes, self.types, self.chosen = nodes, types, chosen

    def owned(self, source: FeatureColumn) -> np.ndarray:
        if source.owners.all():
            return np.ones(self.nodes.count, bool)
        return source.owners[self.types.codes]

    def numbers(self, placed: Placed) -> Iterator[tuple[int, FeatureColumn, int, np.ndarray]]:
        """Each column, or item of a list, for the nodes that have it. NaN is an empty cell."""
        scalars = [s.column for _, s in placed if not {"length", "cycles"} & s.record.keys()]
        scalar_values = read_numbers(
            self.nodes, cast("list[int]", scalars), self.chosen.decimal_comma
        )
        for start, source in placed:
            column = cast("int", source.column)
            owned, blank = self.owned(source), None
            if "length" in source.record:
                items = self._lists(source, column, owned)
            elif "cycles" in source.record:
                items = read_dates(self.nodes, column)
            else:
                items = next(scalar_values)
            for item, values in enumerate(items.T):
                bad = owned & ~(np.abs(values) <= np.finfo(np.float32).max)
                fills = source.fitting.median if source.fitting else "median" in source.record
                if fills and bad.any():
                    if blank is None:
                        blank = next(blank_cells(self.nodes, [column]))[:, 0]
                    bad &= ~blank
                if bad.any():
                    self._refuse(source, column, np.flatnonzero(bad))
                yield start, source, item, values[owned]
                let_go(items)

    def _lists(self, source: FeatureColumn, column: int, owned: np.ndarray) -> np.ndarray:
        """In float32, since lists may be long, unless that would lose an item's last digits."""
        length = source.record["length"]
        values = read_lists(self.nodes, column, length, "DOUBLE" if source.far else "FLOAT")
        if source.fitting is None:
            return values
        ends = np.full((2, length), np.nan)
        for rows, given in blocks_of(values):
            block = np.vstack([ends, given[owned[rows]]])
            ends = np.stack([np.fmin.reduce(block), np.fmax.reduce(block)])
        if may_be_far(ends).any() or np.any(np.abs(ends) > HUGE):
            return read_lists(self.nodes, column, length, "DOUBLE")
        return values

    def _refuse(self, source: FeatureColumn, column: int, rows: np.ndarray) -> NoReturn:
        record, types, of_nodes = source.record, self.types, self.nodes.unit == "node"
        written = self.nodes.cell(rows[0], column)
        cause = cells.why_not_a_number(written, self.chosen.decimal_comma)
        if "length" in record:
            wanted = f"a list of {record['length']} numbers like [0.5, 2]"
            cause = f"holds {written[:60]!r}, not {wanted}"
        elif "cycles" in record and written:
            cause = f"holds {written[:60]!r}, not a date like 2024-01-31"
        if len(types.names) > 1:
            owner = "type" if of_nodes else "relation"
            cause += f", and it is a feature of the {owner} {types.names[types.codes[rows[0]]]!r}"
        advice, option = "", "--features" if of_nodes else "--edge-features"
        if of_nodes and types.names == ("",) and written.lower() in BLANK_AMONG_NUMBERS:
            advice = " If only some types of node have it, name the types in --type-column."
        raise InputError(
            f"{self.nodes.place(rows[0])}: feature column {record['name']!r} {cause} "
            f"({counted(len(rows), 'such row')}). Correct it, choose other columns with "
            f"{option}, or name this one in --categorical.{advice}"
        )


def _put_numbers(
    matrix: FeatureMatrix, reader: _Reader, placed: Placed, train: np.ndarray
) -> list[str]:
    """Fit and write each number, list and date. Gives notes on their values."""
    empty: dict[str, int] = {}
    sizes: dict[str, float] = {}
    notes = []
    for start, source, item, values in reader.numbers(placed):
        record, owned = source.record, reader.owned(source)
        if source.fitting:
            scaling.fit(record, source.fitting, values, train[owned])
        if (gaps := np.isnan(values)).any():
            empty[record["name"]] = int(gaps.sum())
        if record.get("marked") and not item:
            matrix.put(owned, start + record_width(record) - 1, gaps)
        values = scaling.filled(record, item, values)
        if source.fitting and not {"cycles", "quantiles"} & record.keys():
            name = record["name"] + f"[{item}]" * ("length" in record)
            notes += notes_on_columns(values[:, None], [name], unit=reader.nodes.unit)
        for at, wave in enumerate(scaling.waves(record, values), start + 1):
            matrix.put(owned, at, np.where(gaps, 0, wave))
        values = scaling.standardized(record, item, scaling.ranked(record, values))
        if "mean" not in record:
            precise = values.dtype == np.float64
            if source.far or (source.fitting and precise and feature_shift_of(values)):
                matrix.keep_digits()
            elif source.fitting:
                size = np.sqrt(np.square(values, dtype=np.float64).mean())
                sizes[record["name"]] = max(size, sizes.get(record["name"], 0))
        matrix.put(owned, start + item, values)
    return notes + _note_on_empty(reader, empty) + _note_on_size(reader.nodes.table.origin, sizes)


def _put_categories(
    matrix: FeatureMatrix, reader: _Reader, source: FeatureColumn, start: int
) -> list[str]:
    assert source.column is not None
    record, owned = source.record, reader.owned(source)
    codes, values = reader.nodes.distinct(source.column)
    known = {"": -1} | {category: index for index, category in enumerate(record["categories"])}
    other = len(record["categories"]) if record.get("others") else -1
    places = np.array([known.get(value, other) for value in values])[codes]
    rows = np.flatnonzero(owned & (places >= 0))
    matrix.put_ones(rows, start + places[rows])
    if unseen := [values[code] for code in np.unique(codes[owned & (places < 0)]) if values[code]]:
        name = record["name"]
        return [f"Column {name!r} has values new to the model, taken as empty: {listed(unseen)}."]
    return []


def _note_on_empty(reader: _Reader, empty: dict[str, int]) -> list[str]:
    if not empty:
        return []
    note = (
        f"{reader.nodes.table.origin}: put the training rows' median in "
        f"{counted(sum(empty.values()), 'empty cell')} of {listed(list(empty))}."
    )
    if any(source.fitting for source in reader.chosen.columns):
        note += " Each such column gains a feature that marks them; --missing refuse refuses them."
        untyped = reader.nodes.unit == "node" and reader.types.names == ("",)
        if untyped and max(empty.values()) > reader.nodes.count / 4:
            note += " If only some types of node have a column, name the types in --type-column."
    return [note]


def _note_on_size(origin: str, sizes: dict[str, float]) -> list[str]:
    large = sorted((name for name in sizes if sizes[name] > LARGE), key=lambda name: -sizes[name])
    if not large:
        return []
    size = float(f"{sizes[large[0]]:.2g}")
    others = f" (also large: {listed(large[1:])})" if large[1:] else ""
    return [
        f"{origin}: the values of {large[0]!r} are about {size:,.10g} in size{others}, and a model "
        "may learn nothing from features so far above 1. Scale them with prepare --standardize, "
        "or with --quantile if they are skewed."
    ]
