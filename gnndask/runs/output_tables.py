"""Writes tables as CSV or Parquet, and never over a file that holds anything else."""

import csv
import glob
import io
import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.readers.tables.database import Database, open_database
from gnndask.runs.files import whole_file

SUFFIXES = (".csv", ".parquet")
ROW_GROUP_VALUES, MOST_GROUP_ROWS = 1 << 23, 1 << 17  # a row group is held in memory whole
BYTES_PER_COLUMN = 1 << 20
LONGEST_HEADER = 1 << 22

_FORMULA = r"^(\s*[-+=@－＋＝＠]|[\t\r])"
_PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"

log = logging.getLogger(__name__)


def matrix_columns(prefix: str, names: Iterable[str], matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Name a matrix's columns. Names that differ only in case get a _, since SQL ignores case."""
    columns: dict[str, np.ndarray] = {}
    taken: set[str] = set()
    for name, column in zip(names, matrix.T, strict=True):
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        columns[prefix + name] = column
    return columns


@dataclass(frozen=True)
class OutputTable:
    """A kind of table, known by its header."""

    holds: str
    header: str  # a pattern for the names joined by commas, with each of `prefixes` for its kind
    prefixes: tuple[str, ...]

    def check(self, path: Path, inputs: Iterable[str] = ()) -> Path:
        """Refuse a path that cannot or must not be written. Gives the file that it stands for."""
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"Cannot write {self.holds} to {path}: name a .csv or .parquet file.")
        try:
            target = path.expanduser().resolve()
            if target.exists() and not self._is_earlier_output(target):
                raise InputError(
                    f"{path} already exists, and does not hold earlier {self.holds}, so it is "
                    "never overwritten. Choose another name."
                )
            folder = next(folder for folder in target.parents if folder.exists())
        except (OSError, RuntimeError) as error:  # the second for a loop of links, or an unknown ~
            raise InputError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"Cannot write {path}: {folder} is not a folder you may write to.")
        for table in inputs:  # an earlier output may be an input now
            if Path(os.path.realpath(table)) == target:
                raise InputError(
                    f"{table} is an input, and is never overwritten. Choose another name."
                )
        return target

    def write(self, path: Path, columns: Mapping[str, np.ndarray]) -> None:
        """Write the columns through DuckDB, which reads them in place, a block at a time."""
        import duckdb

        target = self.check(path)
        arrays = {f"c{at}": np.asarray(column) for at, column in enumerate(columns.values())}
        with open_database() as database, whole_file(target) as scratch:
            database.allow_memory(BYTES_PER_COLUMN * len(columns))
            database.run("SET threads = 1")  # with more, blocks pile up to be put back in order
            try:
                database.connection.register("output", arrays)
                if path.suffix.lower() == ".csv":
                    cells, form = _without_formulas(database, arrays, path), "csv"
                else:
                    group = min(MOST_GROUP_ROWS, ROW_GROUP_VALUES // len(columns))
                    cells, form = list(arrays), f"parquet, ROW_GROUP_SIZE {group}"
                picks = ", ".join(map("{} AS {}".format, cells, map(_quoted, columns)))
                query = f"COPY (SELECT {picks} FROM output) TO $1 (FORMAT {form})"
                database.run(query, str(scratch))
            except (duckdb.Error, UnicodeError) as error:
                cause = str(error).splitlines()[0].replace(str(scratch), str(path))
                raise InputError(f"Cannot write {path}: {cause}") from None

    def _is_earlier_output(self, path: Path) -> bool:
        if not path.is_file():
            return False
        if path.stat().st_size == 0:  # as mktemp leaves it
            return True
        names = _column_names(path)
        kinds = [next(filter(name.startswith, self.prefixes), name) for name in names]
        apart = not any("," in kind for kind in kinds)
        return apart and re.fullmatch(self.header, ",".join(kinds)) is not None


def _quoted(name: str) -> str:
    """Quote a column's name for SQL, where it cannot be a parameter."""
    return '"' + name.replace('"', '""').replace("\0", "\ufffd") + '"'


def _without_formulas(
    database: Database, arrays: Mapping[str, np.ndarray], path: Path
) -> list[str]:
    """Each column's cells in SQL. An apostrophe makes a spreadsheet take a formula for text."""
    cells, escaped = [], 0
    for column, array in arrays.items():
        if array.dtype.kind in "biuf":
            cells.append(column)
            continue
        text = f"CAST({column} AS VARCHAR)"
        runs = f"regexp_matches({text}, '{_FORMULA}')"
        runs += f" AND NOT regexp_full_match({text}, '{_PLAIN_NUMBER}')"
        cells.append(f"CASE WHEN {runs} THEN '''' || {text} ELSE {text} END")
        escaped += database.first(f"SELECT count(*) FROM output WHERE {runs}")[0]
    if escaped:
        log.warning(
            "%s: put ' before the cells that a spreadsheet would run as formulas (%s). Parquet "
            "keeps them as they are.",
            path,
            f"{escaped:,}",
        )
    return cells


def _column_names(path: Path) -> list[str]:
    """A CSV or Parquet file's column names; none if it is not a table."""
    import duckdb

    try:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            opening = file.read(LONGEST_HEADER)
        if not opening.startswith("PAR1"):
            return next(csv.reader(io.StringIO(opening, newline="")))
        with open_database() as database:
            query = "SELECT name FROM parquet_schema($1) OFFSET 1"  # the first is the root
            return [name for (name,) in database.run(query, glob.escape(str(path))).fetchall()]
    except (csv.Error, duckdb.Error):
        return []
