"""Opens a path, a glob or a data frame as one table."""

from __future__ import annotations

import gzip
import logging
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import listed
from gnndask.graph.spill import current_spill
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database
from gnndask.readers.tables.files import refuse_other_formats, table_files
from gnndask.readers.tables.layout import HEAD_LINES, LONGEST_LINE
from gnndask.readers.tables.roles import plain
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.text_table import IsHeader, open_text
from gnndask.readers.tables.typed_table import open_frame, open_parquet

GZIP, PARQUET = b"\x1f\x8b", b"PAR1"
NO_TYPE = '"NULL"'  # of a column that is empty throughout its file

log = logging.getLogger(__name__)


def open_table(
    database: Database,
    source: Any,
    kind: str,
    header_words: set[str],
    is_header: IsHeader,
    title: str | None = None,
) -> Table:
    """Open a path, a glob or a data frame. `kind` is "node", "edge" or "id"."""
    origin = f"The {kind} table" + f" {title!r}" * bool(title)
    if isinstance(source, str | os.PathLike):
        files: list[Table] = []
        for path, partition in table_files(source).items():
            file = _open_file(database, path, header_words, is_header, kind != "id")
            files.append(_with_constants(file, partition))
        table = _joined(files, str(source), kind)
    elif is_dask_frame(source):
        table = _open_dask_frame(database, source, kind, origin)
    else:
        table = open_frame(database, source, kind, origin)
    for name, count in Counter(filter(None, table.names)).items():
        if count > 1:
            raise InputError(f"{table.origin} has {count} columns named {name!r}.")
    return table


def is_dask_frame(source: Any) -> bool:
    return hasattr(type(source), "npartitions") and hasattr(type(source), "to_parquet")


def _open_dask_frame(database: Database, frame: Any, kind: str, origin: str) -> Table:
    """Have the frame's own workers write it to the scratch folder, and open those files."""
    spill, folder = current_spill(), database.new_path()
    frame = frame.rename(columns=str)
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(drop=frame.index.name in frame.columns)
        keep_index = False
    else:
        keep_index = kind == "node"  # it may hold the ids
    log.info("Computing the %s table", kind)
    place = {"scheduler": spill.client} if spill and spill.client else {}
    # With no schema, each partition has the types of its values: a column of objects may be lists.
    frame.to_parquet(folder, write_index=keep_index, schema=None, compute_kwargs=place)
    files = [
        open_parquet(database, path, f"{origin}, partition {index}")
        for index, path in enumerate(table_files(folder))
    ]
    return _joined(files, origin, kind)


def _open_file(
    database: Database, path: Path, words: set[str], is_header: IsHeader, spaced: bool
) -> Table:
    with _opening(path):
        with path.open("rb") as file:
            packed = file.read(2) == GZIP
        open_file: Any = gzip.open if packed else open
        with open_file(path, "rb") as file:
            start = file.read(256)
            if start.startswith(PARQUET) and not packed:
                return open_parquet(database, path, str(path))
            refuse_other_formats(start, path)
            last_quote = _around_last_quote(file, path)
            if start.startswith(PARQUET):
                unpacked = database.new_path(".parquet")
                file.seek(0)
                with unpacked.open("xb") as copy:
                    shutil.copyfileobj(file, copy)
                return open_parquet(database, unpacked, str(path))
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            lines = [file.readline(LONGEST_LINE + 1) for _ in range(HEAD_LINES)]
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not UTF-8 text or Parquet. Save the table as one of them.")
    if long := [number for number, line in enumerate(lines, 1) if len(line) > LONGEST_LINE]:
        raise InputError(f"Cannot read {path}: line {long[0]} {cells.TOO_LONG}")
    return open_text(path, packed, lines, last_quote, words, is_header, spaced)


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


def _around_last_quote(file: Any, path: Path) -> bytes:
    """The bytes around a file's last quote. Reading to the end also tests a gzip's checksum."""
    file.seek(0)
    block = found = b""
    while fresh := file.read(1 << 22):
        check_limit("unpacked bytes", file.tell() * isinstance(file, gzip.GzipFile), str(path))
        block = block[-64:] + fresh
        if (at := block.rfind(b'"', 1)) > 0:
            found = block[at - 1 : at + 40]
    return found


def _with_constants(file: Table, values: dict[str, str]) -> Table:
    """A file's table with a further column for each of `values` that it lacks."""
    values = {name: value for name, value in values.items() if name not in file.names}
    if not values:
        return file
    (part,) = file.parts
    columns = ", ".join(
        f"CAST(${len(part.parameters) + 1 + at} AS VARCHAR) AS c{len(file.names) + at}"
        for at in range(len(values))
    )
    query = f"SELECT *, {columns} FROM ({part.query})"
    return replace(
        file,
        names=[*file.names, *values],
        types=file.types + [cells.TEXT if file.opening_rows else "VARCHAR"] * len(values),
        parts=[replace(part, query=query, parameters=(*part.parameters, *values.values()))],
    )


def _joined(files: list[Table], origin: str, kind: str) -> Table:
    """The files' rows as one table. The first alone may have the header, as Dask can write it."""
    first, types = files[0], files[0].types
    for other in files[1:]:
        inherits = first.has_header and not other.has_header and len(other.names) == len(types)
        if not inherits and [*map(plain, other.names)] != [*map(plain, first.names)]:
            advice = (
                " If each file holds a type of node, name each as in --nodes user=users.csv; or "
                "join them into one table, and name the types in --type-column."
            )
            raise InputError(
                f"{other.origin} differs from {first.origin} in its columns: "
                f"{listed(other.names)} against {listed(first.names)}.{advice * (kind == 'node')}"
            )
        types = [
            _common_type(ours, theirs, name, other.origin)
            for name, ours, theirs in zip(first.names, types, other.types, strict=True)
        ]
    parts = []
    for file in files:
        (part,) = file.parts
        casts = [f"CAST(c{c} AS {to}) AS c{c}" for c, to in enumerate(types) if to != file.types[c]]
        query = f"SELECT * REPLACE ({', '.join(casts)}) FROM ({part.query})"
        parts.append(replace(part, query=query) if casts else part)
    return replace(first, origin=origin, types=types, parts=parts)


def _common_type(ours: str, theirs: str, name: str, origin: str) -> str:
    """The type for a column of two files. pandas turns a part's integers to floats at a gap."""
    if ours == theirs or NO_TYPE in (ours, theirs):
        return theirs if ours == NO_TYPE else ours
    if cells.is_numeric(ours) and cells.is_numeric(theirs):
        return "BIGINT" if cells.is_whole(ours) and cells.is_whole(theirs) else "DOUBLE"
    raise InputError(
        f"{origin} differs from the files before it: column {name!r} holds {theirs} there, and "
        f"{ours} in them."
    )
