"""The node tables that an edge table implies: the ids at its ends, in ascending order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import Database, open_database, reading
from gnndask.readers.tables.edge_columns import ENDS
from gnndask.readers.tables.layout import has_text_above_numbers, is_number
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import (
    EDGE_ROLES,
    TableOptions,
    assign_roles,
    header_words,
    is_position,
    is_row_number,
    usual,
)
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.text_table import IsHeader
from gnndask.readers.tables.typed_table import Columns

VERB = "links"  # of the relation between the two types


def with_implied_nodes(
    edges: Any, nodes: Any, options: TableOptions, known_types: Sequence[str] = ()
) -> tuple[Any, Any, TableOptions]:
    """The tables and options with a node table for all nodes or, if `bipartite`, for each end.

    The two types are named after their columns, unless a model's are known. `nodes` may have the
    table of either.
    """
    if isinstance(edges, Mapping):
        raise InputError(
            "Edge tables with names need --nodes and no --bipartite, as in --edges "
            "user:buys:item=FILE --nodes user=FILE --nodes item=FILE."
        )
    with open_database() as database:
        words = header_words(EDGE_ROLES, options, {})
        table = open_table(database, edges, "edge", words, _has_header(words, options))
        ends = _ends(table, options)
        options = replace(options, source=table.names[ends[0]], target=table.names[ends[1]])
        if not options.bipartite:
            return edges, _ids(database, table, ends), options
        types = [table.names[at].replace(":", " ").strip() for at in ends]
        if not (table.has_header and all(types)):
            types = list(ENDS)
        types = list(known_types) if len(known_types) == 2 else types
        if not isinstance(given := {} if nodes is None else nodes, Mapping) or given.keys() - types:
            raise InputError(
                f"With --bipartite, a node table is named after its column, as in --nodes "
                f"{types[0]}=FILE --nodes {types[1]}=FILE."
            )
        nodes = {
            name: given[name] if name in given else _ids(database, table, [at])
            for name, at in zip(types, ends, strict=True)
        }
        return {(types[0], VERB, types[1]): edges}, nodes, options


def _has_header(words: set[str], options: TableOptions) -> IsHeader:
    """With no ids to look a row up in, names above texts are known only by the options."""

    def decide(rows: list[list[str]]) -> bool:
        first, ends = rows[0], [end for end in (options.source, options.target) if end is not None]
        if sum(usual(cell) in words for cell in first) >= 2 or not all(map(is_position, ends)):
            return True
        if first[0] == "" or has_text_above_numbers(rows):
            return True
        if not ends and not any(map(is_number, first)):
            raise InputError(
                f"The edge table's first row, {listed(first)}, may be a header or an edge. Name "
                "its columns with --source and --target, or for an edge, --source 0 --target 1."
            )
        return False

    return decide


def _ends(table: Table, options: TableOptions) -> list[int]:
    roles = assign_roles(table.names, EDGE_ROLES, options, {}, table.origin)
    missing = [end for end in ENDS if end not in roles]
    free = [at for at, name in enumerate(table.names) if not is_row_number(name)]
    free = [at for at in free if at not in roles.values()]
    if missing and len(free) != len(missing):
        raise InputError(
            f"{table.origin} has the columns {listed(table.names)}. Name the two ends with "
            "--source and --target."
        )
    roles |= dict(zip(missing, free, strict=False))
    return [roles[end] for end in ENDS]


def _ids(database: Database, table: Table, columns: Sequence[int]) -> Columns:
    texts = ", ".join(cells.text(f"c{at}", table.types[at]) for at in columns)
    database.run("CREATE OR REPLACE TABLE found (id VARCHAR)")
    for part in table.parts:
        with reading(part.origin):
            named = f"SELECT unnest([{texts}]) AS id FROM ({part.query})"
            database.run(f"INSERT INTO found SELECT DISTINCT id FROM ({named})", *part.parameters)
    kind = "BIGINT" if all(cells.is_whole(table.types[at]) for at in columns) else "VARCHAR"
    query = f"""SELECT CAST(id AS {kind}) AS id FROM (SELECT DISTINCT id FROM found)
        WHERE id != '' ORDER BY TRY_CAST(id AS BIGINT), id"""
    if not len(ids := database.run(query).fetchnumpy()["id"]):
        raise InputError(f"{table.origin} has no edges.")
    names = " and ".join(repr(table.names[at]) for at in columns)
    return Columns({"id": ids}, f"The list of ids in {names}")
