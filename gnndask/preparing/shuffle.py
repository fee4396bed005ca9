"""Sorts edges on disk: DuckDB deals them out to ranges of nodes, and each range fits in memory.

An edge is a row of `owner`, `other` and perhaps `weight`. Its owner decides its range.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.graph.spill import TaskLimits
from gnndask.readers.tables.database import SCRATCH, Database, path_pattern

MOST_EDGES = 1 << 25  # in a range; more would only miss the cache

Dealt = dict[int, list[str]]  # the Parquet files of each range


def cut_ranges(edges: np.ndarray, most: int, fewest: int) -> np.ndarray:
    """Bounds of ranges with about `most` of the `edges` each, and about `fewest` ranges or more."""
    ends = np.cumsum(edges + 1)  # a node without edges takes memory too
    count = max(fewest, -(-int(ends[-1]) // min(most, MOST_EDGES)))
    cuts = np.searchsorted(ends, np.arange(1, count) * (ends[-1] / count), "right")
    return np.unique([0, *cuts, len(edges)])


def deal(
    database: Database, limits: TaskLimits, query: str, bounds: np.ndarray, *parameters: Any
) -> Dealt:
    """Write the edges that a query gives into files for each range."""
    folder = limits.new_path()
    database.run("SET preserve_insertion_order = false")
    database.run(
        f"""COPY (SELECT *, {_range_of_owner(bounds.tolist(), 0)} AS part FROM ({query}))
        TO ${len(parameters) + 1} ({SCRATCH}, PARTITION_BY (part))""",
        *parameters,
        str(folder),
    )
    return gathered(
        {int(file.parent.name.removeprefix("part=")): [str(file)]} for file in folder.glob("*/*")
    )


def gathered(results: Iterable[Dealt]) -> Dealt:
    files: Dealt = defaultdict(list)
    for result in results:
        for part, paths in result.items():
            files[part] += paths
    return files


def read_range(
    database: Database, files: Sequence[str], first: int, weighted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """A range's owners, counted from its `first`, with the other ends and the weights."""
    if not files:
        return np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0) if weighted else None
    # Repeats are added up in one order, whichever task or thread came first.
    found = database.run(
        f"""SELECT * REPLACE (CAST(owner - {first} AS INTEGER) AS owner)
        FROM read_parquet($1, hive_partitioning = false) {"ORDER BY ALL" * weighted}""",
        [path_pattern(Path(file)) for file in files],
    ).fetchnumpy()
    return found["owner"], found["other"], found.get("weight")


def remove(*dealt: Dealt) -> None:
    for files in dealt:
        for paths in files.values():
            for path in paths:
                Path(path).unlink()


def _range_of_owner(bounds: list[int], first: int) -> str:
    """SQL for a binary search among the bounds."""
    if len(bounds) == 2:
        return str(first)
    half = len(bounds) // 2
    below = _range_of_owner(bounds[: half + 1], first)
    above = _range_of_owner(bounds[half:], first + half)
    return f"CASE WHEN owner < {bounds[half]} THEN {below} ELSE {above} END"
