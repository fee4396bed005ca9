"""What gives each edge its split: its time or, where links are predicted, a column."""

from __future__ import annotations

from dataclasses import dataclass

from gnndask.errors import InputError
from gnndask.graph.graph import NO_SPLIT, TRAIN
from gnndask.graph.raw import counted
from gnndask.readers.tables import cells
from gnndask.readers.tables.nodes import SPLIT_WORDS
from gnndask.readers.tables.roles import USUAL_NAMES, Column, TableOptions, find_column, usual
from gnndask.readers.tables.table import Table
from gnndask.readers.tables.times import TimeSplit


@dataclass(frozen=True)
class ColumnSplit:
    """Reads train, val or test as a `TimeSplit` reads a period. An empty cell is train."""

    column: Column | None  # by default, one that is named split
    role_name = "split_column"

    def role(self, table: Table) -> dict[str, int]:
        words = USUAL_NAMES[self.role_name][0].split()
        found = next((at for at, name in enumerate(table.names) if usual(name) in words), None)
        found = found if self.column is None else find_column(table.names, self.column)
        return {} if found is None else {self.role_name: found}

    def period(self, table: Table, column: int) -> str:
        splits = ((word, TRAIN if at == NO_SPLIT else at) for word, at in SPLIT_WORDS.items())
        cases = " ".join(f"WHEN '{word}' THEN {split}" for word, split in splits)
        word = f"lower(trim({cells.text(f'c{column}', table.types[column])}))"
        return f"CAST(CASE {word} {cases} END AS UTINYINT)"

    def refusal(self, place: str, column: str, written: str, rows: int) -> InputError:
        return InputError(
            f"{place}: the split column {column!r} holds {written[:60]!r} "
            f"({counted(rows, 'such row')}). Write train, val or test."
        )


EdgeSplit = TimeSplit | ColumnSplit


def edge_split(options: TableOptions) -> EdgeSplit | None:
    return TimeSplit.of(options) or (ColumnSplit(options.split_column) if options.links else None)
