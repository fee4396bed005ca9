"""A table in text files, Parquet files or memory, as SQL with the columns c0, c1 and so on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Part:
    """One file. Its query also gives `row`, from 1, and `ragged`: too few or too many cells."""

    origin: str
    query: str
    parameters: tuple[str, ...] = ()  # none for a frame in memory; the first is the file
    rows: int = 0  # a guess for a text file
    seekable: bool = False  # whether a range of rows can be read without those before it
    number: int = 0  # its place among the table's files, once an edge's cells are to be kept


class End(NamedTuple):
    """The nodes that one end of a table's edges may name."""

    origin: str  # of their table
    rows: slice | None  # None is every node


@dataclass(frozen=True)
class Table:
    """A table's columns, and a query for each of its files."""

    origin: str
    names: list[str]  # "0", "1" and so on where there is no header
    types: list[str]  # DuckDB's, or TEXT
    parts: list[Part]
    has_header: bool = True
    opening_rows: list[list[str]] = field(default_factory=list)  # of a text file
    notes: tuple[str, ...] = ()
    index: str | None = None  # the column that pandas or Dask saved a frame's index as
    # The type of a frame's unnamed integer index, which the queries give after the named columns.
    unnamed_index: str | None = None
    undirected: bool = False  # each row is an edge in both directions
    period: str | None = None  # in a split by time, SQL for an edge's period; see times.py
    ends: tuple[End, ...] = ()  # of an edge table: its sources' and its targets'
    carried: tuple[int, ...] = ()  # the columns whose cells are kept with each edge
