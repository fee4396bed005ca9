"""The edge table, streamed through a join with the node ids."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN
from gnndask.graph.limits import TO_SPILL, check_limit, check_memory
from gnndask.graph.raw import EdgeFiles, RawGraph, counted
from gnndask.graph.relations import check_multigraph_memory
from gnndask.graph.spill import Spill, check_disk, current_spill
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.edge_join import (
    LONG,
    UNKNOWN,
    join_edges,
    join_edges_on_disk,
    joined,
    kept_cells,
)
from gnndask.readers.tables.edge_splits import EdgeSplit
from gnndask.readers.tables.table import Part, Table

BYTES_PER_NODE = 160  # two hash tables of ids, which must not spill for the join to stream
DISK_BYTES_PER_EDGE = {False: 28, True: 56}  # at the most while sorting, by whether it is weighted
FETCH_ROWS = 1 << 22
MOST_SEARCHED = 16  # parts, for ids that are spelled in two ways
KNOWN = "source >= 0 AND target >= 0"


def read_edges(
    database: Database,
    table: Table,
    roles: dict[str, int],
    nodes: RawGraph,
    drop_unknown: bool,
    time: EdgeSplit | None = None,
    schema: str | None = None,
) -> RawGraph:
    """The graph of `nodes` with the table's edges, joined with the database's `ids`.

    With a `schema`, they are always arrays, and its table `nodes` has their carried cells in order.
    """
    table = replace(table, parts=[replace(part, number=at) for at, part in enumerate(table.parts)])
    if time and time.role_name in roles:
        table = replace(table, period=time.period(table, roles[time.role_name]))
    weighted, files = "weight" in roles, []
    if spill := current_spill():
        check_disk_for_edges(sum(part.rows for part in table.parts), weighted, table.origin, spill)
        files = join_edges_on_disk(database, table, roles, spill)
    else:
        (id_bytes,) = database.first("SELECT sum(strlen(id)) FROM ids")
        database.allow_memory(BYTES_PER_NODE * nodes.nodes + 2 * id_bytes)
        join_edges(database, table, roles)

    with reading(table.origin):
        count, notes = _check_ends(database, table, roles, drop_unknown)
        weight = f", {_weight_column(database, table, roles)} AS weight" if weighted else ""
        if time:
            weight += f", {_period_column(database, table, roles, time)} AS period"
    weight += kept_cells(table)
    query, undirected = f"SELECT source, target{weight} FROM edges WHERE {KNOWN}", table.undirected
    if "direction" in roles and (marked := _count(database, f"{KNOWN} AND both_ways")):
        notes.append(
            f"{table.origin}: column {table.names[roles['direction']]!r} marks "
            f"{counted(marked, 'edge')} as undirected."
        )
        # By time, a later row would then change how the others are merged.
        if marked == count and not (time or schema):
            undirected = True
        else:
            back = f"{KNOWN} AND both_ways AND source != target"
            query += f" UNION ALL SELECT target, source{weight} FROM edges WHERE {back}"
            count += _count(database, back)
    check_limit("edges", count, table.origin)

    raw = replace(nodes, undirected=undirected, notes=(*nodes.notes, *notes))
    if spill and not schema:
        scan = "SELECT * FROM read_parquet($1, hive_partitioning = false)"
        query = f"WITH edges AS NOT MATERIALIZED ({scan}) {query}"
        return replace(raw, edge_files=EdgeFiles(files, query, count, weighted))
    rows = "main.edges"
    if schema:
        check_multigraph_memory(nodes.nodes, count, 0, table.origin)
    # Repeats are then added up, and parallel edges kept, in one order whichever thread came first.
    if weighted or schema:
        rows = f"{schema}.nodes" if schema else "main.sorted"
        database.run(f"CREATE SCHEMA IF NOT EXISTS {schema or 'main'}")
        order = "part, row, source" if table.carried else "ALL"
        with reading(table.origin):
            database.run(f"CREATE TABLE {rows} AS SELECT * FROM ({query}) ORDER BY {order}")
        database.run(f"DROP {'VIEW' if spill else 'TABLE'} edges")
        for file in files:
            file.unlink()
        query = f"SELECT source, target{', weight' * weighted}{', period' * bool(time)} FROM edges"
    types: dict[str, Any] = {"source": np.int32, "target": np.int32}
    types |= {"weight": np.float64} if weighted else {}
    types |= {"period": np.uint8} if time else {}
    size = count * sum(np.dtype(kind).itemsize for kind in types.values())
    check_memory(size, f"Holding the {count:,} edges of {table.origin}", TO_SPILL)
    found = _fetch(database, rows, query, count, types)
    raw = replace(raw, sources=found["source"], targets=found["target"])
    return replace(raw, weights=found.get("weight"), edge_periods=found.get("period"))


def check_disk_for_edges(edges: int, weighted: bool, origin: str, spill: Spill) -> None:
    size = DISK_BYTES_PER_EDGE[weighted] * edges
    advice = "Name another folder in --scratch."
    check_disk(size, spill.folder.parent, f"Sorting the edges of {origin}", advice)


def _count(database: Database, condition: str) -> int:
    return database.first(f"SELECT count(*) FROM edges WHERE {condition}")[0]


def _check_ends(
    database: Database, table: Table, roles: dict[str, int], drop_unknown: bool
) -> tuple[int, list[str]]:
    """Refuse ragged rows and unknown ids. Gives the number of edges that are kept, and notes."""
    count, kept = _count(database, "true"), _count(database, KNOWN)
    if not (strays := count - kept):
        return kept, []
    if _count(database, f"source < {UNKNOWN}"):
        part, row, source = _first(database, table, roles, f"source < {UNKNOWN}")
        (rows,) = database.first(f"SELECT count(*) FROM ({part.query})", *part.parameters)
        why = cells.why_ragged(len(table.names), source == LONG, row == rows)
        raise InputError(f"{part.origin}, data row {row:,} {why}")
    node_origin = " or ".join(dict.fromkeys(end.origin for end in table.ends))
    _refuse_respelled(database, table, roles, node_origin)
    if drop_unknown and kept:
        return kept, [
            f"Dropped {counted(strays, 'edge')} with an end that is not in {node_origin}."
        ]
    part, row, source = _first(database, table, roles, f"NOT ({KNOWN})")
    role, end = ("source", table.ends[0]) if source == UNKNOWN else ("target", table.ends[1])
    where, name = _look_up(database, table, part, row, roles[role])
    advice = "Add the nodes, or pass --drop-unknown-edges."
    if strays == count > 1:
        advice = "No edge matches: check --id, --source and --target, and how ids are spelled."
    raise InputError(
        f"{where}: the {role} {name!r} is not an id in {end.origin} "
        f"({counted(strays, 'such edge')}). {advice}"
    )


def _weight_column(database: Database, table: Table, roles: dict[str, int]) -> str:
    """Which reading of the weights holds. Any that is not a usable number is refused."""
    decimal_comma = _count(database, "comma_proven") > 0
    weight = "comma_weight" if decimal_comma else "weight"
    largest = float(np.finfo(np.float32).max)
    unusable = f"{KNOWN} AND NOT coalesce({weight} BETWEEN 0 AND {largest}, false)"
    if bad := _count(database, unusable):
        part, row, value = _first(database, table, roles, unusable, weight)
        where, written = _look_up(database, table, part, row, roles["weight"])
        cause = cells.why_not_a_number(written, decimal_comma)
        advice = ""
        if value is not None and value < 0:
            cause = f"holds {written}, and a weight must not be negative"
            advice = " To learn from signed numbers, name the column in --edge-features instead."
        raise InputError(
            f"{where}: weight column {table.names[roles['weight']]!r} {cause} "
            f"({counted(bad, 'such row')}).{advice}"
        )
    return weight


def _period_column(database: Database, table: Table, roles: dict[str, int], time: EdgeSplit) -> str:
    """SQL for the edges' own periods. A cell that is no time is refused."""
    if time.role_name not in roles:
        return f"CAST({TRAIN} AS UTINYINT)"
    if bad := _count(database, unusable := f"{KNOWN} AND period IS NULL"):
        part, row, _ = _first(database, table, roles, unusable)
        where, written = _look_up(database, table, part, row, roles[time.role_name])
        raise time.refusal(where, table.names[roles[time.role_name]], written, bad)
    return "period"


def _first(
    database: Database, table: Table, roles: dict[str, int], condition: str, column: str = "source"
) -> tuple[Part, int, Any]:
    """The part, row and `column` of the first edge that meets a condition, by reading again."""
    for part in table.parts:
        query, parameters = joined(table, [part], roles, with_row=True)
        query = f"SELECT row, {column} FROM ({query}) WHERE {condition} ORDER BY row"
        if found := database.first(query, *parameters):
            return part, found[0], found[1]
    raise InputError(f"{table.origin} changed while it was being read.")


def _fetch(
    database: Database, table: str, query: str, count: int, types: dict[str, Any]
) -> dict[str, np.ndarray]:
    """The `count` edges that a query picks from a table, which it calls `edges`, as arrays."""
    arrays, done = {name: np.empty(count, kind) for name, kind in types.items()}, 0
    rows = f"SELECT * FROM {table} WHERE rowid >= $1 AND rowid < $2"
    for start in range(0, database.first(f"SELECT count(*) FROM {table}")[0], FETCH_ROWS):
        picked = f"WITH edges AS NOT MATERIALIZED ({rows}) {query}"
        block = database.run(picked, start, start + FETCH_ROWS).fetchnumpy()
        for name, array in arrays.items():
            array[done : done + len(block[name])] = block[name]
        done += len(block["source"])
    return arrays


def _refuse_respelled(
    database: Database, table: Table, roles: dict[str, int], node_origin: str
) -> None:
    """Refuse an end that is an id written as a float: 1e+05 by R, or 7.0 by pandas."""
    ends = ", ".join(
        cells.text(f"c{roles[r]}", table.types[roles[r]]) for r in ("source", "target")
    )

    def as_integer(text: str) -> str:
        return rf"""CASE WHEN regexp_full_match({text}, '\d+\.0+|\d(\.\d+)?[eE]\+\d\d')
            THEN CAST(TRY_CAST(TRY_CAST({text} AS DOUBLE) AS BIGINT) AS VARCHAR) ELSE {text} END"""

    for part in table.parts[:MOST_SEARCHED]:
        found = database.first(
            f"""SELECT row, cell, id FROM (
                SELECT * FROM (SELECT row, unnest([{ends}]) AS cell FROM ({part.query}))
                ANTI JOIN ids ON cell = id
            ) JOIN ids ON {as_integer("cell")} = {as_integer("id")} ORDER BY row""",
            *part.parameters,
        )
        if found:
            raise InputError(
                f"{part.origin}, data row {found[0]:,}: {found[1]!r} is not an id in "
                f"{node_origin}, which has {found[2]!r}. Ids are text, so save both tables' as "
                "integers: in R after options(scipen = 99), in pandas after astype('Int64')."
            )


def _look_up(
    database: Database, table: Table, part: Part, row: int, column: int
) -> tuple[str, str]:
    value = cells.text(f"c{column}", table.types[column])
    query = f"SELECT {value} FROM ({part.query}) WHERE row = {row}"
    return f"{part.origin}, data row {row:,}", database.first(query, *part.parameters)[0]
