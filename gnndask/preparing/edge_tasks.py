"""The tasks that sort edges on disk. Each reads files, writes new ones, and may be run again."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, load_npz, save_npz

from gnndask.graph import merge
from gnndask.graph.kinds import BothWays
from gnndask.graph.spill import TaskLimits
from gnndask.preparing.shuffle import Dealt, deal, read_range
from gnndask.readers.tables.database import open_task_database, path_pattern


class MergedRange(NamedTuple):
    """A range of nodes' merged edges, in the user's numbering."""

    outgoing: Path  # a SciPy matrix, whose entries are as in `merge.py`
    incoming: Path  # the same file where the two are the same
    out_degrees: np.ndarray
    in_degrees: np.ndarray
    loops: np.ndarray
    all_ones: bool
    counts: tuple[int, int, int]  # the last three of `EdgeCounts`


def count_ends(limits: TaskLimits, query: str, files: list[Path], shift: int) -> np.ndarray:
    """How many ends of edges each run of 2 ** `shift` nodes has."""
    with open_task_database(limits) as database:
        found = database.run(
            f"""SELECT node >> {shift} AS run, count(*) AS ends
            FROM (SELECT source AS node FROM ({query}) UNION ALL SELECT target FROM ({query}))
            GROUP BY run""",
            [*map(path_pattern, files)],
        ).fetchnumpy()
    return np.bincount(found["run"], found["ends"]).astype(np.int64)


def deal_by_both_ends(
    limits: TaskLimits, query: str, files: list[Path], weighted: bool, bounds: np.ndarray
) -> tuple[Dealt, Dealt]:
    """Deal edges out by their sources, and again by their targets."""
    with open_task_database(limits) as database:
        outgoing, incoming = (
            deal(
                database,
                limits,
                f"SELECT {owner} AS owner, {other} AS other{', weight' * weighted} FROM ({query})",
                bounds,
                [*map(path_pattern, files)],
            )
            for owner, other in (("source", "target"), ("target", "source"))
        )
    return outgoing, incoming


def merge_range(
    limits: TaskLimits,
    sides: Sequence[list[str]],
    rows: range,
    nodes: int,
    weighted: bool,
    both_ways: BothWays | None,
    origin: str,
) -> MergedRange:
    """Merge a range's out-edges and in-edges, from the files of those two `sides`."""

    def summed(files: list[str]) -> tuple[csr_array, np.ndarray]:
        with open_task_database(limits) as database:
            edges = read_range(database, files, rows.start, weighted)
        matrix = merge.sum_repeats(*edges, (len(rows), nodes), origin)
        return matrix, merge.take_loops(matrix, rows.start)

    (outgoing, loops), (incoming, _) = map(summed, sides)
    all_ones = merge.has_only_ones(outgoing, loops)
    outgoing, incoming, counts = merge.join_directions(outgoing, incoming, both_ways, origin)
    paths = {id(side): limits.new_path(".npz") for side in (outgoing, incoming)}
    for side in (outgoing, incoming)[: len(paths)]:
        save_npz(paths[id(side)], side, compressed=False)
    degrees = np.diff(outgoing.indptr), np.diff(incoming.indptr)
    return MergedRange(paths[id(outgoing)], paths[id(incoming)], *degrees, loops, all_ones, counts)


def deal_renumbered(
    limits: TaskLimits, path: Path, first: int, numbers: Path, weighted: bool, bounds: np.ndarray
) -> Dealt:
    """Give a merged range's edges their nodes' new `numbers`, and deal them out by those."""
    matrix, new = load_npz(path), np.load(numbers)
    edges = {
        "owner": np.repeat(new[first : first + matrix.shape[0]], np.diff(matrix.indptr)),
        "other": new[matrix.indices],
    }
    if weighted:
        edges["weight"] = merge.weights_of(matrix)
    del matrix, new
    with open_task_database(limits) as database:
        database.connection.register("edges", edges)
        return deal(database, limits, "SELECT * FROM edges", bounds)


def sort_range(
    limits: TaskLimits, files: list[str], rows: range, nodes: int, weighted: bool
) -> dict[str, Path]:
    """Save a range's `neighbours` in the order of an `Adjacency`, and their `weights`."""
    with open_task_database(limits) as database:
        owners, others, weights = read_range(database, files, rows.start, False)
    if weights is None:
        weights = np.ones(len(owners), bool)
    matrix = coo_array((weights, (owners, others)), (len(rows), nodes)).tocsr()
    arrays = {"neighbours": matrix.indices} | ({"weights": matrix.data} if weighted else {})
    paths = {name: limits.new_path(".npy") for name in arrays}
    for name, array in arrays.items():
        np.save(paths[name], array)
    return paths
