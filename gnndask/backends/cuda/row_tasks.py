"""Cuts the rows of a sparse matrix into tasks of bounded and similar length.

A long row becomes several pieces, whose sums are joined in order afterwards. Within each window
of neighbouring rows, tasks are sorted by length: the rows that share a warp or a block then end
together, and the locality of the node order is kept.
"""

from dataclasses import dataclass

import numpy as np

from gnndask.backends.cuda.structs import struct
from gnndask.backends.cuda.tuning import Tuning, blocks_for


@dataclass(frozen=True, eq=False)
class RowTasks:
    """The units of work that a sparse matrix's rows are cut into, on the host."""

    tasks: np.ndarray  # RowTask: a run of edges, and the row or ~piece that takes their sum
    joins: np.ndarray  # RowTask: a run of pieces, and the long row that takes their sum
    pieces: np.ndarray  # RowTask: each piece's run of edges, and its row
    task_of_row: np.ndarray  # int32 [rows]: a short row's task, or ~join for a long one
    window_starts: np.ndarray  # [windows + 1]: each window's first task


def split_limit(edges: int, tuning: Tuning) -> int:
    """The most edges in an uncut row. It grows with the graph, to bound the pieces' memory."""
    return max(tuning.split_edges, edges // tuning.split_share)


def cut_into_tasks(offsets: np.ndarray, tuning: Tuning) -> RowTasks:
    offsets = np.asarray(offsets, dtype=np.int64)
    lengths = np.diff(offsets)
    limit = split_limit(int(lengths.sum()), tuning)
    short_rows = np.flatnonzero(lengths <= limit)
    long_rows = np.flatnonzero(lengths > limit)

    # Joining is serial too, so a hub gets no more pieces than each piece has edges.
    long_lengths = lengths[long_rows]
    piece_counts = np.minimum(-(-long_lengths // limit), np.ceil(np.sqrt(long_lengths)))
    piece_counts = piece_counts.astype(np.int64)
    first_pieces = np.cumsum(piece_counts) - piece_counts

    owner = np.repeat(np.arange(len(long_rows)), piece_counts)
    pieces = np.arange(len(owner))
    position = pieces - first_pieces[owner]
    begins = long_lengths[owner] * position // piece_counts[owner]
    ends = long_lengths[owner] * (position + 1) // piece_counts[owner]
    piece_rows = long_rows[owner]
    piece_firsts = offsets[piece_rows] + begins

    tasks = _tasks(
        first=np.concatenate([offsets[short_rows], piece_firsts]),
        count=np.concatenate([lengths[short_rows], ends - begins]),
        target=np.concatenate([short_rows, ~pieces]),
    )
    windows = np.concatenate([short_rows, piece_rows]) // tuning.sort_window
    order = np.argsort((windows << 32) - tasks["count"], kind="stable")
    window_sizes = np.bincount(windows, minlength=blocks_for(len(lengths), tuning.sort_window))
    tasks = tasks[order]
    whole = np.flatnonzero(tasks["target"] >= 0)
    task_of_row = np.empty(len(lengths), np.int32)
    task_of_row[tasks["target"][whole]] = whole
    task_of_row[long_rows] = ~np.arange(len(long_rows))
    return RowTasks(
        tasks=tasks,
        joins=_tasks(first_pieces, piece_counts, long_rows),
        pieces=_tasks(piece_firsts, ends - begins, piece_rows),
        task_of_row=task_of_row,
        window_starts=np.concatenate([[0], np.cumsum(window_sizes)]),
    )


def _tasks(first: np.ndarray, count: np.ndarray, target: np.ndarray) -> np.ndarray:
    tasks = np.empty(len(first), struct("RowTask"))
    tasks["first"], tasks["count"], tasks["target"] = first, count, target
    return tasks
