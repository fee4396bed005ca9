"""The node table's ids, types and split."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, SPLITS, TEST, TRAIN, VAL
from gnndask.graph.limits import check_limit
from gnndask.graph.raw import counted, listed
from gnndask.graph.texts import Texts
from gnndask.readers.labels import MISSING_AMONG_NUMBERS
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.table import Table
from gnndask.readers.type_names import name_types

BYTES_PER_COLUMN = 1 << 20  # DuckDB holds a few blocks of each in memory while it appends
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(
        ("", "nan", "<na>", "unlabeled", "unlabelled", *MISSING_AMONG_NUMBERS), NO_SPLIT
    ),
}


@dataclass(frozen=True)
class NodeTable:
    """The table `nodes` in the database, whose `rowid` is the node's row."""

    database: Database
    table: Table
    id_column: int
    count: int
    unit: ClassVar[str] = "node"  # what messages call a row

    def text(self, column: int) -> str:
        return cells.text(f"c{column}", self.table.types[column])

    def cell(self, node: int, column: int) -> str:
        query = f"SELECT {self.text(column)} FROM nodes WHERE rowid = $1"
        return self.database.first(query, int(node))[0]

    def opening_rows(self) -> list[tuple[Any, ...]]:
        """The first rows' cells, with None for any that is neither text nor a number."""
        picks = [
            f"c{c}" if kind in (cells.TEXT, "VARCHAR") or cells.is_numeric(kind)
            else f"CAST(c{c} AS VARCHAR)" if kind.startswith("ENUM") else "NULL"
            for c, kind in enumerate(self.table.types)
        ]  # fmt: skip
        return self.database.run(f"SELECT {', '.join(picks)} FROM nodes LIMIT 20").fetchall()

    def place(self, node: int) -> str:
        """The file, row and id of a node, for a message."""
        query = f"SELECT part, row, {self.text(self.id_column)} FROM nodes WHERE rowid = $1"
        part, row, name = self.database.first(query, int(node))
        return f"{self.table.parts[part].origin}, data row {row:,} (node {name!r})"

    def distinct(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each node's index into the column's distinct values, and those values, sorted."""
        value = self.text(column)
        self.database.run(f"""CREATE OR REPLACE TABLE choices AS
            SELECT value, row_number() OVER (ORDER BY value) - 1 AS code
            FROM (SELECT DISTINCT {value} AS value FROM nodes)""")
        found = self.database.run(f"""SELECT nodes.rowid AS node, code
            FROM nodes JOIN choices ON {value} = value""").fetchnumpy()
        codes = np.empty(self.count, np.int64)
        codes[found["node"]] = found["code"]
        values = self.database.run("SELECT value FROM choices ORDER BY code").fetchall()
        return codes, [value for (value,) in values]


@contextmanager
def only_rows(
    nodes: NodeTable, kept: np.ndarray, origin: str, columns: Sequence[int] = ()
) -> Iterator[NodeTable]:
    """The table with only the rows that a mask marks and, if any are named, only those columns."""
    database, picked = nodes.database, ", ".join(f"c{column}" for column in set(columns))
    database.run("ALTER TABLE nodes RENAME TO all_nodes")
    database.connection.register("mask", {"kept": kept})
    with database.on_one_thread():
        database.run(f"""CREATE TABLE nodes AS
            SELECT {f"{picked}, part, row" if columns else "all_nodes.*"}
            FROM all_nodes POSITIONAL JOIN mask WHERE kept""")
    yield replace(nodes, table=replace(nodes.table, origin=origin), count=int(kept.sum()))
    database.run("DROP TABLE nodes")
    database.run("ALTER TABLE all_nodes RENAME TO nodes")


def load_rows(database: Database, table: Table) -> int:
    """Load the database's table `nodes`, and count its rows."""
    database.allow_memory(BYTES_PER_COLUMN * len(table.names))
    for index, part in enumerate(table.parts):
        into = "INSERT INTO nodes" if index else "CREATE TABLE nodes AS"
        with database.on_one_thread(), reading(part.origin):
            database.run(f"{into} SELECT *, {index} AS part FROM ({part.query})", *part.parameters)
    (count,) = database.first("SELECT count(*) FROM nodes")
    if count == 0:
        raise InputError(f"{table.origin} has no rows.")
    check_limit("nodes", count, table.origin)
    return count


def index_ids(database: Database, table: Table, id_column: int, count: int) -> NodeTable:
    """Make the database's table `ids`, of each node's `id` and number, from its `nodes`."""
    nodes, width = NodeTable(database, table, id_column, count), len(table.names)
    query = f"SELECT rowid, c{width - 1} IS NOT NULL FROM nodes WHERE ragged ORDER BY rowid"
    if ragged := database.first(query):
        row, surplus = ragged
        raise InputError(f"{nodes.place(row)} {cells.why_ragged(width, surplus, row == count - 1)}")
    database.run(f"""CREATE TABLE ids AS
        SELECT {nodes.text(id_column)} AS id, CAST(rowid AS INTEGER) AS node FROM nodes""")
    name = table.names[id_column]
    if empty := database.first("SELECT node FROM ids WHERE id = '' ORDER BY node"):
        raise InputError(f"{nodes.place(empty[0])}: the id in column {name!r} is empty.")
    repeat, repeats = database.first("""SELECT min(last), count(*)
        FROM (SELECT max(node) AS last FROM ids GROUP BY id HAVING count(*) > 1)""")
    if repeats:
        raise InputError(
            f"{nodes.place(repeat)}: the id in column {name!r} is in an earlier row too "
            f"({counted(repeats, 'repeated id')}). If another column has the ids, name it in --id."
        )
    return nodes


def read_ids(nodes: NodeTable) -> np.ndarray | Texts:
    if cells.is_whole(nodes.table.types[nodes.id_column]):
        query = "SELECT CAST(id AS BIGINT) AS id FROM ids"
        return np.asarray(nodes.database.run(query).fetchnumpy()["id"])

    def names() -> Iterator[str]:
        result = nodes.database.run("SELECT id FROM ids")
        while rows := result.fetchmany(1 << 16):
            yield from (name for (name,) in rows)

    return Texts.of(names())


def read_types(nodes: NodeTable, column: int) -> tuple[np.ndarray, tuple[str, ...]]:
    origin = f"The type column {nodes.table.names[column]!r}"
    return name_types(*nodes.distinct(column), origin, nodes.place)


def split_by_values(nodes: NodeTable, columns: Sequence[int]) -> int | None:
    """The column that holds train beside val or test and nothing else, whatever its name."""
    opening, found = nodes.opening_rows(), []
    for column in columns:
        kind = nodes.table.types[column]
        written = (str(row[column] or "").strip().lower() for row in opening)
        is_text = kind in (cells.TEXT, "VARCHAR") or kind.startswith("ENUM")
        if is_text and all(word in SPLIT_WORDS for word in written):
            splits = {SPLIT_WORDS.get(word.strip().lower()) for word in nodes.distinct(column)[1]}
            if TRAIN in splits and splits & {VAL, TEST} and None not in splits:
                found.append(column)
    if len(found) > 1:
        raise InputError(
            f"{nodes.table.origin}: any of the columns "
            f"{listed([nodes.table.names[c] for c in found])} could be the split. Choose one with "
            "--split-column."
        )
    return found[0] if found else None


def read_split(nodes: NodeTable, column: int) -> np.ndarray | None:
    """Each node's split from one column; None if it is empty throughout."""
    codes, words = nodes.distinct(column)
    splits = np.array([SPLIT_WORDS.get(word.strip().lower(), -1) for word in words])[codes]
    if len(bad := np.flatnonzero(splits < 0)):
        raise InputError(
            f"{nodes.place(bad[0])}: the split column {nodes.table.names[column]!r} holds "
            f"{words[codes[bad[0]]]!r} ({counted(len(bad), 'such row')}). Write train, val or "
            "test, or leave it empty."
        )
    return splits.astype(np.uint8)[:, None] if np.any(splits != NO_SPLIT) else None


def read_masks(nodes: NodeTable, columns: Mapping[int, int]) -> np.ndarray:
    """The split from a column of true or false for each of train, val and test."""
    splits = np.full(nodes.count, NO_SPLIT, np.uint8)
    answers = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "": 0}
    for split, column in columns.items():
        codes, words = nodes.distinct(column)
        mask = np.array([answers.get(word.lower(), -1) for word in words])[codes]
        if len(bad := np.flatnonzero(mask < 0)):
            raise InputError(
                f"{nodes.place(bad[0])}: the mask column {nodes.table.names[column]!r} holds "
                f"{words[codes[bad[0]]]!r}, not true or false."
            )
        if len(both := np.flatnonzero((mask == 1) & (splits != NO_SPLIT))):
            raise InputError(
                f"{nodes.place(both[0])} is in both the {SPLITS[splits[both[0]]]} and the "
                f"{SPLITS[split]} split ({counted(len(both), 'such node')})."
            )
        splits[mask == 1] = split
    return splits[:, None]
