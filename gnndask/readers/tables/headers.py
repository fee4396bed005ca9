"""Decides whether the first row of a text table is a header."""

from __future__ import annotations

from collections.abc import Sequence

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.readers.tables.database import Database
from gnndask.readers.tables.layout import has_text_above_numbers, is_number
from gnndask.readers.tables.roles import TableOptions, is_position, is_row_number, plain
from gnndask.readers.tables.table import IsHeader


def nodes_have_header(header_words: set[str]) -> IsHeader:
    def decide(rows: list[list[str]]) -> bool:
        # A word such as 'class' may be a value too, but then its column tends to repeat it.
        named = any(
            plain(cell) in header_words
            and all(row[index : index + 1] != [cell] for row in rows[1:3])
            for index, cell in enumerate(rows[0])
        )
        return named or rows[0][0] == "" or bool(has_text_above_numbers(rows))

    return decide


def edges_have_header(
    database: Database, header_words: set[str], options: TableOptions
) -> IsHeader:
    """The header test for an edge table: a row that names a node in `ids` is an edge."""

    def decide(rows: list[list[str]]) -> bool:
        first = rows[0]
        if sum(plain(cell) in header_words for cell in first) >= 2 or first[0] == "":
            return True
        ends = []
        for default, column in enumerate((options.source, options.target)):
            if column is not None and not is_position(column):
                return True
            position = default if column is None else int(column)
            if -len(first) <= position < len(first):
                ends.append(first[position])
        if any(_is_id(database, end) for end in ends):
            others = [cell for cell in first if cell not in ends]
            return any(plain(cell) in header_words for cell in others)
        return not any(map(is_number, ends))

    return decide


def edge_ends(names: Sequence[str], roles: dict[str, int], origin: str) -> dict[str, int]:
    """`roles` with the first free columns for a source and a target that no name gave."""
    missing = [role for role in ("source", "target") if role not in roles]
    free = [c for c, name in enumerate(names) if c not in roles.values()]
    if len(free) > len(missing):
        free = [c for c in free if not is_row_number(names[c]) and plain(names[c]) != "id"]
    if len(free) < len(missing):
        raise InputError(
            f"{origin} needs a source and a target column, and has {listed(names)}. Cells are "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    return roles | dict(zip(missing, free, strict=False))


def _is_id(database: Database, cell: str) -> bool:
    return database.first("SELECT 1 FROM ids WHERE id = $1", cell) is not None
