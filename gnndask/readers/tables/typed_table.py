"""Tables whose columns have types: Parquet files and data frames."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError
from gnndask.readers.tables.database import Database, path_pattern, reading
from gnndask.readers.tables.table import Part, Table


@dataclass(frozen=True)
class Columns:
    """A table as NumPy arrays of integers or text, by name."""

    arrays: dict[str, np.ndarray]
    origin: str
    undirected: bool = False


def open_parquet(database: Database, path: Path, origin: str) -> Table:
    pattern = path_pattern(path)
    table = _described(database, "read_parquet($1, hive_partitioning = false)", (pattern,), origin)
    with reading(origin):
        query = "SELECT value FROM parquet_kv_metadata($1) WHERE key = 'pandas'"
        saved = database.first(query, pattern)
    try:
        (index,) = json.loads(saved[0])["index_columns"]
    except (ValueError, LookupError, TypeError):  # not from pandas, or not one index
        return table
    return replace(table, index=index) if index in table.names else table


def open_frame(database: Database, frame: Any, kind: str, origin: str) -> Table:
    name, unnamed_index = f"frame_{secrets.token_hex(8)}", False
    if isinstance(frame, Columns):
        arrays = {f"c{at}": array for at, array in enumerate(frame.arrays.values())}
        database.connection.register(name, arrays)
        table = _described(database, name, (), frame.origin)
        return replace(table, names=list(frame.arrays), undirected=frame.undirected)
    if hasattr(type(frame), "lazy"):  # Polars, which streams a lazy frame to the file
        frame.lazy().sink_parquet(path := database.new_path(".parquet"))
        return open_parquet(database, path, origin)
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):  # pandas
        frame = frame.rename(columns=str)
        if any(frame.index.names) or frame.index.dtype.kind not in "iu":
            frame = frame.reset_index(drop=frame.index.name in frame.columns)
        elif unnamed_index := kind == "node":
            frame = frame.assign(__gnndask_index__=frame.index)
    elif not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"{origin} should be a path or a data frame, not {type(frame).__name__}.")
    with reading(origin):
        database.connection.register(name, frame)
        if not hasattr(frame, "__len__"):  # a stream, which can be read only once
            database.run(f"CREATE TABLE {name}_copy AS SELECT * FROM {name}")
            name += "_copy"
    table = _described(database, name, (), origin)
    if unnamed_index:
        *types, index_type = table.types
        return replace(table, names=table.names[:-1], types=types, unnamed_index=index_type)
    return table


def _described(database: Database, scan: str, parameters: tuple[str, ...], origin: str) -> Table:
    with reading(origin):
        columns = database.run(f"DESCRIBE SELECT * FROM {scan}", *parameters).fetchall()
        (rows,) = database.first(f"SELECT count(*) FROM {scan}", *parameters)
    names, types = [column[0] for column in columns], [column[1] for column in columns]
    seekable = bool(parameters) and "file_row_number" not in map(str.lower, names)
    row = "file_row_number + 1" if seekable else "row_number() OVER ()"
    cells = ", ".join(f"c{index}" for index in range(len(columns)))
    query = f"SELECT *, false AS ragged, {row} AS row FROM {scan} AS t({cells})"
    return Table(origin, names, types, [Part(origin, query, parameters, rows, seekable)])
