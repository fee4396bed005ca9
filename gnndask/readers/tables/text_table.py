"""The SQL that reads a text file's rows as cells."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gnndask.errors import InputError
from gnndask.graph.raw import counted, listed
from gnndask.readers.tables.cells import TEXT
from gnndask.readers.tables.database import path_pattern
from gnndask.readers.tables.layout import COMMENT, LONGEST_LINE, Layout, find_layout
from gnndask.readers.tables.table import Part, Table

IsHeader = Callable[[list[list[str]]], bool]  # from the opening rows

GZIP_RATIO = 3  # about, for edges
# A line of NetworkX's write_edgelist, such as: 1 2 {'weight': 4, 'colour': 'red'}
_NETWORKX_EDGE = r"([^\s,;]+)[\s,;]([^\s,;]+)[\s,;](\{(?:'.*)?\})\s*"
_NETWORKX_WEIGHT = r"''weight'': (?:np\.\w+\()?''?([^,})'']*)"  # quoted for SQL
_WHOLE_LINES = "delim = chr(2), quote = '', escape = ''"


def open_text(
    path: Path,
    packed: bool,
    lines: Sequence[str],
    last_quote: bytes,
    header_words: set[str],
    is_header: IsHeader,
    spaced: bool,
) -> Table:
    """The table in a text file that starts with `lines`. `last_quote` has its surroundings."""
    bytes_per_row = max(1, sum(map(len, lines)) // max(1, sum(map(bool, lines))))
    guess = path.stat().st_size * (GZIP_RATIO if packed else 1) // bytes_per_row
    file = Part(str(path), "", (path_pattern(path),), guess)
    body = [line for line in lines if line.strip() and not line.startswith("#")]
    if body and all(re.fullmatch(_NETWORKX_EDGE, line) for line in body):
        return _networkx_edges(file, packed)
    layout = find_layout(lines, header_words, str(path), spaced)
    _refuse_open_quote(path, last_quote, layout.separator)
    rows, has_header = layout.rows, is_header(layout.rows)
    if has_header and _has_row_names(layout, path):
        rows = [["", *rows[0]], *rows[1:]]
    width = _used(rows[0]) if has_header else max(map(_used, rows))
    names = rows[0][:width] if has_header else [str(index) for index in range(width)]
    query = f"""SELECT * FROM (
            SELECT *, c{width - 1} IS NULL OR extra IS NOT NULL AS ragged,
                row_number() OVER () - {int(has_header)} AS row
            FROM ({_cells(layout, packed, width)})
        ) WHERE row > 0"""

    notes: tuple[str, ...] = ()
    if layout.titles:
        skipped = counted(len(layout.titles), "line")
        notes = (f"{path}: skipped {skipped} above the table: {listed(layout.titles, 3)}.",)
    if not has_header and layout.separator in (",", "\t", ";") and rows[0] == names and width > 1:
        notes += (
            f"{path}: read the first row, {listed(names)}, as data. If it is the header that "
            "pandas gives unnamed columns, write names in its place.",
        )
    part = replace(file, query=query)
    return Table(str(path), names, [TEXT] * width, [part], has_header, rows, notes)


def _refuse_open_quote(path: Path, last_quote: bytes, separator: str | None) -> None:
    """Refuse a last quote that opens a cell: DuckDB would drop all after it without a word."""
    before, quote, after = last_quote.rpartition(b'"')
    breaks = f"{separator}\r\n".encode()
    if separator and quote and before[-1:] in breaks and after.lstrip(b" ")[:1] not in breaks:
        cell = after.decode(errors="replace").splitlines()[0]
        if separator != " " or after[:1] != b" ":
            raise InputError(f"{path} has a quote that is not closed, before {cell!r}.")


def _used(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells) if cell) + 1


def _has_row_names(layout: Layout, path: Path) -> bool:
    """Whether each row starts with a name that the header leaves out, as R's write.table does."""
    header, *rows = layout.rows
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    counts = len(rows) > 2 and all(row[0] == str(number) for number, row in enumerate(rows, 1))
    if longer and counts and not layout.quotes_first_cells:
        raise InputError(
            f"{path} has a cell more in each row than in its header. Name that column; if it "
            "holds R's row names, write the table with row.names = FALSE."
        )
    return longer and layout.quotes_first_cells and len({row[0] for row in rows}) == len(rows)


def _scan(columns: list[str], dialect: str, skipped_lines: int, packed: bool) -> str:
    types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    return f"""read_csv($1, auto_detect = false, header = false, columns = {{{types}}},
        {dialect}, skip = {skipped_lines}, null_padding = true, nullstr = chr(1),
        parallel = false, hive_partitioning = false, max_line_size = {LONGEST_LINE},
        compression = '{"gzip" if packed else "none"}')"""


def _cells(layout: Layout, packed: bool, width: int) -> str:
    """SQL for the rows' cells: NULL where a row lacks one, and any surplus in `extra`."""
    cells = [f"c{index}" for index in range(width)]
    if layout.separator is None:
        words = "list_filter(string_split(replace(line, chr(9), ' '), ' '), lambda w: w != '')"
        picks = ", ".join(f"words[{index + 1}] AS {c}" for index, c in enumerate([*cells, "extra"]))
        lines = _scan(["line"], _WHOLE_LINES, layout.skipped_lines, packed)
        return f"""SELECT {picks} FROM (SELECT {words} AS words FROM {lines})
            WHERE len(words) > 0 AND words[1] NOT IN ('#', '##', '%', '%%')"""
    dialect = f"""delim = '{layout.separator}', quote = '"', escape = '{layout.escape}'"""
    spare = max(1, *(len(row) - width for row in layout.rows))
    spares = [f"spare{index}" for index in range(spare)]
    return f"""SELECT {", ".join(cells)}, nullif(trim(concat({", ".join(spares)})), '') AS extra
        FROM {_scan(cells + spares, dialect, layout.skipped_lines, packed)}
        WHERE CASE WHEN c0 >= '0' AND c0 < '~' THEN true
            WHEN {cells[-1]} IS NULL AND regexp_matches(c0, '^{COMMENT}') THEN false
            ELSE regexp_matches(concat({", ".join(cells)}), '[^\\s\\x{{a0}}]') END"""


def _networkx_edges(file: Part, packed: bool) -> Table:
    """An edge list with a dict of attributes on each line. A weight is 1 where it has none."""
    pattern = "^" + _NETWORKX_EDGE.replace("'", "''") + "$"
    query = f"""SELECT found.u AS c0, found.v AS c1,
            coalesce(nullif(regexp_extract(found.data, '{_NETWORKX_WEIGHT}', 1), ''), '1') AS c2,
            found.data = '' AS ragged, row_number() OVER () AS row
        FROM (SELECT regexp_extract(line, '{pattern}', ['u', 'v', 'data']) AS found
            FROM {_scan(["line"], _WHOLE_LINES, 0, packed)}
            WHERE trim(line) != '' AND NOT prefix(line, '#'))"""
    part = replace(file, query=query)
    note = f"{file.origin}: read as NetworkX's edge list, with no attribute but 'weight'."
    return Table(file.origin, ["source", "target", "weight"], [TEXT] * 3, [part], notes=(note,))
