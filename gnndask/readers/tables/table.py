"""A table in text files, Parquet files or memory, as SQL with the columns c0, c1 and so on."""

from __future__ import annotations

import glob
import gzip
import os
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import counted, listed
from gnndask.readers.tables.cells import TEXT
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.layout import COMMENT, HEAD_LINES, Layout, find_layout
from gnndask.readers.tables.roles import plain

LONGEST_LINE = 2_000_000  # DuckDB's limit
GZIP, PARQUET = b"\x1f\x8b", b"PAR1"

IsHeader = Callable[[list[list[str]]], bool]  # from the opening rows


@dataclass(frozen=True)
class Part:
    """One file. Its query also gives `row`, from 1, and `ragged`: too few or too many cells."""

    origin: str
    query: str
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """A table's columns, and a query for each of its files."""

    origin: str
    names: list[str]  # "0", "1" and so on where there is no header
    types: list[str]  # DuckDB's, or TEXT
    parts: list[Part]
    has_header: bool = True
    opening_rows: list[list[str]] = field(default_factory=list)  # of a text file
    notes: tuple[str, ...] = ()


def open_table(
    database: Database, source: Any, kind: str, header_words: set[str], is_header: IsHeader
) -> Table:
    """Open a path, a glob, or a pandas or Arrow table. `kind` is "node" or "edge"."""
    if isinstance(source, str | os.PathLike):
        first, *others = [
            _open_file(database, path, header_words, is_header) for path in _paths(source)
        ]
        for other in others:
            if [*map(plain, other.names)] != [
                *map(plain, first.names)
            ] or other.types != first.types:
                raise InputError(
                    f"{other.origin} differs from {first.origin} in its columns' names or types: "
                    f"{listed(other.names)} against {listed(first.names)}."
                )
        parts = [part for file in (first, *others) for part in file.parts]
        table = replace(first, origin=str(source), parts=parts)
    else:
        table = _open_frame(database, source, kind)
    for name, count in Counter(filter(None, table.names)).items():
        if count > 1:
            raise InputError(f"{table.origin} has {count} columns named {name!r}.")
    return table


def _paths(source: str | os.PathLike[str]) -> list[Path]:
    path = Path(source)
    if path.is_file():
        return [path]
    pattern = f"{glob.escape(str(path))}/[!_]*" if path.is_dir() else str(path)
    found = [Path(name) for name in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    if not (files := [file for file in found if file.is_file()]):
        raise InputError(f"{source} does not exist, or matches no file.")

    def natural(file: Path) -> list[str]:  # part-2 before part-10
        return [piece.zfill(20) for piece in re.split(r"(\d+)", str(file))]

    return sorted(files, key=natural)


def _open_file(database: Database, path: Path, words: set[str], is_header: IsHeader) -> Table:
    with _opening(path):
        with path.open("rb") as file:
            packed = file.read(2) == GZIP
        open_file: Any = gzip.open if packed else open
        with open_file(path, "rb") as file:
            magic = file.read(4)
            if packed and magic == PARQUET:
                unpacked = database.scratch / f"{len(list(database.scratch.iterdir()))}.parquet"
                _check_gzip(file, path)
                file.seek(0)
                with unpacked.open("xb") as copy:
                    shutil.copyfileobj(file, copy)
                return _open_parquet(database, unpacked, str(path))
            if packed:
                _check_gzip(file, path)
        if magic == PARQUET:
            return _open_parquet(database, path, str(path))
        if magic == b"PK\x03\x04":
            raise InputError(f"{path} is a workbook or a zip archive. Save the table as CSV.")
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            lines = [file.readline(LONGEST_LINE) for _ in range(HEAD_LINES)]
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not UTF-8 text or Parquet. Save the table as one of them.")
    layout = find_layout(lines, words, str(path))
    return _text_table(path, packed, layout, is_header(layout.rows))


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _check_gzip(file: Any, path: Path) -> None:
    """Read a gzip file to its end to test its checksum, which DuckDB does not."""
    while file.read(1 << 22):
        check_limit("unpacked bytes", file.tell(), str(path))


def _text_table(path: Path, packed: bool, layout: Layout, has_header: bool) -> Table:
    def used(cells: list[str]) -> int:
        return max(index for index, cell in enumerate(cells) if cell) + 1

    width = used(layout.rows[0]) if has_header else max(map(used, layout.rows))
    names = layout.rows[0][:width] if has_header else [str(index) for index in range(width)]
    cells = [f"c{index}" for index in range(width)]

    # Cells that a row lacks are NULL, and empty ones are ''. One more column takes any surplus.
    def scan(columns: list[str], dialect: str) -> str:
        types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
        return f"""read_csv($1, auto_detect = false, header = false, columns = {{{types}}},
            {dialect}, skip = {layout.skipped_lines}, null_padding = true, nullstr = chr(1),
            parallel = false, hive_partitioning = false,
            compression = '{"gzip" if packed else "none"}')"""

    if layout.separator is None:
        words = "list_filter(string_split(replace(line, chr(9), ' '), ' '), lambda w: w != '')"
        picks = ", ".join(f"words[{index + 1}] AS {c}" for index, c in enumerate([*cells, "extra"]))
        lines = scan(["line"], "delim = chr(2), quote = '', escape = ''")
        rows = f"""SELECT {picks} FROM (SELECT {words} AS words FROM {lines})
            WHERE len(words) > 0 AND words[1] NOT IN ('#', '##', '%', '%%')"""
    else:
        dialect = f"""delim = '{layout.separator}', quote = '"', escape = '"'"""
        spare = max(1, *(len(row) - width for row in layout.rows))
        spares = [f"spare{index}" for index in range(spare)]
        rows = f"""SELECT {", ".join(cells)}, nullif(trim(concat({", ".join(spares)})), '') AS extra
            FROM {scan(cells + spares, dialect)}
            WHERE CASE WHEN c0 >= '0' AND c0 < '~' THEN true
                WHEN {cells[-1]} IS NULL AND regexp_matches(c0, '^{COMMENT}') THEN false
                ELSE regexp_matches(concat({", ".join(cells)}), '[^\\s\\x{{a0}}]') END"""
    query = f"""SELECT * FROM (
            SELECT *, {cells[-1]} IS NULL OR extra IS NOT NULL AS ragged,
                row_number() OVER () - {int(has_header)} AS row
            FROM ({rows})
        ) WHERE row > 0"""

    notes: tuple[str, ...] = ()
    if layout.titles:
        skipped = counted(len(layout.titles), "line")
        notes = (f"{path}: skipped {skipped} above the table: {listed(layout.titles, 3)}.",)
    part = Part(str(path), query, (_pattern(path),))
    return Table(str(path), names, [TEXT] * width, [part], has_header, layout.rows, notes)


def _open_parquet(database: Database, path: Path, origin: str) -> Table:
    scan = "read_parquet($1, hive_partitioning = false)"
    return _typed_table(database, scan, (_pattern(path),), origin)


def _open_frame(database: Database, frame: Any, kind: str) -> Table:
    origin = f"The {kind} table"
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):  # pandas
        if any(frame.index.names) or frame.index.dtype.kind not in "iu":
            frame = frame.reset_index(drop=frame.index.name in frame.columns)
        frame = frame.rename(columns=str)
    elif not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(
            f"{origin} should be a path or a pandas or Arrow table, not {type(frame).__name__}."
        )
    with reading(origin):
        database.connection.register(f"{kind}_frame", frame)
    return _typed_table(database, f"{kind}_frame", (), origin)


def _typed_table(database: Database, scan: str, parameters: tuple[str, ...], origin: str) -> Table:
    with reading(origin):
        columns = database.run(f"DESCRIBE SELECT * FROM {scan}", *parameters).fetchall()
    cells = ", ".join(f"c{index}" for index in range(len(columns)))
    query = f"SELECT *, false AS ragged, row_number() OVER () AS row FROM {scan} AS t({cells})"
    names, types = [column[0] for column in columns], [column[1] for column in columns]
    return Table(origin, names, types, [Part(origin, query, parameters)])


def _pattern(path: Path) -> str:
    """Escape a path for DuckDB, which takes every path for a glob."""
    return glob.escape(str(path.resolve()))
