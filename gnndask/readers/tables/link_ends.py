"""A table that names nodes, or pairs of them, for a trained model to answer for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.raw import listed
from gnndask.graph.recipe import Recipe, link_roles
from gnndask.readers.tables import cells
from gnndask.readers.tables.database import open_database, reading
from gnndask.readers.tables.edge_features import EdgeCells, read_pair_features
from gnndask.readers.tables.nodes import load_rows
from gnndask.readers.tables.opening import open_table
from gnndask.readers.tables.roles import (
    TableOptions,
    assign_roles,
    header_words,
    is_row_number,
    usual,
)


class LinkEnds(NamedTuple):
    origin: str  # how messages name the input
    ids: list[np.ndarray]  # of each end, as text and in the input's order
    features: np.ndarray | None = None  # as the model's labelled edges have them


def read_link_ends(
    given: Any, ends: Sequence[str], recipe: Recipe, with_features: bool = False
) -> LinkEnds:
    """Read a table, whose columns have the usual names or the recipe's; or a list or an array."""
    if isinstance(given, list | tuple | set | range) or hasattr(given, "dtype"):
        if with_features:
            names = listed(recipe["edge_features"]["names"])
            raise InputError(f"The model reads an edge's {names}, so give the pairs as a table.")
        array = np.array(list(given) if isinstance(given, set) else given, object)
        if array.size and array.shape[1:] != (len(ends),) * (len(ends) > 1):
            raise InputError(f"Expected a {' and a '.join(ends)} in each row, not {array.shape}.")
        columns = array.reshape(-1, len(ends)).T
        return LinkEnds("The list", [np.fromiter(map(str, c), object, len(c)) for c in columns])
    earlier, features = link_roles(recipe), None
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
        if with_features:
            rows = EdgeCells(database, table, 0, load_rows(database, table))
            with reading(table.origin):
                features = read_pair_features(rows, recipe)
    ids = [np.concatenate([part[end] for part in parts]) for end in ends]
    return LinkEnds(table.origin, ids, features)
