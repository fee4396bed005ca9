"""Decides whether the first row of a text table is a header."""

from __future__ import annotations

from gnndask.readers.tables.database import Database
from gnndask.readers.tables.layout import has_text_above_numbers, is_number
from gnndask.readers.tables.roles import TableOptions, is_position, usual
from gnndask.readers.tables.text_table import IsHeader


def nodes_have_header(header_words: set[str]) -> IsHeader:
    def decide(rows: list[list[str]]) -> bool:
        # A word such as 'class' may be a value too, but then its column tends to repeat it.
        named = any(
            usual(cell) in header_words
            and all(row[index : index + 1] != [cell] for row in rows[1:3])
            for index, cell in enumerate(rows[0])
        )
        repeats_zero = rows[0][:2] == ["0", "1"] and any(row[0] == "0" for row in rows[1:])
        numbered = _counts_columns(rows) or repeats_zero
        return named or numbered or rows[0][0] == "" or bool(has_text_above_numbers(rows))

    return decide


def edges_have_header(
    database: Database, header_words: set[str], options: TableOptions
) -> IsHeader:
    """The header test for an edge table: a row that names a node in `ids` is an edge."""

    def decide(rows: list[list[str]]) -> bool:
        first = rows[0]
        if sum(usual(cell) in header_words for cell in first) >= 2 or first[0] == "":
            return True
        if _counts_columns(rows) or (
            first in (["0", "1"], ["0", "1", "2"]) and not _is_id(database, "0")
        ):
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
            return any(usual(cell) in header_words for cell in others)
        return not any(map(is_number, ends))

    return decide


def _counts_columns(rows: list[list[str]]) -> bool:
    """Whether the first row is 0, 1, 2 and so on, as pandas names columns, and unlike the rest."""
    first, *below = rows
    if len(first) < 2 or first != [str(column) for column in range(len(first))]:
        return False
    columns = list(zip(*below, strict=False))
    no_integers = [not any(map(str.isdecimal, column)) for column in columns]
    return len(first) > 3 or (len(below) > 2 and any(no_integers))


def _is_id(database: Database, cell: str) -> bool:
    return database.first("SELECT 1 FROM ids WHERE id = $1", cell) is not None
