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
UNKNOWN, RAGGED = -1, -2  # in place of a node number

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EdgeList:
    """The edges as node numbers, in the files' order."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    notes: list[str]


def read_edges(
    database: Database, table: Table, roles: dict[str, int], node_origin: str, drop_unknown: bool
) -> EdgeList:
    """Read the edges, joined with the table `ids` that `load_nodes` made."""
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

    found = _fetch(database, table, starts[-1], "weight" in roles)
    sources, targets = found["source"], found["target"]
    if (ragged := sources == RAGGED).any():
        raise InputError(
            f"{cell(int(ragged.argmax()), 'source')[0]} does not have the table's "
            f"{len(table.names)} cells. {cells.WHY_RAGGED}"
        )
    unknown = (sources == UNKNOWN) | (targets == UNKNOWN)
    strays = int(np.count_nonzero(unknown))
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
    if not strays:
        return EdgeList(sources, targets, weights, [])
    note = f"Dropped {counted(strays, 'edge')} with an end that is not in {node_origin}."
    known = ~unknown
    return EdgeList(
        sources[known], targets[known], None if weights is None else weights[known], [note]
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
    into = "INSERT INTO edges" if index else "CREATE TABLE edges AS"
    query = f"""{into} SELECT row - 1 + {start} AS edge,
            CASE WHEN ragged THEN {RAGGED} ELSE coalesce(s.node, {UNKNOWN}) END AS source,
            coalesce(t.node, {UNKNOWN}) AS target {weights}
        FROM ({part.query})
        LEFT JOIN ids s ON {source} = s.id LEFT JOIN ids t ON {target} = t.id"""
    return database.run(query, *part.parameters).fetchall()[0][0]


def _fetch(database: Database, table: Table, count: int, weighted: bool) -> dict[str, np.ndarray]:
    types: dict[str, Any] = {"source": np.int32, "target": np.int32}
    if weighted:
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


def _look_up(
    database: Database, table: Table, part: Part, row: int, column: int
) -> tuple[str, str]:
    value = cells.text(f"c{column}", table.types[column])
    query = f"SELECT {value} FROM ({part.query}) WHERE row = {row}"
    found = database.first(query, *part.parameters)  # None from a stream, which is read only once
    return f"{part.origin}, data row {row:,}", found[0] if found else ""
