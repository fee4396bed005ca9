"""Features from a node table's columns, and the record that makes the same ones again.

A column's record has its `name`, and one of: nothing more (a number or a truth value), `length`
(a list of numbers), or `categories` (one-hot). Standardising adds `mean` and `deviation`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import counted, listed
from gnndask.graph.rows import row_blocks
from gnndask.readers.labels import MISSING_AMONG_NUMBERS
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.roles import TableOptions, find_column, require_column

Record = dict[str, Any]

COLUMNS_PER_QUERY = 64
# Wider than what is read, so that a column of "$5" or "1,234.5" is refused and not left out.
_LIKE_A_NUMBER = r"[-+−(]?[$€£]?[-+−]?[\d.,''\s\x{a0}\x{202f}]*\d\.?([eE][-+]?\d+)?\s?[%€£$)-]?"


class _Census(NamedTuple):
    """How many of a column's cells are of each kind."""

    filled: int = 0
    numbers: int = 0
    truth_values: int = 0
    lists: int = 0
    decimal_commas: int = 0


@dataclass(frozen=True)
class TableFeatures:
    values: np.ndarray | None
    names: tuple[str, ...] | None
    records: list[Record]
    notes: list[str]


def fit_features(nodes: NodeTable, spare: Sequence[int], options: TableOptions) -> TableFeatures:
    """`spare` are the columns that are features by default if they hold numbers."""
    names, origin = nodes.table.names, nodes.table.origin
    categorical = [require_column(names, c, "categorical", origin) for c in options.categorical]
    if options.features is None:
        columns = sorted({*spare, *categorical})
    else:
        chosen = [require_column(names, column, "features", origin) for column in options.features]
        columns = list(dict.fromkeys(chosen + categorical))
    census = _take_census(nodes, [column for column in columns if column not in categorical])

    records: dict[int, Record] = {}
    for column in columns:
        record: Record = {"name": names[column]}
        if column in categorical:
            record["categories"] = [value for value in nodes.distinct(column)[1] if value]
        else:
            found = census[column]
            usable = found.numbers + found.truth_values + found.lists
            if options.features is None and (not usable or 2 * usable < found.filled):
                continue
            if 2 * found.lists > usable:
                record["length"] = _list_length(nodes, column)
        records[column] = record

    notes = []
    if left_out := [names[column] for column in columns if column not in records]:
        notes.append(
            f"{origin}: left out {counted(len(left_out), 'column')} with no numbers: "
            f"{listed(left_out)}. Name a column in --categorical to use its values as features."
        )
    scaled = {c for c, found in census.items() if options.standardize and not found.truth_values}
    return _fill(nodes, records, census, scaled, notes)


def apply_features(nodes: NodeTable, records: Sequence[Record]) -> TableFeatures:
    """The features that `records` describe, with nothing fitted to this table."""
    names = nodes.table.names
    columns: dict[int, Record] = {}
    for record in records:
        column = find_column(names, record["name"], by_position=False)
        if column is None:
            raise InputError(
                f"{nodes.table.origin} has no column {record['name']!r}, which is one of the "
                f"model's {sum(map(_width, records)):,} features. Its columns are {listed(names)}."
            )
        columns[column] = dict(record)
    census = _take_census(nodes, [c for c in columns if "categories" not in columns[c]])
    return _fill(nodes, columns, census, set(), [])


def _fill(
    nodes: NodeTable,
    records: dict[int, Record],
    census: dict[int, _Census],
    to_scale: set[int],
    notes: list[str],
) -> TableFeatures:
    origin, width = nodes.table.origin, sum(map(_width, records.values()))
    if width == 0:
        return TableFeatures(None, None, [], notes)
    check_limit("features", width, origin)
    check_memory(4 * nodes.count * width, f"Holding the {width:,} features of {origin}")
    decimal_comma = any(census[c].decimal_commas for c in records if c in census)
    features = np.zeros((nodes.count, width), np.float32, order="F")
    scalars = [c for c, record in records.items() if not {"categories", "length"} & set(record)]
    numbers = _numbers(nodes, scalars, decimal_comma)

    start = 0
    for column, record in records.items():
        block = features[:, start : start + _width(record)]
        start += block.shape[1]
        if "categories" in record:
            notes += _one_hot(nodes, column, record["categories"], block)
            continue
        values = _lists(nodes, column, record["length"]) if "length" in record else next(numbers)
        usable = (np.abs(values) <= np.finfo(np.float32).max).all(axis=1)
        if not usable.all():
            _refuse(nodes, column, np.flatnonzero(~usable), record, decimal_comma)
        if column in to_scale:
            varies = np.ptp(values, axis=0) > 0
            record["mean"] = values.mean(axis=0, dtype=np.float64).tolist()
            record["deviation"] = np.where(varies, values.std(axis=0, dtype=np.float64), 1).tolist()
        for rows in row_blocks(block.shape):
            block[rows] = (values[rows] - record.get("mean", 0)) / record.get("deviation", 1)

    kept = list(records.values())
    how = ", standardised" if any("mean" in record for record in kept) else ""
    how += ", read with decimal commas" if decimal_comma else ""
    used = listed([record["name"] for record in kept])
    notes.insert(0, f"{origin}: {counted(width, 'feature')} from {used}{how}.")
    names = tuple(name for record in kept for name in _feature_names(record))
    return TableFeatures(features, names, kept, notes)


def _width(record: Record) -> int:
    return len(record["categories"]) if "categories" in record else record.get("length", 1)


def _feature_names(record: Record) -> list[str]:
    if "categories" in record:
        return [f"{record['name']}={category}" for category in record["categories"]]
    if "length" in record:
        return [f"{record['name']}[{index}]" for index in range(record["length"])]
    return [record["name"]]


def _batches(nodes: NodeTable, columns: Sequence[int]) -> Iterator[Sequence[int]]:
    size = max(1, min(COLUMNS_PER_QUERY, (1 << 23) // nodes.count))
    return (columns[start : start + size] for start in range(0, len(columns), size))


def _take_census(nodes: NodeTable, columns: Sequence[int]) -> dict[int, _Census]:
    census = dict.fromkeys(columns, _Census())
    texts = []
    for column in columns:
        kind = nodes.table.types[column]
        if cells.is_numeric(kind):
            census[column] = _Census(nodes.count, numbers=nodes.count)
        elif kind == "BOOLEAN":
            census[column] = _Census(nodes.count, truth_values=nodes.count)
        elif cells.is_list(kind):
            census[column] = _Census(nodes.count, lists=nodes.count)
        elif kind in (cells.TEXT, "VARCHAR") or kind.startswith("ENUM"):
            texts.append(column)
    for batch in _batches(nodes, texts):
        cell_list = ", ".join(f"CAST(c{column} AS VARCHAR)" for column in batch)
        counts = nodes.database.run(
            rf"""SELECT position,
                count_if(cell != '' AND NOT list_contains($2, lower(cell))),
                count_if(CASE WHEN TRY_CAST(cell AS DOUBLE) IS NOT NULL THEN true
                    ELSE regexp_full_match(cell, '{_LIKE_A_NUMBER}') END),
                count_if(lower(cell) IN {cells.BOOLEAN_WORDS}),
                count_if(regexp_matches(cell, '^\[\s*[-+.\d]')),
                count_if({cells.is_decimal_comma("cell")})
            FROM (SELECT position, {cells.text("written", cells.TEXT)} AS cell
                FROM (SELECT unnest($1) AS position, unnest([{cell_list}]) AS written FROM nodes))
            GROUP BY position""",
            list(batch),
            list(MISSING_AMONG_NUMBERS),
        )
        census |= {column: _Census(*found) for column, *found in counts.fetchall()}
    return census


def _numbers(nodes: NodeTable, columns: list[int], decimal_comma: bool) -> Iterator[np.ndarray]:
    """Each column as float64 [nodes, 1], with NaN where a cell is not a number."""
    types = nodes.table.types
    for batch in _batches(nodes, columns):
        # The long expression for text is written once: planning it per column is slow.
        if types[batch[0]] == cells.TEXT:
            items, value = [f"c{c}" for c in batch], cells.number("cell", cells.TEXT, decimal_comma)
        else:
            items, value = [cells.number(f"c{c}", types[c], decimal_comma) for c in batch], "cell"
        query = f"SELECT {value} AS n FROM (SELECT unnest([{', '.join(items)}]) AS cell FROM nodes)"
        values = np.ma.filled(nodes.database.run(query).fetchnumpy()["n"], np.nan)
        yield from np.ascontiguousarray(values.reshape(-1, len(batch)).T)[:, :, None]


def _list_length(nodes: NodeTable, column: int) -> int:
    query = f"SELECT len(TRY_CAST(c{column} AS VARCHAR[])) AS n FROM nodes WHERE n > 0"
    found = nodes.database.first(query)
    return found[0] if found else 1


def _lists(nodes: NodeTable, column: int, length: int) -> np.ndarray:
    """[nodes, length], with NaN in the rows that are not so many numbers."""
    values = np.empty((nodes.count, length), np.float32)
    for rows in row_blocks(values.shape):
        found = nodes.database.run(
            f"""SELECT unnest(CASE WHEN len(items) = $1 THEN items
                ELSE list_resize(CAST([] AS FLOAT[]), $1) END) AS item
            FROM (SELECT TRY_CAST(c{column} AS FLOAT[]) AS items FROM nodes
                WHERE rowid >= $2 AND rowid < $3)""",
            length,
            rows.start,
            rows.stop,
        )
        values[rows] = np.ma.filled(found.fetchnumpy()["item"], np.nan).reshape(-1, length)
    return values


def _one_hot(nodes: NodeTable, column: int, categories: list[str], block: np.ndarray) -> list[str]:
    codes, values = nodes.distinct(column)
    known = {category: index for index, category in enumerate(categories)}
    places = np.array([known.get(value, -1) for value in values])[codes]
    rows = np.flatnonzero(places >= 0)
    block[rows, places[rows]] = 1
    if unseen := [value for value in values if value and value not in known]:
        name = nodes.table.names[column]
        return [f"Column {name!r} has values new to the model, taken as empty: {listed(unseen)}."]
    return []


def _refuse(
    nodes: NodeTable, column: int, rows: np.ndarray, record: Record, decimal_comma: bool
) -> NoReturn:
    query = f"SELECT {nodes.text(column)} FROM nodes WHERE rowid = $1"
    (written,) = nodes.database.first(query, int(rows[0]))
    cause = cells.why_not_a_number(written, decimal_comma)
    if "length" in record:
        cause = f"holds {written[:60]!r}, not a list of {record['length']} numbers like [0.5, 2]"
    raise InputError(
        f"{nodes.place(rows[0])}: feature column {record['name']!r} {cause} "
        f"({counted(len(rows), 'such row')}). Correct it, choose other columns with --features, "
        "or name this one in --categorical."
    )
