"""A graph as it was at an earlier time, and when a node with no time of its own appears."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gnndask.graph.graph import TRAIN
from gnndask.graph.raw import EdgeFiles, Labels, RawGraph
from gnndask.graph.spill import blocks_of, current_spill, scratch_rows
from gnndask.graph.texts import Texts
from gnndask.readers.tables.database import Database, open_task_database, path_pattern

NO_TIME = 3  # in place of a node's period


def with_first_edges(database: Database, raw: RawGraph, periods: np.ndarray) -> np.ndarray:
    """The nodes' periods, with that of its first edge for each that has NO_TIME and an edge.

    An edge is no earlier than those of its ends that have a time.
    """
    if not np.any(untimed := periods == NO_TIME):
        return periods
    known = {"node": np.arange(raw.nodes, dtype=np.int32), "own": np.where(untimed, TRAIN, periods)}
    database.connection.register("known", known)
    if raw.edge_files:
        edges, parameters = raw.edge_files.query, [[*map(path_pattern, raw.edge_files.files)]]
    else:
        arrays = {"source": raw.sources, "target": raw.targets, "period": raw.edge_periods}
        database.connection.register("dated", arrays)
        edges, parameters = "SELECT * FROM dated", []
    first = np.full_like(periods, NO_TIME)
    for end, other in (("source", "target"), ("target", "source")):
        found = database.run(
            f"""SELECT {end} AS node, min(greatest(period, own)) AS period
            FROM ({edges}) JOIN known ON {other} = known.node GROUP BY {end}""",
            *parameters,
        ).fetchnumpy()
        first[found["node"]] = np.minimum(first[found["node"]], found["period"])
    return np.where(untimed, first, periods)


def snapshot(raw: RawGraph, periods: np.ndarray, last: int) -> RawGraph:
    """The nodes and edges of the periods up to `last`, as if the input had no other rows.

    So no later row moves a node's number, which decides its dropout and its place in the order.
    """
    kept = periods <= last
    numbers = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    labels = raw.labels
    if isinstance(labels, Labels):
        labels = replace(labels, codes=labels.codes[kept], targets=_rows(labels.targets, kept))
    nodes = {
        name: _rows(getattr(raw, name), kept) for name in ("features", "splits", "types", "ids")
    }
    raw = replace(raw, nodes=int(kept.sum()), labels=labels, notes=(), earlier=(), **nodes)
    if raw.edge_files:
        return replace(raw, edge_files=_files_until(raw.edge_files, numbers, last))
    assert raw.edge_periods is not None
    raw = raw.with_edges((raw.edge_periods <= last) & kept[raw.sources] & kept[raw.targets])
    return replace(raw, sources=numbers[raw.sources], targets=numbers[raw.targets])


def _rows(values: Any, kept: np.ndarray) -> Any:
    """The rows that a mask marks. While spilling, a matrix stays on disk."""
    if values is None:
        return None
    if isinstance(values, Texts):
        lengths = np.diff(values.offsets)
        return Texts(np.r_[0, np.cumsum(lengths[kept])], values.utf8[np.repeat(kept, lengths)])
    if issparse(values) or values.ndim == 1 or not (spill := current_spill()):
        return values[kept]
    blocks = (block[kept[rows]] for rows, block in blocks_of(values))
    return scratch_rows(blocks, (int(kept.sum()), values.shape[1]), values.dtype, spill)


def _files_until(edges: EdgeFiles, numbers: np.ndarray, last: int) -> EdgeFiles:
    spill = current_spill()
    assert spill is not None
    limits, rows = spill.limits(len(numbers)), np.flatnonzero(numbers >= 0).astype(np.int32)
    query = f"""SELECT edges.* REPLACE (s.number AS source, t.number AS target)
        FROM ({edges.query}) edges
        JOIN kept s ON source = s.node JOIN kept t ON target = t.node WHERE period <= {last}"""
    files = [limits.new_path(".parquet") for _ in edges.files]
    with open_task_database(limits) as database, database.in_any_order():
        database.connection.register("kept", {"node": rows, "number": numbers[rows]})
        for old, new in zip(edges.files, files, strict=True):
            database.save(query, new, [path_pattern(old)])
        database.view("saved", files)
        (count,) = database.first("SELECT count(*) FROM saved")
    scan = "SELECT * FROM read_parquet($1, hive_partitioning = false)"
    return replace(edges, files=files, query=scan, count=count)
