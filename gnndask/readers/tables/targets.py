"""The classes, labels or numbers in a node table's label columns."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import Labels, counted, listed
from gnndask.readers.labels import FEWEST_FOR_DOUBT, name_classes, refuse_amounts
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.numbers import blank_cells, read_numbers, take_census
from gnndask.readers.targets import are_flags, from_label_lists, from_numbers, has_fractions

# Such as 1,234.5 or 1.234,5. It is refused, and not taken for the name of a class.
_GROUPED_AMOUNT = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.|(\.\d{3})+,)\d+")


def read_labels(
    nodes: NodeTable,
    columns: Sequence[int],
    task: TaskName | None,
    decimal_comma: bool,
    unlabelled: Sequence[str] | None,
) -> Labels:
    """Read the label columns. `decimal_comma` says that the table's other numbers have one.

    Cells among `unlabelled` mean no label. Without that list, the usual placeholders are sought.
    """
    for column in columns if unlabelled else ():
        _clear_cells(nodes, column, unlabelled or ())
    told = unlabelled is not None
    names = [nodes.table.names[column] for column in columns]
    origin = f"The label {'column' if len(names) == 1 else 'table of'} {listed(names, 4)}"
    if task == "classes" and len(columns) == 1:
        return name_classes(*nodes.distinct(columns[0]), origin, nodes.place, told=told)
    check_limit("targets", len(columns), nodes.table.origin)
    check_memory(12 * nodes.count * len(columns), f"Holding the targets of {nodes.table.origin}")
    if task != "multi-label":  # where 1,0 lists two labels
        decimal_comma |= any(found.decimal_commas for found in take_census(nodes, columns).values())
    else:
        decimal_comma &= len(columns) > 1
    values = np.hstack(list(read_numbers(nodes, columns, decimal_comma)))
    text = np.isnan(values) & ~np.hstack(list(blank_cells(nodes, columns)))

    if len(columns) == 1:
        if task == "multi-label" and (text.any() or not are_flags(values)):
            return from_label_lists(*nodes.distinct(columns[0]), origin, nodes.place)
        # A stray word among fractions is refused, and does not turn each number into a class.
        mostly_text = text.sum() >= np.isfinite(values).sum()
        if task is None and (mostly_text or not has_fractions(values)):
            codes, texts = nodes.distinct(columns[0])
            if not any(map(_GROUPED_AMOUNT.fullmatch, texts)):
                classes = name_classes(codes, texts, origin, nodes.place, assumed=True, told=told)
                refuse_amounts(classes, origin)
                return classes
    if len(rows := np.flatnonzero(text.any(axis=1))):
        place = text[rows[0]].argmax()
        cause = cells.why_not_a_number(nodes.cell(rows[0], columns[place]), decimal_comma)
        raise InputError(
            f"{nodes.place(rows[0])}: label column {names[place]!r} {cause} "
            f"({counted(len(rows), 'such row')}). If that means no label, list it in --unlabelled."
        )
    return from_numbers(values, names, task, origin, nodes.place)


def holds_display_names(nodes: NodeTable, column: int) -> bool:
    """Whether nearly each node has a text of its own, or its id, as in Gephi's Label."""
    text = nodes.text(column)
    filled, distinct, words, ids = nodes.database.first(f"""SELECT count(*), count(DISTINCT cell),
            count_if(NOT regexp_matches(cell, '^[-+($€£\\d.,]*\\d')), count_if(cell = id)
        FROM (SELECT {text} AS cell, {nodes.text(nodes.id_column)} AS id FROM nodes)
        WHERE cell != ''""")
    named = filled >= FEWEST_FOR_DOUBT and (2 * words > filled or ids == filled)
    return named and distinct > 0.9 * filled


def _clear_cells(nodes: NodeTable, column: int, values: Sequence[str]) -> None:
    """Empty the cells that are among `values`, in any case. -999 is also -999.0."""
    if nodes.table.types[column].endswith("]"):
        return  # a list is no placeholder, and DuckDB would move its row to the end
    text = nodes.text(column)
    nodes.database.run(
        f"""UPDATE nodes SET c{column} = NULL WHERE list_contains($1, lower({text}))
            OR list_contains(list_transform($1, lambda v: TRY_CAST(v AS DOUBLE)),
                TRY_CAST({text} AS DOUBLE))""",
        [value.strip().lower() for value in values],
    )
