"""A private DuckDB database that spills to a scratch folder."""

from __future__ import annotations

import glob
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gnndask.errors import InputError
from gnndask.graph.spill import TaskLimits, current_spill
from gnndask.readers.tables.cells import TOO_LONG

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

WORKING_BYTES = 1 << 30
LEAST_BYTES = 1 << 27  # for each thread
SCRATCH = "FORMAT parquet, COMPRESSION snappy, DICTIONARY_SIZE_LIMIT 0"
MOST_THREADS = 4  # each takes a share of the working memory


class Database:
    """A DuckDB connection. Users' text reaches SQL as parameters only; columns go by position."""

    def __init__(self, connection: DuckDBPyConnection, scratch: Path, bounded: bool) -> None:
        self.connection, self.scratch, self._bounded = connection, scratch, bounded

    def run(self, query: str, *parameters: Any) -> DuckDBPyConnection:
        return self.connection.execute(query, parameters)

    def first(self, query: str, *parameters: Any) -> Any:
        """The first row, or None."""
        return next(iter(self.run(f"{query} LIMIT 1", *parameters).fetchall()), None)

    def new_path(self, suffix: str = "") -> Path:
        """An unused name in the scratch folder."""
        return self.scratch / f"{secrets.token_hex(8)}{suffix}"

    def allow_memory(self, extra_bytes: int) -> None:
        """Raise the memory limit, unless a budget has set it."""
        if not self._bounded:
            self.run(f"SET memory_limit = '{WORKING_BYTES + extra_bytes} bytes'")

    def use_utc(self) -> None:
        """Take times without a zone for UTC, whatever the machine's zone."""
        self.run("SET TimeZone = 'UTC'")

    def save(self, query: str, path: Path, *parameters: Any) -> None:
        """Write a query's rows as a Parquet file that is quick to read again."""
        self.run(f"COPY ({query}) TO ${len(parameters) + 1} ({SCRATCH})", *parameters, str(path))

    def view(self, name: str, files: Sequence[Path]) -> None:
        patterns = [*map(path_pattern, files)]
        self.connection.read_parquet(patterns, hive_partitioning=False).create_view(name)

    @contextmanager
    def within(self, schema: str) -> Iterator[None]:
        """Keep new tables in a schema, and look there first, so that several can have one name."""
        self.run(f"CREATE SCHEMA IF NOT EXISTS {schema}; USE {schema}")
        yield
        self.run("USE main")

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """For rows that keep their order: with more threads, they pile up to be put back in it."""
        (threads,) = self.first("SELECT current_setting('threads')")
        self.run("SET threads = 1")
        try:
            yield
        finally:
            self.run(f"SET threads = {threads}")

    @contextmanager
    def in_any_order(self) -> Iterator[None]:
        """Let threads write their rows as they come, which takes less memory."""
        self.run("SET preserve_insertion_order = false")
        try:
            yield
        finally:
            self.run("SET preserve_insertion_order = true")


def path_pattern(path: Path) -> str:
    """Escape a path for DuckDB, which takes every path for a glob."""
    return glob.escape(str(path.resolve()))


@contextmanager
def open_database(limits: TaskLimits | None = None) -> Iterator[Database]:
    """A database in the temporary folder, or within `limits`."""
    import duckdb

    parent = limits.folder if limits else None
    with tempfile.TemporaryDirectory(prefix="gnndask-", dir=parent) as scratch:
        settings: dict[str, Any] = {
            "temp_directory": scratch,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with closing(duckdb.connect(config=settings)) as connection:
            database = Database(connection, Path(scratch), limits is not None)
            (threads,) = database.first("SELECT current_setting('threads')")
            if limits:
                memory = max(LEAST_BYTES, limits.memory // 2)  # it counts only some of what it uses
                database.run(f"SET memory_limit = '{memory} bytes'")
                threads = min(limits.threads or threads, memory // LEAST_BYTES)
            database.run(f"SET threads = {min(threads, MOST_THREADS)}")
            database.run("SET enable_progress_bar = false")
            # Joins stay as written: a text file's size is guessed too badly to choose sides by.
            # And a long IN list must not become a join, whose threads lose the order of the rows.
            database.run("SET disabled_optimizers = 'join_order,build_side_probe_side,in_clause'")
            try:
                yield database
            except RuntimeError as error:
                if str(error) != "Query interrupted":  # what DuckDB makes of a signal
                    raise
                connection.interrupt()
                raise KeyboardInterrupt from None


@contextmanager
def open_task_database(limits: TaskLimits) -> Iterator[Database]:
    """A database for work on scratch files, whose failures are those of memory or of the disk."""
    import duckdb

    try:
        with open_database(limits) as database:
            yield database
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise InputError(f"Cannot sort in {limits.folder.parent}: {_cause(str(error))}") from None


@contextmanager
def reading(origin: str) -> Iterator[None]:
    """Turns DuckDB's errors into messages about the file, without its advice on its own options."""
    import duckdb

    try:
        yield
    except (duckdb.Error, UnicodeDecodeError) as error:  # DuckDB's message may quote bad bytes
        raise InputError(f"Cannot read {origin}: {_cause(str(error))}") from None


def _cause(message: str) -> str:
    line = re.search(r"Error on Line: (\d+)", message)
    where = f"line {line[1]}" if line else "a line"
    if "Out of Memory Error" in message and current_spill():
        return "it needs more memory than --memory-budget gives, or more room in --scratch."
    if "Expected Number of Columns" in message:
        return f"{where} has too many cells. A cell that holds the separator needs quotes."
    if "Maximum line size" in message:
        return f"{where} {TOO_LONG}"
    if "unterminated quote" in message:
        return f"{where} has a quote that is not closed, or text after a closing quote."
    if "Invalid unicode" in message or "codec can't decode" in message:
        return f"{where} is not UTF-8 text. Save the file as UTF-8."
    if "state machine reached an invalid state" in message:
        return "it mixes kinds of line ending, or has a stray quote."
    summary = re.split(r"Possible (?:fixes|Solution)|\nLINE \d", message, flags=re.I)[0]
    return " ".join(summary.split())[:400]
