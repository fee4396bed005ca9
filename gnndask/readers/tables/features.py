"""Features from a node table's columns, and the records that make the same ones again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise, starmap
from typing import NoReturn

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.lost_digits import notes_on_columns
from gnndask.graph.node_types import given_types
from gnndask.graph.raw import counted, listed
from gnndask.graph.recipe import Recipe, Record, recipe_shifts, record_width
from gnndask.graph.rows import row_blocks
from gnndask.graph.shifts import FAR, feature_shift_of, may_be_far
from gnndask.readers.labels import BLANK_AMONG_NUMBERS, BLANK_TEXTS
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.numbers import Census, blank_cells, read_numbers, take_census
from gnndask.readers.tables.roles import TableOptions, find_column, require_column

LARGE = 100  # the root mean square above which a column earns a note
HUGE = 1e6  # a list with such an item is read in float64, to see whether it loses digits


@dataclass(frozen=True)
class TableTypes:
    """A table without types is read as one of a single type."""

    codes: np.ndarray
    names: tuple[str, ...]


@dataclass(frozen=True)
class TableFeatures:
    values: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    type_columns: dict[str, tuple[int, ...]] = field(default_factory=dict)
    decimal_comma: bool = False
    to_shift: tuple[str, ...] = ()  # columns, for whose sake `values` are float64


@dataclass(frozen=True)
class _Source:
    record: Record
    column: int | None  # None if no node of this table has it
    owners: np.ndarray  # bool [types]: which of them have it
    to_scale: bool = False
    far: bool | None = None  # from zero, so that it needs float64; None leaves it to its values


def fit_features(
    nodes: NodeTable, types: TableTypes, spare: Sequence[int], options: TableOptions
) -> TableFeatures:
    """`spare` are the columns that are features by default if they hold numbers."""
    names, origin = nodes.table.names, nodes.table.origin
    categorical = [require_column(names, c, "categorical", origin) for c in options.categorical]
    if options.features is None:
        columns = sorted({*spare, *categorical})
    else:
        chosen = [require_column(names, column, "features", origin) for column in options.features]
        columns = list(dict.fromkeys(chosen + categorical))
    census = take_census(nodes, [column for column in columns if column not in categorical])
    numeric = [c for c, found in census.items() if options.features is not None or found.is_numeric]
    owners = _owners(nodes, types, numeric, categorical)

    sources = []
    for column in filter(owners.__contains__, columns):
        record: Record = {"name": names[column]}
        if column in categorical:
            codes, values = nodes.distinct(column)
            seen = np.unique(codes[owners[column][types.codes]])
            record["categories"] = [values[code] for code in seen if values[code]]
        elif census[column].is_lists:
            record["length"] = _list_length(nodes, column)
        to_scale = options.standardize and column in census and not census[column].truth_values
        sources.append(_Source(record, column, owners[column], to_scale))

    notes = []
    if left_out := [names[column] for column in columns if column not in owners]:
        notes.append(
            f"{origin}: left out {counted(len(left_out), 'column')} with no numbers: "
            f"{listed(left_out)}. Name a column in --categorical to use its values as features."
        )
    found = _fill(nodes, types, sources, census, notes)
    if found.values is not None and not options.standardize:
        found.notes.extend(_note_on_size(origin, found.values, types, sources, found.to_shift))
    return found


def apply_features(nodes: NodeTable, types: TableTypes, recipe: Recipe) -> TableFeatures:
    """The features that a model's recipe describes, with nothing fitted to this table.

    `types` index the model's types. An absent type needs no columns.
    """
    records, known, shifts = recipe["columns"], given_types(recipe), recipe_shifts(recipe)
    names, present = nodes.table.names, np.bincount(types.codes, minlength=len(types.names)) > 0
    own_columns = [set(kind.columns) for kind in known]
    sources, start = [], 0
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
        sources.append(_Source(dict(record), column, owners, far=far))
        start += record_width(record)
    numeric = [s.column for s in sources if s.column is not None and "categories" not in s.record]
    return _fill(nodes, types, sources, take_census(nodes, numeric), [])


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


def _fill(
    nodes: NodeTable,
    types: TableTypes,
    sources: Sequence[_Source],
    census: dict[int, Census],
    notes: list[str],
) -> TableFeatures:
    records = [source.record for source in sources]
    origin, widths = nodes.table.origin, [*map(record_width, records)]
    width = sum(widths)
    if width == 0:
        return TableFeatures(notes=notes)
    check_limit("features", width, origin)
    check_memory(4 * nodes.count * width, f"Holding the {width:,} features of {origin}")
    decimal_comma = any(census[s.column].decimal_commas for s in sources if s.column in census)
    features = np.zeros((nodes.count, width), np.float32, order="F")
    scalars = [s.column for s in sources if not {"categories", "length"} & set(s.record)]
    numbers = read_numbers(nodes, [c for c in scalars if c is not None], decimal_comma)

    to_shift = []
    for source, span in zip(
        sources, starmap(slice, pairwise([0, *accumulate(widths)])), strict=True
    ):
        record, column = source.record, source.column
        if column is None:
            continue
        owned = source.owners[types.codes]
        if "categories" in record:
            notes += _one_hot(nodes, column, record["categories"], owned, features[:, span])
            continue
        values = (
            _precise_lists(nodes, source, column, owned) if "length" in record else next(numbers)
        )
        usable = (np.abs(values) <= np.finfo(np.float32).max).all(axis=1)
        if len(bad := np.flatnonzero(owned & ~usable)):
            _refuse(nodes, types, column, bad, record, decimal_comma)
        if source.far is None:
            notes += notes_on_columns(
                values if source.owners.all() else values[owned], _feature_names(record)
            )
        if source.to_scale:
            record |= _scaling(values if source.owners.all() else values[owned])
        if "mean" not in record and _is_far(source, values, owned):
            to_shift.append(record["name"])
            features = features.astype(np.float64, copy=False)
        block = features[:, span]
        for rows in row_blocks(block.shape):
            scaled = (values[rows] - record.get("mean", 0)) / record.get("deviation", 1)
            np.copyto(block[rows], scaled, where=owned[rows, None])

    how = ", standardised" if any("mean" in record for record in records) else ""
    how += ", read with decimal commas" if decimal_comma else ""
    used = listed([source.record["name"] for source in sources if source.column is not None])
    notes.insert(0, f"{origin}: {counted(width, 'feature')} from {used}{how}.")
    names = tuple(name for record in records for name in _feature_names(record))
    owners = np.repeat([source.owners for source in sources], widths, axis=0)
    type_columns = {
        name: tuple(np.flatnonzero(own).tolist())
        for name, own in zip(types.names, owners.T, strict=True)
    }
    return TableFeatures(features, names, records, notes, type_columns, decimal_comma, (*to_shift,))


def _is_far(source: _Source, values: np.ndarray, owned: np.ndarray) -> bool:
    if source.far is not None:
        return source.far
    return values.dtype == np.float64 and any(feature_shift_of(each[owned]) for each in values.T)


def _note_on_size(
    origin: str,
    features: np.ndarray,
    types: TableTypes,
    sources: Sequence[_Source],
    to_shift: Sequence[str],
) -> list[str]:
    squares = np.einsum("ij,ij->j", features, features, dtype=np.float64)
    starts = np.cumsum([record_width(source.record) for source in sources])[:-1]
    counts = np.bincount(types.codes, minlength=len(types.names))
    sizes = {
        source.record["name"]: np.sqrt(own.max(initial=0) / counts[source.owners].sum())
        for source, own in zip(sources, np.split(squares, starts), strict=True)
        if source.record["name"] not in to_shift
    }
    large = sorted((name for name in sizes if sizes[name] > LARGE), key=lambda name: -sizes[name])
    if not large:
        return []
    size = float(f"{sizes[large[0]]:.2g}")
    others = f" (also large: {listed(large[1:])})" if large[1:] else ""
    return [
        f"{origin}: the values of {large[0]!r} are about {size:,.10g} in size{others}, and a model "
        "may learn nothing from features so far above 1. Scale them with prepare --standardize."
    ]


def _scaling(values: np.ndarray) -> Record:
    deviation = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=np.float64), 1)
    return {"mean": values.mean(axis=0, dtype=np.float64).tolist(), "deviation": deviation.tolist()}


def _feature_names(record: Record) -> list[str]:
    if "categories" in record:
        return [f"{record['name']}={category}" for category in record["categories"]]
    if "length" in record:
        return [f"{record['name']}[{index}]" for index in range(record["length"])]
    return [record["name"]]


def _list_length(nodes: NodeTable, column: int) -> int:
    query = f"SELECT len(TRY_CAST(c{column} AS VARCHAR[])) AS n FROM nodes WHERE n > 0"
    found = nodes.database.first(query)
    return found[0] if found else 1


def _precise_lists(nodes: NodeTable, source: _Source, column: int, owned: np.ndarray) -> np.ndarray:
    """In float32, since lists may be long, unless that would lose an item's last digits."""
    length = source.record["length"]
    values = _lists(nodes, column, length, "DOUBLE" if source.far else "FLOAT")
    own = values if owned.all() else values[owned]
    if source.far is None and (may_be_far(own).any() or max(own.max(), -own.min()) > HUGE):
        return _lists(nodes, column, length, "DOUBLE")
    return values


def _lists(nodes: NodeTable, column: int, length: int, kind: str) -> np.ndarray:
    """[nodes, length], with NaN in the rows that are not so many numbers."""
    values = np.empty((nodes.count, length), np.float32 if kind == "FLOAT" else np.float64)
    for rows in row_blocks(values.shape):
        found = nodes.database.run(
            f"""SELECT unnest(CASE WHEN len(items) = $1 THEN items
                ELSE list_resize(CAST([] AS {kind}[]), $1) END) AS item
            FROM (SELECT TRY_CAST(c{column} AS {kind}[]) AS items FROM nodes
                WHERE rowid >= $2 AND rowid < $3)""",
            length,
            rows.start,
            rows.stop,
        )
        values[rows] = np.ma.filled(found.fetchnumpy()["item"], np.nan).reshape(-1, length)
    return values


def _one_hot(
    nodes: NodeTable, column: int, categories: list[str], owned: np.ndarray, block: np.ndarray
) -> list[str]:
    codes, values = nodes.distinct(column)
    known = {category: index for index, category in enumerate(categories)}
    places = np.array([known.get(value, -1) for value in values])[codes]
    rows = np.flatnonzero(owned & (places >= 0))
    block[rows, places[rows]] = 1
    if unseen := [values[code] for code in np.unique(codes[owned & (places < 0)]) if values[code]]:
        name = nodes.table.names[column]
        return [f"Column {name!r} has values new to the model, taken as empty: {listed(unseen)}."]
    return []


def _refuse(
    nodes: NodeTable,
    types: TableTypes,
    column: int,
    rows: np.ndarray,
    record: Record,
    decimal_comma: bool,
) -> NoReturn:
    written = nodes.cell(rows[0], column)
    cause = cells.why_not_a_number(written, decimal_comma)
    if "length" in record:
        cause = f"holds {written[:60]!r}, not a list of {record['length']} numbers like [0.5, 2]"
    if len(types.names) > 1:
        cause += f", and it is a feature of the type {types.names[types.codes[rows[0]]]!r}"
    advice = ""
    if types.names == ("",) and written.lower() in ("", *BLANK_AMONG_NUMBERS):
        advice = " If only some types of node have it, name the column of types in --type-column."
    raise InputError(
        f"{nodes.place(rows[0])}: feature column {record['name']!r} {cause} "
        f"({counted(len(rows), 'such row')}). Correct it, choose other columns with --features, "
        f"or name this one in --categorical.{advice}"
    )
