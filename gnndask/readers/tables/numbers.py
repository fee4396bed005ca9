"""Reads many of a node table's columns in one query: their numbers, and what they hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gnndask.readers.labels import BLANK_AMONG_NUMBERS, MISSING_AMONG_NUMBERS
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import NodeTable

COLUMNS_PER_QUERY = 64
# Wider than what is read, so that a column of "$5" or "1,234.5" is refused and not left out.
_LIKE_A_NUMBER = r"[-+−(]?[$€£]?[-+−]?[\d.,''\s\x{a0}\x{202f}]*\d\.?([eE][-+]?\d+)?\s?[%€£$)-]?"


class Census(NamedTuple):
    """How many of a column's cells are of each kind."""

    filled: int = 0
    numbers: int = 0
    truth_values: int = 0
    lists: int = 0
    decimal_commas: int = 0

    @property
    def usable(self) -> int:
        return self.numbers + self.truth_values + self.lists

    @property
    def is_numeric(self) -> bool:
        """Whether most cells are numbers. A stray word is then refused, and drops no column."""
        return self.usable > 0 and 2 * self.usable >= self.filled

    @property
    def is_lists(self) -> bool:
        return 2 * self.lists > self.usable


def _batches(nodes: NodeTable, columns: Sequence[int]) -> Iterator[Sequence[int]]:
    size = max(1, min(COLUMNS_PER_QUERY, (1 << 23) // nodes.count))
    return (columns[start : start + size] for start in range(0, len(columns), size))


def take_census(nodes: NodeTable, columns: Sequence[int]) -> dict[int, Census]:
    census = dict.fromkeys(columns, Census())
    texts = []
    for column in columns:
        kind = nodes.table.types[column]
        if cells.is_numeric(kind):
            census[column] = Census(nodes.count, numbers=nodes.count)
        elif kind == "BOOLEAN":
            census[column] = Census(nodes.count, truth_values=nodes.count)
        elif cells.is_list(kind):
            census[column] = Census(nodes.count, lists=nodes.count)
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


def blank_cells(
    nodes: NodeTable, columns: Sequence[int], blanks: Sequence[str] = (*BLANK_AMONG_NUMBERS, "[]")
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
