"""Columns that only number a node table's rows, and the id where no name gives it.

In a table that is sorted by label, the row number gives the label away.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from gnndask.errors import InputError
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.roles import is_row_number
from gnndask.readers.tables.table import Table

FEWEST_ROWS = 8  # with fewer, a feature may rise by one from row to row by chance
# What R, Spark, DuckDB and people call a row number, and as often something else.
_DOUBTFUL = r"X(\.\d+)?|V1|_c0|[Cc]olumn_?[01]|(?i:rn|no\.?|nr|row|idx|key|.*[\W_]id)|.*[a-z]I[Dd]"


def choose_id(database: Database, table: Table, free: Sequence[int]) -> tuple[Table, int]:
    """The id among the `free` columns of the database's `nodes`: the first, or a frame's index.

    The index is taken where the first column cannot hold ids. It may be a new column of the table.
    """
    index = table.names.index(table.index) if table.index in table.names else None
    with_index = table
    if table.unnamed_index:
        names = [*table.names, "__index_level_0__"]
        with_index = replace(table, names=names, types=[*table.types, table.unnamed_index])
        index = len(table.names)
    elif index not in free:
        index = None
    if index is not None and not (free and _may_be_ids(database, table, free[0])):
        return with_index, index
    if not free:
        raise InputError(f"{table.origin} has no column for the ids; name it with --id.")
    first = free[0]
    if index is None and is_row_number(table.names[first]) and len(free) > 1:
        index, first = free[:2]
    if index not in (None, first) and _compete(database, with_index, index, first):
        raise InputError(
            f"{table.origin}: the ids could be its index or its column {table.names[first]!r}, "
            "which give the same numbers to different rows. Name the column with --id; or give "
            "the index the name id."
        )
    return table, free[0]


def counting_columns(nodes: NodeTable, columns: Sequence[int]) -> list[int]:
    """The columns that rise by one from each row to the next within a file."""
    if nodes.count < FEWEST_ROWS:
        return []
    opening = nodes.opening_rows()
    found = []
    for column in columns:
        start = [str(row[column]).strip().removesuffix(".0") for row in opening[:2]]
        if all(map(str.isdecimal, start)) and int(start[1]) == int(start[0]) + 1:
            number = cells.number(f"c{column}", nodes.table.types[column], False)
            (counts,) = nodes.database.first(f"""SELECT bool_and(counts) FROM (
                SELECT count(n) = count(*) AND min(n - row) = max(n - row) AS counts
                FROM (SELECT {number} AS n, row, part FROM nodes) GROUP BY part)""")
            found += [column] * counts
    return found


def may_name_row_numbers(name: str) -> bool:
    return re.fullmatch(_DOUBTFUL, name) is not None


def _may_be_ids(database: Database, table: Table, column: int) -> bool:
    kind = table.types[column]
    text = cells.text(f"c{column}", kind)
    whole = f"bool_and(c{column} = floor(c{column}))" if kind in ("FLOAT", "DOUBLE") else "true"
    query = f"SELECT count(DISTINCT {text}) = count(*) AND {whole} FROM nodes"
    return not cells.is_list(kind) and bool(database.first(query)[0])


def _compete(database: Database, table: Table, index: int, column: int) -> bool:
    """Whether edges that name values of the one would also find other rows by the other."""
    ours, theirs = (cells.text(f"c{c}", table.types[c]) for c in (index, column))
    shared, moved, rows = database.first(f"""SELECT
        (SELECT count(*) FROM (SELECT {ours} FROM nodes INTERSECT SELECT {theirs} FROM nodes)),
        count_if({ours} != {theirs}), count(*) FROM nodes""")
    return bool(moved) and shared == rows
