"""Finds a text table's separator and first row from its opening lines.

DuckDB's own sniffer is not used, because it skips data rows until the rest look regular, and
splits `x;1,5` at the comma.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from gnndask.errors import InputError
from gnndask.readers.tables.roles import usual

HEAD_LINES = 200
LONGEST_LINE = 2_000_000
PREAMBLE_ROWS = 20  # a header is looked for this far down, comments aside
SEPARATORS = ("\t", ";", "|", ",")  # on a tie the earlier wins, since commas also mark decimals
COMMENT = r"\s*[#%]+(\s|$)"


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    """A text table's separator, and where its rows start."""

    separator: str | None  # None is any run of spaces and tabs
    skipped_lines: int
    titles: list[str]  # the skipped lines that are neither blank nor comments
    rows: list[list[str]]  # the opening rows, of which the first may be a header
    escape: str  # what stands before a quote inside quotes
    quotes_first_cells: bool


def find_layout(
    lines: Sequence[str], header_words: set[str], origin: str, spaced: bool = True
) -> Layout:
    """Unless it may be `spaced`, a table with no other separator has a single column."""
    body = ["\n" if re.match(COMMENT, line) else line for line in lines]
    escape = "\\" if _escapes_with_backslashes(body) else '"'
    if escape != '"':
        body = [line.replace('\\"', '""') for line in body]
    with _reading_long_cells(origin):
        separator = _separator(body)
        separator = separator if spaced or separator in SEPARATORS else ","
        rows = _split(body, separator)
        if not rows:
            raise InputError(f"{origin} is empty.")
        rows = rows[_first_row(rows, header_words) :]
        # NumPy and SNAP write the header as a comment.
        above = rows[0].line - 1
        if above >= 0 and re.match(COMMENT, lines[above]) and not _score(rows[0], header_words):
            for row in _split([lines[above].lstrip("#% \t")], separator):
                named = _score(row, header_words) >= min(2, len(row.cells))
                if named and len(row.cells) == len(rows[0].cells) and separator is not None:
                    rows.insert(0, _Row(above, row.cells))
    titles = [line.strip() for line in body[: rows[0].line] if re.search(r"\w", line)]
    quoted = all(body[row.line].startswith('"') for row in rows)
    return Layout(separator, rows[0].line, titles, [row.cells for row in rows], escape, quoted)


@contextmanager
def _reading_long_cells(origin: str) -> Iterator[None]:
    before = csv.field_size_limit(max(LONGEST_LINE, csv.field_size_limit()))
    try:
        yield
    except csv.Error as error:
        raise InputError(f"{origin} is not a table: {error}. Is a quote left open?") from None
    finally:
        csv.field_size_limit(before)


def _escapes_with_backslashes(lines: Sequence[str]) -> bool:
    r"""Whether a quote inside quotes is \", as Spark and R's write.table have it, and not ""."""
    cell = r'(^|[,;|\s])"[^"]*\\"[^",;|\s]'
    return any(re.search(cell, line) for line in lines if '\\"' in line)


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def has_text_above_numbers(rows: Sequence[Sequence[str]]) -> bool | None:
    """Whether the first row is text above every column of numbers; None if there are none."""
    tops = []
    for index, top in enumerate(rows[0]):
        below = [row[index] for row in rows[1:] if index < len(row) and row[index]]
        if top and (2 * sum(map(is_number, below)) > len(below) or is_number(top)):
            tops.append(top)
    return not any(map(is_number, tops)) if tops else None


def _separator(lines: Sequence[str]) -> str | None:
    def regular_rows(separator: str | None) -> int:
        widths = Counter(len(row.cells) for row in _split(lines, separator))
        split = [count for width, count in widths.items() if width > 1]
        return max(split) if 2 * sum(split) >= widths.total() > 0 else 0

    if all(re.match(r'"[^"]*" [^\s,;|]', line) for line in lines if line.strip()):
        return " "  # whatever the quoted cells hold, as in R's write.table
    best = max(SEPARATORS, key=regular_rows)
    blanks_mixed = best == "\t" and regular_rows(best) < regular_rows(None) == len(
        _split(lines, None)
    )
    if regular_rows(best) and not blanks_mixed:
        return best
    return " " if any(re.search(r'(^|\s)"', line) for line in lines) else None


def _split(lines: Sequence[str], separator: str | None) -> list[_Row]:
    if separator is None:
        return [_Row(number, line.split()) for number, line in enumerate(lines) if line.strip()]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, start = [], 0
    for cells in reader:
        rows.append(_Row(start, [cell.strip() for cell in cells]))
        start = reader.line_num
    return [row for row in rows if row.filled]


def _score(row: _Row, header_words: set[str]) -> int:
    return len({usual(cell) for cell in row.cells} & header_words)


def _first_row(rows: list[_Row], header_words: set[str]) -> int:
    """The index of the table's first row. Earlier ones are skipped only if they cannot be data."""
    scores = [_score(row, header_words) for row in rows[:PREAMBLE_ROWS]]
    best = scores.index(max(scores))
    header = rows[best]

    def like_data(row: _Row) -> bool:
        if len(row.cells) != len(header.cells) or row.filled < 2:
            return False
        prose = row.filled < header.filled or any(" " in cell for cell in row.cells)
        return not (prose and scores[best] > 1)

    if scores[best] and not any(map(like_data, rows[:best])):
        return best
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    for index, row in enumerate(rows[:PREAMBLE_ROWS]):
        if row.filled > 1 and not (row.cells[0][:1] in ("#", "%") and len(row.cells) != width):
            titled = has_text_above_numbers([row.cells for row in rows[index:]])
            return index if titled or all(len(r.cells) != width for r in rows[:index]) else 0
    return 0
