"""Reads many of a node table's columns in one query: their numbers, and what they hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gnndask.graph.features import new_matrix
from gnndask.graph.rows import row_blocks
from gnndask.graph.spill import let_go
from gnndask.readers.labels import BLANK_AMONG_NUMBERS
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import NodeTable

COLUMNS_PER_QUERY = 64
_BLANKS = (*BLANK_AMONG_NUMBERS, "[]")
# Wider than what is read, so that a column of "$5" or "1,234.5" is refused and not left out.
_LIKE_A_NUMBER = r"[-+−(]?[$€£]?[-+−]?[\d.,''\s\x{a0}\x{202f}]*\d\.?([eE][-+]?\d+)?\s?[%€£$)-]?"


class Census(NamedTuple):
    """How many of a column's cells are of each kind."""

    filled: int = 0
    numbers: int = 0
    truth_values: int = 0
    lists: int = 0
    decimal_commas: int = 0
    dates: int = 0

    @property
    def usable(self) -> int:
        return self.numbers + self.truth_values + self.lists + self.dates

    @property
    def is_numeric(self) -> bool:
        """Whether most cells are usable. A stray word is then refused, and drops no column."""
        return self.usable > 0 and 2 * self.usable >= self.filled

    @property
    def is_lists(self) -> bool:
        return 2 * self.lists > self.usable

    @property
    def is_dates(self) -> bool:
        return 2 * self.dates > self.usable


def _batches(nodes: NodeTable, columns: Sequence[int]) -> Iterator[Sequence[int]]:
    size = max(1, min(COLUMNS_PER_QUERY, (1 << 23) // nodes.count))
    return (columns[start : start + size] for start in range(0, len(columns), size))


def take_census(nodes: NodeTable, columns: Sequence[int]) -> dict[int, Census]:
    census = dict.fromkeys(columns, Census())
    texts, typed = [], {}
    for column in columns:
        kind, cell = nodes.table.types[column], f"c{column}"
        if cells.is_numeric(kind):
            typed[column] = "numbers", f"NOT isnan(CAST({cell} AS DOUBLE))"
        elif kind == "BOOLEAN" or cells.is_date(kind):
            typed[column] = "truth_values" if kind == "BOOLEAN" else "dates", f"{cell} IS NOT NULL"
        elif cells.is_list(kind):
            typed[column] = "lists", f"len({cell}) > 0"
        elif kind in (cells.TEXT, "VARCHAR") or kind.startswith("ENUM"):
            texts.append(column)
    for batch in _batches(nodes, list(typed)):
        counters = ", ".join(f"count(CASE WHEN {typed[column][1]} THEN 1 END)" for column in batch)
        filled = nodes.database.first(f"SELECT {counters} FROM nodes")
        census |= {c: Census(n, **{typed[c][0]: n}) for c, n in zip(batch, filled, strict=True)}
    for batch in _batches(nodes, texts):
        cell_list = ", ".join(f"CAST(c{column} AS VARCHAR)" for column in batch)
        counts = nodes.database.run(
            rf"""SELECT position,
                count_if(cell != '' AND NOT list_contains($2, lower(cell))),
                count_if(CASE WHEN TRY_CAST(cell AS DOUBLE) IS NOT NULL THEN lower(cell) != 'nan'
                    ELSE regexp_full_match(cell, '{_LIKE_A_NUMBER}') END),
                count_if(lower(cell) IN {cells.BOOLEAN_WORDS}),
                count_if(regexp_matches(cell, '^\[\s*[-+.\d]')),
                count_if({cells.is_decimal_comma("cell")}),
                count_if(regexp_matches(cell, '{cells.DATE}'))
            FROM (SELECT position, {cells.text("written", cells.TEXT)} AS cell
                FROM (SELECT unnest($1) AS position, unnest([{cell_list}]) AS written FROM nodes))
            GROUP BY position""",
            list(batch),
            list(_BLANKS),
        )
        census |= {column: Census(*found) for column, *found in counts.fetchall()}
    return census


def read_numbers(
    nodes: NodeTable, columns: Sequence[int], decimal_comma: bool
) -> Iterator[np.ndarray]:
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


def read_dates(nodes: NodeTable, column: int) -> np.ndarray:
    """Seconds since 1970 as float64 [nodes, 1], or NaN. A time with no zone is taken for UTC."""
    cell = cells.date(f"c{column}", nodes.table.types[column])
    nodes.database.use_utc()
    found = nodes.database.run(f"SELECT CAST(epoch({cell}) AS DOUBLE) AS seconds FROM nodes")
    return np.ma.filled(found.fetchnumpy()["seconds"], np.nan)[:, None]


def read_lists(nodes: NodeTable, column: int, length: int, kind: str) -> np.ndarray:
    """[nodes, length] of FLOAT or DOUBLE, with NaN in the rows that are not so many numbers."""
    dtype = np.float32 if kind == "FLOAT" else np.float64
    values = new_matrix((nodes.count, length), dtype, f"Reading a list of {nodes.table.origin}")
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
        let_go(values)
    return values


def blank_cells(
    nodes: NodeTable, columns: Sequence[int], blanks: Sequence[str] = _BLANKS
) -> Iterator[np.ndarray]:
    """Each column as bool [nodes, 1]: whether the cell is empty, or says so as `NA` does."""
    for batch in _batches(nodes, columns):
        items = [
            # A long list is slow to write out, and its start shows that it is not empty.
            f"CAST(c{c}{'[:1]' if cells.is_list(nodes.table.types[c]) else ''} AS VARCHAR)"
            for c in batch
        ]
        found = nodes.database.run(
            f"""SELECT list_contains($1, lower({cells.text("cell", cells.TEXT)})) AS blank
            FROM (SELECT unnest([{", ".join(items)}]) AS cell FROM nodes)""",
            list(blanks),
        )
        yield from np.asarray(found.fetchnumpy()["blank"]).reshape(-1, len(batch)).T[:, :, None]
