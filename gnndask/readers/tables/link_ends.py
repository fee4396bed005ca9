"""A table that names nodes, or pairs of them, for a trained model to answer for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import open_database, reading
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import (
    TableOptions,
    assign_roles,
    header_words,
    is_row_number,
    usual,
)


def read_link_ends(
    given: Any, ends: Sequence[str], earlier: Mapping[str, str]
) -> tuple[str, list[np.ndarray]]:
    """How messages name the input, and the ids of each of the `ends` as text, in its order.

    It is a table, whose columns have the usual names or the `earlier` ones; or a list or an array.
    """
    if isinstance(given, list | tuple | set | range) or hasattr(given, "dtype"):
        array = np.array(list(given) if isinstance(given, set) else given, object)
        if array.size and array.shape[1:] != (len(ends),) * (len(ends) > 1):
            raise InputError(f"Expected a {' and a '.join(ends)} in each row, not {array.shape}.")
        columns = array.reshape(-1, len(ends)).T
        return "The list", [np.fromiter(map(str, each), object, len(each)) for each in columns]
    earlier = {end: earlier[end] for end in ends if not earlier.get(end, "0").isdecimal()}
    words = header_words(ends, TableOptions(), earlier) | {"id"}
    with open_database() as database:
        source = os.path.expanduser(given) if isinstance(given, str) else given  # noqa: PTH111
        table = open_table(
            database, source, "pair", words, lambda rows: not words.isdisjoint(map(usual, rows[0]))
        )
        roles = assign_roles(table.names, ends, TableOptions(), earlier, table.origin)
        free = [at for at, name in enumerate(table.names) if not is_row_number(name)]
        if not roles and len(free) == len(ends):
            roles = dict(zip(ends, free, strict=True))
        if len(roles) < len(ends):
            raise InputError(
                f"{table.origin} needs a column named {' and one named '.join(ends)}. It has "
                f"{listed(table.names)}."
            )
        texts = [
            f"{cells.text(f'c{roles[end]}', table.types[roles[end]])} AS {end}" for end in ends
        ]
        parts = []
        for part in table.parts:
            with reading(part.origin):
                query = f"SELECT {', '.join(texts)}, ragged FROM ({part.query}) ORDER BY row"
                parts.append(found := database.run(query, *part.parameters).fetchnumpy())
            for row in np.flatnonzero(found["ragged"]):
                raise InputError(
                    f"{part.origin}, data row {row + 1:,} does not have the table's "
                    f"{len(table.names)} cells."
                )
    return table.origin, [np.concatenate([part[end] for part in parts]) for end in ends]
