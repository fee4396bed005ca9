"""Chooses an edge table's source and target where no name gives them, and doubts the choice."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database
from gnndask.readers.tables.layout import is_number
from gnndask.readers.tables.roles import id_space, is_row_number, usual
from gnndask.readers.tables.table import Table

ENDS = ("source", "target")
SAMPLED_ROWS, MOST_COMPARED = 20_000, 16
_NOT_ENDS = (
    "id|eid|edgeid|linkid|relid|relationshipid|amount|count|rating|score|value|time|timestamp"
    "|year|date|distance|cost|length|duration"
)
_NAME_THEM = "Name the two ends with --source and --target."
_FROM_MATRIX = "Save it with a row for each edge, or give the matrix to gd.from_scipy."


class _Match(NamedTuple):
    """How much a column looks like the ends of edges."""

    share: float  # of its cells that are ids
    nodes: int  # that it names


def ends_named_by_type(
    table: Table, roles: dict[str, int], spellings: Sequence[set[str]]
) -> dict[str, int]:
    """`roles` with each missing end that just one column is named for, such as `user_id`."""
    for role, own, other in zip(ENDS, spellings, spellings[::-1], strict=False):
        named = [c for c, name in enumerate(table.names) if usual(name) in own - other]
        if role not in roles and len(named) == 1 and named[0] not in roles.values():
            roles = roles | {role: named[0]}
    return roles


def choose_ends(
    database: Database, table: Table, roles: dict[str, int], features: Sequence[int] = ()
) -> dict[str, int]:
    """`roles` with the first free columns, which are no `features`, for the ends that no name gave.

    The table is refused if it is no list of edges, or if other columns would do as well.
    """
    names = table.names
    missing = [role for role in ENDS if role not in roles]
    if not missing:
        return roles
    unused = free = [c for c in range(len(names)) if c not in (*roles.values(), *features)]
    if len(free) > len(missing):
        unused = [c for c in free if not is_row_number(names[c])]
        free = [c for c in unused if not re.fullmatch(_NOT_ENDS, usual(names[c]))]
        free = free if len(free) >= len(missing) else unused
    if len(free) < len(missing):
        raise InputError(
            f"{table.origin} needs a source and a target column, and has {listed(names)}. Cells "
            "are separated by commas, semicolons, tabs, bars or spaces."
        )
    if len(missing) == 2 and usual(names[unused[0]]) == "id" and unused[0] not in free:
        first_three = [unused[0], *free[:2]]  # as in `id,friend,since`
        matches = _matches(database, table, first_three, f"LIMIT {SAMPLED_ROWS}")
        if matches and matches[unused[0]].share == 1 and matches[free[1]].share < 0.5:
            free = first_three
    roles = roles | dict(zip(missing, free, strict=False))
    _refuse_other_shapes(database, table)

    ends = [roles[role] for role in ENDS]
    others = [c for c in unused if c not in ends and (c in free or usual(names[c]) == "id")]
    # A sorted table's first rows name few sources, so a doubt is settled on all of its rows.
    for limit in (f"LIMIT {SAMPLED_ROWS}", ""):
        others = others and _rivals(database, table, ends, others[:MOST_COMPARED], limit)
    if others:
        hint = "" if table.has_header else " An adjacency list needs a row for each neighbour."
        raise InputError(
            f"{table.origin}: the columns {listed([names[c] for c in sorted(ends + others)])} "
            f"could each be an end of the edges. {_NAME_THEM}{hint}"
        )
    return roles


def direction_column(table: Table, roles: dict[str, int]) -> dict[str, int]:
    """The role of a column named like Gephi's Type, which may say that an edge is Undirected."""
    named = [c for c, name in enumerate(table.names) if name.lower() == "type"]
    return {"direction": named[0]} if named and named[0] not in roles.values() else {}


def check_id_spaces(table: Table, roles: dict[str, int], id_name: str) -> None:
    """Refuse Neo4j's `:END_ID(Tool)` beside nodes of `:ID(User)`, where 1 is another node."""
    for name in (table.names[roles[role]] for role in ENDS):
        if id_space(name) and id_space(id_name) and id_space(name) != id_space(id_name):
            raise InputError(
                f"{table.origin}: {name!r} refers to other nodes than the node table's "
                f"{id_name!r}. Give each type its table, as in --nodes User=FILE; or put all the "
                "nodes in one, with ids that differ, and name the types in --type-column."
            )


def _refuse_other_shapes(database: Database, table: Table) -> None:
    """Refuse a matrix, an `edge_index`, an adjacency list, and a first line of sizes."""
    (nodes,) = database.first("SELECT count(*) FROM ids")
    width, rows = len(table.names), table.opening_rows
    first = [] if table.has_header else rows[0]

    def count_rows() -> int:
        return sum(
            database.first(f"SELECT count(*) FROM ({part.query})", *part.parameters)[0]
            for part in table.parts
        )

    if first[:1] == [str(nodes)] and len(first) <= 3 and str(count_rows() - 1) in first[1:]:
        raise InputError(
            f"{table.origin}: the first row, {listed(first)}, looks like the numbers of nodes and "
            "edges. Remove it or, if it is an edge, pass --source 0 --target 1."
        )
    if rows:
        numbers = all(is_number(cell) for row in rows[1:] for cell in row[1:] if cell)
    else:
        numbers = all(map(cells.is_numeric, table.types[1:]))
    square = width > 3 and width - nodes in (0, 1) and numbers and count_rows() - nodes in (-1, 0)
    if square:
        raise InputError(
            f"{table.origin} looks like an adjacency matrix, with a row and a column for each "
            f"node. {_FROM_MATRIX} If it does list edges, pass --source and --target."
        )
    if width > max(4, 2 * len(rows)) and numbers and count_rows() == 2:
        raise InputError(
            f"{table.origin} has 2 rows of {width:,} cells, like an edge_index. Save it "
            "transposed, with a row for each edge, or give it to gd.from_arrays."
        )
    if first and len(set(map(len, rows))) > 1 and _are_mostly_ids(database, rows):
        raise InputError(
            f"{table.origin} looks like an adjacency list: its rows name different numbers of "
            "nodes. Save it with a row for each edge, as NetworkX's write_edgelist does."
        )


def _are_mostly_ids(database: Database, rows: list[list[str]]) -> bool:
    """Whether each row starts with a node of its own, and nearly all other cells are nodes."""
    named = list({cell for row in rows for cell in row if cell})
    (known,) = database.first("SELECT count(*) FROM ids WHERE id IN (SELECT unnest($1))", named)
    return len({row[0] for row in rows}) == len(rows) and known > 0.9 * len(named)


def _matches(database: Database, table: Table, columns: list[int], limit: str) -> dict[int, _Match]:
    """Empty if the table has no rows."""
    part = table.parts[0]
    texts = ", ".join(cells.text(f"c{column}", table.types[column]) for column in columns)
    found = database.run(
        f"""SELECT position, count(node) / count(*), count(DISTINCT node)
        FROM (SELECT unnest({columns}) AS position, unnest([{texts}]) AS cell
            FROM (SELECT * FROM ({part.query}) {limit})) LEFT JOIN ids ON cell = id
        GROUP BY position""",
        *part.parameters,
    )
    return {column: _Match(*counts) for column, *counts in found.fetchall()}


def _rivals(
    database: Database, table: Table, ends: list[int], others: Sequence[int], limit: str
) -> list[int]:
    """The `others` that hold ids as often as the poorer of the `ends`, and about as many."""
    matches = _matches(database, table, [*ends, *others], limit)
    if not matches:
        return []
    share, nodes = map(min, zip(*(matches[end] for end in ends), strict=True))

    def is_rival(column: int) -> bool:
        # A column named id most often numbers the edges, so it needs the better claim.
        least = 2 * nodes + 1 if usual(table.names[column]) == "id" else max(2, nodes / 2)
        return matches[column].share >= max(0.5, share) and matches[column].nodes >= least

    return list(filter(is_rival, others))
