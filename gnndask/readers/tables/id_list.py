"""Reads a file of node ids: one to a line, or a table's column."""

import logging
from pathlib import Path

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import open_database, reading
from gnndask.readers.tables.nodes import load_rows
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import (
    TableOptions,
    assign_roles,
    find_column,
    header_words,
    is_row_number,
    usual,
)

log = logging.getLogger(__name__)


def read_id_list(path: Path, column: str | None = None, typed: bool = False) -> list[str]:
    """The ids in the file's order. `column` is a name for theirs, besides the usual ones.

    If each type has its own ids, a column named `type` makes them such as `user:7`.
    """
    earlier = {"id": column} if column and not column.isdecimal() else {}
    words = header_words(["id"], TableOptions(), earlier)

    def is_header(rows: list[list[str]]) -> bool:
        return rows[0][0] == "" or any(usual(cell) in words for cell in rows[0])

    with open_database() as database:
        table = open_table(database, path, "id", words, is_header)
        names = table.names
        for note in table.notes:
            log.info("%s", note)
        found = assign_roles(names, ["id"], TableOptions(), earlier, table.origin, ["id"]).values()
        others = [at for at, name in enumerate(names) if not is_row_number(name)]
        if len(places := [*found] or others or range(len(names))) > 1:
            first = listed(names if table.has_header else table.opening_rows[0], 4)
            raise InputError(
                f"{table.origin} has several columns, starting with {first}. Give one id to a "
                "line, or a header in which their column is named id."
            )
        with reading(table.origin):
            count = load_rows(database, table)
            query = (
                f"SELECT row, c{len(names) - 1} IS NOT NULL FROM nodes WHERE ragged ORDER BY row"
            )
            if ragged := database.first(query):
                row, surplus = ragged
                cause = cells.why_ragged(len(names), surplus, row == count)
                raise InputError(f"{table.origin}, row {row:,}, {cause}")
            text = cells.text(f"c{places[0]}", table.types[places[0]])
            if typed and (at := find_column(names, "type")) is not None:
                text = f"{cells.text(f'c{at}', table.types[at])} || ':' || {text}"
            rows = database.run(f"SELECT {text} FROM nodes ORDER BY rowid").fetchall()
    return [each for (each,) in rows if each]
