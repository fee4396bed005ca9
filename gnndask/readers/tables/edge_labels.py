"""The column of `--edge-label`, which is read as a node table's labels are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import NO_LABEL
from gnndask.graph.kinds import TaskName
from gnndask.graph.raw import Labels, listed
from gnndask.readers.tables.database import Database, reading
from gnndask.readers.tables.edge_features import EdgeCells
from gnndask.readers.tables.edge_tables import EdgeTable
from gnndask.readers.tables.targets import read_labels


def read_edge_labels(
    database: Database, tables: Sequence[EdgeTable], counts: Sequence[int], task: TaskName | None
) -> Labels:
    """The labels of all the tables' edges, end to end. `counts` are their numbers of edges."""
    if task == "multi-label":
        raise InputError("An edge has one class or one value, so --task multi-label is for nodes.")
    places = [at for at, each in enumerate(tables) if each.options.edge_label is not None]
    at, own = places[0], tables[places[0]]
    if len(places) > 1:
        names = [relation.verb for each in places if (relation := tables[each].relation)]
        raise InputError(
            f"The tables {listed(names)} all have the column of --edge-label. Name one, as in "
            f"{names[0]}.{own.options.edge_label}."
        )
    cells, column = EdgeCells(database, own.table, 0, counts[at]), own.roles["edge_label"]
    with database.within(str(own.schema)), reading(own.table.origin):
        found = read_labels(cells, [column], task, False, own.options.unlabelled)
    around = sum(counts[:at]), sum(counts[at + 1 :])
    targets = None if found.targets is None else np.pad(found.targets, (around, (0, 0)))
    codes = np.pad(found.codes, around, constant_values=NO_LABEL)
    return replace(found, codes=codes, targets=targets)
