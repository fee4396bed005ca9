"""The classes, labels or numbers in a node table's label columns."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.kinds import TaskName
from gnndask.graph.limits import check_limit, check_memory
from gnndask.graph.raw import Labels, counted, listed
from gnndask.readers.labels import name_classes
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import NodeTable
from gnndask.readers.tables.numbers import blank_cells, read_numbers, take_census
from gnndask.readers.targets import are_flags, from_label_lists, from_numbers, has_fractions

# Such as 1,234.5 or 1.234,5. It is refused, and not taken for the name of a class.
_GROUPED_AMOUNT = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.|(\.\d{3})+,)\d+")


def read_labels(
    nodes: NodeTable, columns: Sequence[int], task: TaskName | None, decimal_comma: bool
) -> Labels:
    """Read the label columns. `decimal_comma` says that the table's other numbers have one."""
    names = [nodes.table.names[column] for column in columns]
    origin = f"The label {'column' if len(names) == 1 else 'table of'} {listed(names, 4)}"
    if task == "classes" and len(columns) == 1:
        return name_classes(*nodes.distinct(columns[0]), origin, nodes.place)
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
                return name_classes(codes, texts, origin, nodes.place, assumed=True)
    if len(rows := np.flatnonzero(text.any(axis=1))):
        place = text[rows[0]].argmax()
        cause = cells.why_not_a_number(nodes.cell(rows[0], columns[place]), decimal_comma)
        raise InputError(
            f"{nodes.place(rows[0])}: label column {names[place]!r} {cause} "
            f"({counted(len(rows), 'such row')})."
        )
    return from_numbers(values, names, task, origin, nodes.place)
