"""The edge table, streamed through a join with the node ids."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import counted
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.table import Part, Table

BYTES_PER_NODE = 160  # two hash tables of ids, which must not spill for the join to stream
FETCH_ROWS = 1 << 22
UNKNOWN, SHORT, LONG = -1, -2, -3  # in place of a node number; the last two of a ragged row

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EdgeList:
    """The edges as node numbers, in the files' order."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    notes: list[str]
    undirected: bool = False


def read_edges(
    database: Database, table: Table, roles: dict[str, int], node_origin: str, drop_unknown: bool
) -> EdgeList:
    """Read the edges, joined with the table `ids` that `index_ids` made."""
    nodes, id_bytes = database.first("SELECT count(*), sum(strlen(id)) FROM ids")
    database.allow_memory(BYTES_PER_NODE * nodes + 2 * id_bytes)
    starts = [0]
    for index, part in enumerate(table.parts):
        log.info("Reading %s", part.origin)
        with reading(part.origin):
            starts.append(starts[-1] + _join(database, table, index, roles, starts[-1]))
        check_limit("edges", starts[-1], table.origin)

    def cell(edge: int, role: str) -> tuple[str, str]:
        """Where an edge's cell is, and what it holds."""
        index = int(np.searchsorted(starts, edge, "right")) - 1
        return _look_up(database, table, table.parts[index], edge - starts[index] + 1, roles[role])

    found = _fetch(database, table, starts[-1], roles)
    sources, targets = found["source"], found["target"]
    if (ragged := sources < UNKNOWN).any():
        edge = int(ragged.argmax())
        why = cells.why_ragged(len(table.names), sources[edge] == LONG, edge + 1 in starts)
        raise InputError(f"{cell(edge, 'source')[0]} {why}")
    unknown = (sources == UNKNOWN) | (targets == UNKNOWN)
    strays = int(np.count_nonzero(unknown))
    if strays:
        _refuse_respelled(database, table, roles, node_origin)
    if strays and (not drop_unknown or strays == len(unknown)):
        edge = int(unknown.argmax())
        role = "source" if sources[edge] == UNKNOWN else "target"
        where, name = cell(edge, role)
        advice = "Add the nodes, or pass --drop-unknown-edges."
        if strays == len(unknown) > 1:
            advice = "No edge matches: check --id, --source and --target, and how ids are spelled."
        raise InputError(
            f"{where}: the {role} {name!r} is not an id in {node_origin} "
            f"({counted(strays, 'such edge')}). {advice}"
        )

    weights = None
    if "weight" in roles:
        decimal_comma = bool(found["comma_proven"].any())
        weights = found["comma_weight" if decimal_comma else "weight"]
        usable = (weights >= 0) & (weights <= np.finfo(np.float32).max)
        if len(bad := np.flatnonzero(~usable & ~unknown)):
            where, written = cell(int(bad[0]), "weight")
            cause = cells.why_not_a_number(written, decimal_comma)
            if weights[bad[0]] < 0:
                cause = f"holds {written}, and a weight must not be negative"
            raise InputError(
                f"{where}: weight column {table.names[roles['weight']]!r} {cause} "
                f"({counted(len(bad), 'such row')})."
            )
    notes = []
    both_ways = found.get("both_ways", np.zeros(len(sources), bool))
    if strays:
        notes.append(f"Dropped {counted(strays, 'edge')} with an end that is not in {node_origin}.")
        sources, targets, both_ways = sources[~unknown], targets[~unknown], both_ways[~unknown]
        weights = None if weights is None else weights[~unknown]
    if not both_ways.any():
        return EdgeList(sources, targets, weights, notes)
    notes.append(
        f"{table.origin}: column {table.names[roles['direction']]!r} marks "
        f"{counted(int(both_ways.sum()), 'edge')} as undirected."
    )
    if both_ways.all():
        return EdgeList(sources, targets, weights, notes, undirected=True)
    back = both_ways & (sources != targets)
    return EdgeList(
        np.concatenate([sources, targets[back]]),
        np.concatenate([targets, sources[back]]),
        None if weights is None else np.concatenate([weights, weights[back]]),
        notes,
    )


def _join(database: Database, table: Table, index: int, roles: dict[str, int], start: int) -> int:
    """Append a file's edges to the table `edges`, as node numbers; returns how many."""
    part = table.parts[index]
    source, target = (
        cells.text(f"c{roles[r]}", table.types[roles[r]]) for r in ("source", "target")
    )
    weights = ""
    if "weight" in roles:
        # Whether commas mark decimals is known only at the end, so both readings are kept.
        cell, kind = f"c{roles['weight']}", table.types[roles["weight"]]
        comma = (
            "false" if cells.is_numeric(kind) else cells.is_decimal_comma(cells.text(cell, kind))
        )
        weights = f""", {cells.number(cell, kind, False)} AS weight,
            {cells.number(cell, kind, True)} AS comma_weight, {comma} AS comma_proven"""
    if "direction" in roles:
        direction = cells.text(f"c{roles['direction']}", table.types[roles["direction"]])
        weights += f", lower({direction}) IN ('undirected', 'mutual') AS both_ways"
    into = "INSERT INTO edges" if index else "CREATE TABLE edges AS"
    query = f"""{into} SELECT row - 1 + {start} AS edge,
            CASE WHEN NOT ragged THEN coalesce(s.node, {UNKNOWN})
                WHEN c{len(table.names) - 1} IS NULL THEN {SHORT} ELSE {LONG} END AS source,
            coalesce(t.node, {UNKNOWN}) AS target {weights}
        FROM ({part.query})
        LEFT JOIN ids s ON {source} = s.id LEFT JOIN ids t ON {target} = t.id"""
    return database.run(query, *part.parameters).fetchall()[0][0]


def _fetch(
    database: Database, table: Table, count: int, roles: dict[str, int]
) -> dict[str, np.ndarray]:
    types: dict[str, Any] = {"source": np.int32, "target": np.int32}
    if "direction" in roles:
        types["both_ways"] = bool
    if "weight" in roles:
        types |= {"weight": np.float64, "comma_weight": np.float64, "comma_proven": bool}
    size = count * sum(np.dtype(kind).itemsize for kind in types.values())
    check_memory(size, f"Holding the {count:,} edges of {table.origin}")
    arrays = {name: np.empty(count, kind) for name, kind in types.items()}
    for start in range(0, count, FETCH_ROWS):
        query = "SELECT * FROM edges WHERE rowid >= $1 AND rowid < $2"
        block = database.run(query, start, start + FETCH_ROWS).fetchnumpy()
        for name, array in arrays.items():
            array[block["edge"]] = np.ma.filled(block[name], np.nan)
    database.run("DROP TABLE edges")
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

    for part in table.parts:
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
