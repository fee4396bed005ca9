"""`--time`: the column that has each row's time, and the period that the row falls in.

A period has the number of its split: TRAIN before `--val-from`, VAL before `--test-from`, and TEST.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TEST, TRAIN, VAL
from gnndask.graph.raw import counted
from gnndask.readers.tables import cells
from gnndask.readers.tables.roles import TableOptions, find_column, flag, time_columns
from gnndask.readers.tables.table import Table

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TimeSplit:
    """The names of the time columns, and the two times that begin validation and test."""

    columns: Sequence[str]
    written: tuple[str, ...]  # the two times, as the user gave them
    bounds: tuple[float, ...]  # the same as numbers; of dates, in microseconds since 1970
    dates: bool
    role_name = "time"

    @classmethod
    def of(cls, options: TableOptions) -> TimeSplit | None:
        given = {name: getattr(options, name) for name in ("time", "val_from", "test_from")}
        if not (lacking := [flag(name) for name, value in given.items() if value is None]):
            written = str(options.val_from).strip(), str(options.test_from).strip()
            first, second = map(_moment, written, ("--val-from", "--test-from"))
        elif len(lacking) == len(given):
            return None
        else:
            raise InputError(f"A split by time also needs {' and '.join(lacking)}.")
        if options.split_column is not None:
            raise InputError("--time and --split-column each give the split. Choose one.")
        if type(first) is not type(second):
            raise InputError("Give two dates or two numbers as --val-from and --test-from.")
        if first > second:
            raise InputError(f"--val-from {written[0]} is later than --test-from {written[1]}.")
        if isinstance(first, datetime):
            bounds = ((each - _EPOCH) // timedelta(microseconds=1) for each in (first, second))
            return cls(time_columns(options), written, tuple(bounds), dates=True)
        return cls(time_columns(options), written, (first, second), dates=False)

    def role(self, table: Table) -> dict[str, int]:
        """The role of the first of the time columns that the table has, if any."""
        found = (_find(table, name) for name in self.columns)
        return next(({"time": column} for column in found if column is not None), {})

    def period(self, table: Table, column: int) -> str:
        """SQL for a row's period, or NULL if its cell is no time. The zone must be set to UTC."""
        cell, kind, bounds = f"c{column}", table.types[column], self.bounds
        if self.dates:
            time, limits = f"epoch_us({cells.date(cell, kind)})", [*map(str, bounds)]
        else:
            # In float32, a cell of 0.7 is below the number 0.7.
            rounded = np.array(bounds).astype(np.float32 if kind == "FLOAT" else np.float64)
            time = f"nullif({cells.number(cell, kind, False)}, CAST('nan' AS DOUBLE))"
            limits = [f"CAST('{bound}' AS DOUBLE)" for bound in rounded.tolist()]
        return " + ".join(f"CAST({time} >= {limit} AS UTINYINT)" for limit in limits)

    def refusal(self, place: str, column: str, written: str, rows: int) -> InputError:
        """The error for a cell that gives no period."""
        kind, other = ("a date like 2024-01-31", "numbers") if self.dates else ("a number", "dates")
        cause = f"holds {written[:60]!r}, not {kind}"
        advice = f"If it is a column of {other}, give {other} as --val-from and --test-from."
        if not written:
            cause, advice = "is empty", "If the row was always there, give it an early time."
        return InputError(
            f"{place}: the time column {column!r} {cause} ({counted(rows, 'such row')}). {advice}"
        )

    def describe(self, period: int) -> str:
        first, second = self.written
        between = f"from {first} and before {second}"
        return {TRAIN: f"before {first}", VAL: between, TEST: f"from {second} on"}[period]


def _find(table: Table, name: str) -> int | None:
    """A number names a column only in a table with no header, as it would name one in each."""
    return find_column(table.names, name, by_position=not table.has_header)


def _moment(written: str, option: str) -> Any:
    """A float, or else a date and time. One without a zone is in UTC."""
    try:
        if not re.match(cells.DATE, written):
            if math.isfinite(number := float(written)):
                return number
        else:
            day, hour = re.split("[T ]|$", written, maxsplit=1)
            day = "-".join(part.zfill(2) for part in re.split("[-/]", day))
            moment = datetime.fromisoformat(f"{day} {hour}".strip())
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        pass
    raise InputError(
        f"{option} is a number, or a date such as 2024-01-31 or 2024-01-31T14:00+01:00, not "
        f"{written!r}."
    )
