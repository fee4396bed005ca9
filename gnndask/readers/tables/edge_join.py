"""Turns the ids of an edge table into node numbers, by a join that workers can share."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from gnndask.errors import InputError
from gnndask.graph.spill import Spill, TaskLimits
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database, open_task_database, reading
from gnndask.readers.tables.table import End, Part, Table

UNKNOWN, SHORT, LONG = -1, -2, -3  # in place of a node number; the last two of a ragged row
PARTS_PER_JOIN = 128  # each join builds its hash tables anew, and plans each part's query

log = logging.getLogger(__name__)


def join_edges(database: Database, table: Table, roles: dict[str, int]) -> None:
    """Make the database's table `edges`, with the columns of `joined` and in no order."""
    log.info("Reading %s", table.origin)
    for index, parts in enumerate(_groups(table.parts, 1)):
        query, parameters = joined(table, parts, roles)
        into = "INSERT INTO edges" if index else "CREATE TABLE edges AS"
        with database.in_any_order(), _naming_the_part(database, table, parts):
            database.run(f"{into} {query}", *parameters)


def join_edges_on_disk(
    database: Database, table: Table, roles: dict[str, int], spill: Spill
) -> list[Path]:
    """Write the joined edges as Parquet files, and make `edges` a view of them."""
    limits, step = spill.limits(), f"Reading {table.origin}"
    if spill.workers and all(part.parameters for part in table.parts):  # and so in files
        database.save("SELECT * FROM ids", ids := limits.new_path(".parquet"))
        bare = replace(table, parts=[], opening_rows=[])
        groups = _groups(_split(table.parts, spill.workers), spill.workers)
        files = spill.run(step, join_parts, [(limits, ids, bare, each, roles) for each in groups])
    else:
        log.info("%s", step)
        files = [_save(database, limits, table, each, roles) for each in _groups(table.parts, 1)]
    database.view("edges", files)
    return files


def join_parts(
    limits: TaskLimits, ids: Path, table: Table, parts: list[Part], roles: dict[str, int]
) -> Path:
    """A worker's task: join some parts with the saved `ids`."""
    with open_task_database(limits) as database:
        database.view("ids", [ids])
        if table.period:
            database.use_utc()
        return _save(database, limits, table, parts, roles)


def joined(
    table: Table, parts: Sequence[Part], roles: dict[str, int], with_row: bool = False
) -> tuple[str, list[str]]:
    """SQL for the parts' `source` and `target` as node numbers, and its parameters.

    A weight gives `weight`, `comma_weight` and `comma_proven`, and a direction gives `both_ways`.
    """

    def text(role: str) -> str:
        return cells.text(f"c{roles[role]}", table.types[roles[role]])

    def ids(end: End) -> str:
        among = end.rows and f"node >= {end.rows.start} AND node < {end.rows.stop}"
        return f"(SELECT * FROM ids WHERE {among})" if among else "ids"

    more = kept_cells(table) or ", row" * with_row
    if "weight" in roles:
        # Whether commas mark decimals is known only at the end, so both readings are kept.
        cell, kind = f"c{roles['weight']}", table.types[roles["weight"]]
        typed = cells.is_numeric(kind)
        more += f""", {cells.number(cell, kind, False)} AS weight,
            {"CAST(NULL AS DOUBLE)" if typed else cells.number(cell, kind, True)} AS comma_weight,
            {"false" if typed else cells.is_decimal_comma(text("weight"))} AS comma_proven"""
    if "direction" in roles:
        more += f", lower({text('direction')}) = 'undirected' AS both_ways"
    if table.period:
        more += f", {table.period} AS period"

    queries = []
    parameters: list[str] = []
    columns = ", ".join(f"c{column}" for column in range(len(table.names)))
    for part in parts:
        rows = _renumbered(part, len(parameters))
        queries.append(f"SELECT {columns}, ragged, row, {part.number} AS part FROM ({rows})")
        parameters += part.parameters
    query = f"""SELECT CASE WHEN NOT ragged THEN coalesce(s.node, {UNKNOWN})
                WHEN c{len(table.names) - 1} IS NULL THEN {SHORT} ELSE {LONG} END AS source,
            coalesce(t.node, {UNKNOWN}) AS target {more}
        FROM ({" UNION ALL ".join(queries)})
        LEFT JOIN {ids(table.ends[0])} s ON {text("source")} = s.id
        LEFT JOIN {ids(table.ends[1])} t ON {text("target")} = t.id"""
    return query, parameters


def kept_cells(table: Table) -> str:
    """SQL to append to a list of columns: the carried ones, and where each row came from."""
    return "".join(f", c{column}" for column in table.carried) + ", part, row" * bool(table.carried)


def _renumbered(part: Part, earlier: int) -> str:
    """A part's query, with its parameters placed after `earlier` ones."""
    return re.sub(r"\$(\d+)", lambda found: f"${int(found[1]) + earlier}", part.query)


def _save(
    database: Database, limits: TaskLimits, table: Table, parts: list[Part], roles: dict[str, int]
) -> Path:
    query, parameters = joined(table, parts, roles)
    with database.in_any_order(), _naming_the_part(database, table, parts):
        database.save(query, path := limits.new_path(".parquet"), *parameters)
    return path


@contextmanager
def _naming_the_part(database: Database, table: Table, parts: list[Part]) -> Iterator[None]:
    """If parts cannot be read together, find the one that cannot be read alone."""
    try:
        with reading(parts[0].origin if len(parts) == 1 else table.origin):
            yield
    except InputError:
        for part in parts if len(parts) > 1 else ():
            with reading(part.origin):
                database.first(f"SELECT count(COLUMNS(*)) FROM ({part.query})", *part.parameters)
        raise


def _groups(parts: list[Part], fewest: int) -> list[list[Part]]:
    count = min(len(parts), fewest * -(-len(parts) // (fewest * PARTS_PER_JOIN)))
    return [parts[start::count] for start in range(count)]


def _split(parts: list[Part], workers: int) -> list[Part]:
    """Cut each Parquet file into a range of rows for each worker, unless the files are many."""
    if len(parts) >= 4 * workers:
        return parts
    pieces = []
    for part in parts:
        cuts = [part.rows * at // workers for at in range(workers + 1)]
        ranges = [f"row > {start} AND row <= {stop}" for start, stop in pairwise(cuts)]
        queries = [f"SELECT * FROM ({part.query}) WHERE {each}" for each in ranges]
        pieces += [replace(part, query=query) for query in queries] if part.seekable else [part]
    return pieces
