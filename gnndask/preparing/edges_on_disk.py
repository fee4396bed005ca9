"""Merges and renumbers more edges than memory holds, a range of nodes at a time."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, load_npz, vstack

from gnndask.graph.graph import Adjacency
from gnndask.graph.kinds import BothWays
from gnndask.graph.merge import EdgeCounts
from gnndask.graph.order import SAMPLED_NEIGHBOURS, sample_rows, symmetrised
from gnndask.graph.raw import EdgeFiles, RawGraph
from gnndask.graph.spill import Spill, blocks_of, current_spill, let_go, scratch_rows
from gnndask.preparing import edge_tasks, shuffle
from gnndask.readers.tables.database import open_task_database
from gnndask.readers.tables.edges import check_disk_for_edges

RUNS = 1 << 16  # of nodes, whose edges are counted to cut the ranges
BYTES_PER_END = {False: 32, True: 72}  # that a task needs for an edge in its range, by `weighted`
BYTES_PER_SAMPLED = 26  # that ordering needs for each direction of a sampled edge
LEAST_SAMPLED = 1 << 21  # edges, which fit in any budget

log = logging.getLogger(__name__)


class EdgesOnDisk:
    """`MergedEdges` in the scratch folder of the current spill, with the same results."""

    def __init__(self, raw: RawGraph, both_ways: BothWays | None) -> None:
        spill = current_spill()
        assert spill is not None
        self._spill, self._limits, self._nodes = spill, spill.limits(raw.nodes), raw.nodes
        edges = raw.edge_files or _written(raw, spill)
        self._weighted = edges.weighted
        self._ranges, outgoing, incoming = self._deal(edges)
        common = raw.nodes, edges.weighted, both_ways, raw.origin
        self._merged: list[edge_tasks.MergedRange] = spill.run(
            "Merging repeated edges",
            edge_tasks.merge_range,
            [
                (self._limits, (outgoing[part], incoming[part]), rows, *common)
                for part, rows in enumerate(self._ranges)
            ],
        )
        shuffle.remove(outgoing, incoming)

        merged = self._merged
        self.loops = np.concatenate([part.loops for part in merged])
        self.in_degrees = np.concatenate([part.in_degrees for part in merged])
        self.out_degrees = np.concatenate([part.out_degrees for part in merged])
        looped = int(np.count_nonzero(~np.isnan(self.loops)))
        totals = map(sum, zip(*(part.counts for part in merged), strict=True))
        counts = EdgeCounts(edges.count, looped, *totals)
        self.symmetric = bool(both_ways) or counts.symmetric
        self.notes = counts.notes(edges.weighted, both_ways)
        summed = both_ways == "sum" and counts.with_reverse > 0
        self._weighted = summed or not all(part.all_ones for part in merged)

    def sample(self) -> csr_array:
        """As many neighbours of each node as the budget lets the order be chosen from."""
        most, notes = SAMPLED_NEIGHBOURS, self.notes
        degrees = self.in_degrees + self.out_degrees * (not self.symmetric)
        room = self._spill.spare(self._nodes) / (2 * BYTES_PER_SAMPLED)
        while most > 2 and np.minimum(degrees, most).sum() > max(room, LEAST_SAMPLED):
            most -= 2
        if most < SAMPLED_NEIGHBOURS:
            note = f"Ordered the nodes by {most} neighbours of each, to stay within the budget."
            self.notes = (*notes, note)
        pieces = []
        for rows, part in zip(self._ranges, self._merged, strict=True):
            incoming = load_npz(part.incoming)
            outgoing = incoming if self.symmetric else load_npz(part.outgoing)
            pieces.append(sample_rows(incoming, outgoing, most, rows.start))
        del incoming, outgoing
        sample = vstack(pieces, format="csr")
        del pieces
        return symmetrised(sample)

    def renumbered(self, order: np.ndarray) -> tuple[Adjacency, Adjacency]:
        numbers, new = self._limits.new_path(".npy"), np.empty(len(order), np.int32)
        new[order] = np.arange(len(order))
        np.save(numbers, new)
        paths = [part.incoming for part in self._merged]
        incoming = outgoing = self._side("in", paths, numbers, self.in_degrees[order])
        if not self.symmetric:
            paths = [part.outgoing for part in self._merged]
            outgoing = self._side("out", paths, numbers, self.out_degrees[order])
        for part in self._merged:
            for path in {part.incoming, part.outgoing}:
                path.unlink()
        return incoming, outgoing

    def _cut(self, edges: np.ndarray) -> np.ndarray:
        most = self._limits.memory // BYTES_PER_END[self._weighted]
        return shuffle.cut_ranges(edges, most, 2 * self._spill.workers or 1)

    def _deal(self, edges: EdgeFiles) -> tuple[list[range], shuffle.Dealt, shuffle.Dealt]:
        """Cut the nodes into ranges, and give each the files of its out-edges and its in-edges."""
        tasks = min(len(edges.files), max(1, self._spill.workers))
        shares = [(self._limits, edges.query, edges.files[at::tasks]) for at in range(tasks)]
        shift = (self._nodes // RUNS).bit_length()
        ends = np.full(((self._nodes - 1) >> shift) + 1, (1 << shift) - 1)
        calls = [(*share, shift) for share in shares]
        for found in self._spill.run("Counting the edges", edge_tasks.count_ends, calls):
            ends[: len(found)] += found
        bounds = np.minimum(self._cut(ends) << shift, self._nodes)
        dealing = [(*share, edges.weighted, bounds) for share in shares]
        dealt = self._spill.run("Sorting the edges", edge_tasks.deal_by_both_ends, dealing)
        for file in edges.files:
            file.unlink()
        outgoing, incoming = (shuffle.gathered(pair[side] for pair in dealt) for side in (0, 1))
        return _ranges(bounds), outgoing, incoming

    def _side(self, side: str, paths: list[Path], numbers: Path, degrees: np.ndarray) -> Adjacency:
        """The in-edges or out-edges in the new numbering, in which the nodes have `degrees`."""
        run, limits, weighted = self._spill.run, self._limits, self._weighted
        bounds = self._cut(degrees.astype(np.int64))
        calls = [
            (limits, path, rows.start, numbers, weighted, bounds)
            for rows, path in zip(self._ranges, paths, strict=True)
        ]
        dealt = shuffle.gathered(run(f"Moving the {side}-edges", edge_tasks.deal_renumbered, calls))
        sorting = [
            (limits, dealt[part], rows, self._nodes, weighted)
            for part, rows in enumerate(_ranges(bounds))
        ]
        parts = run(f"Sorting the {side}-edges", edge_tasks.sort_range, sorting)
        shuffle.remove(dealt)
        offsets = np.concatenate([[0], np.cumsum(degrees, dtype=np.int64)])

        def joined(name: str, dtype: type) -> np.ndarray:
            arrays = _used_up([part[name] for part in parts])
            return scratch_rows(arrays, (int(offsets[-1]),), dtype, self._spill)

        weights = joined("weights", np.float32) if weighted else None
        return Adjacency(offsets, joined("neighbours", np.int32), weights)


def _ranges(bounds: np.ndarray) -> list[range]:
    return list(starmap(range, pairwise(bounds.tolist())))


def _used_up(paths: list[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        yield np.load(path)
        path.unlink()


def _written(raw: RawGraph, spill: Spill) -> EdgeFiles:
    """The edges of a reader that gave arrays, which may be mapped from files larger than memory."""
    limits, files, weighted = spill.limits(raw.nodes), [], raw.weights is not None
    check_disk_for_edges(len(raw.sources), weighted, raw.origin, spill)
    with open_task_database(limits) as database:
        for rows, sources in blocks_of(raw.sources):
            ends = {"source": sources, "target": raw.targets[rows]}
            block = {name: np.ascontiguousarray(end, np.int32) for name, end in ends.items()}
            if raw.weights is not None:
                block["weight"] = np.ascontiguousarray(raw.weights[rows], np.float64)
            database.connection.register("block", block)
            files.append(limits.new_path(".parquet"))
            database.save("SELECT * FROM block", files[-1])
            let_go(raw.targets, raw.weights)
    query = "SELECT * FROM read_parquet($1, hive_partitioning = false)"
    return EdgeFiles(files, query, len(raw.sources), weighted)
