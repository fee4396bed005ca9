"""`gnndask prepare` from Parquet with text ids: in memory, within a budget, and on two workers.

    python -m benchmarks.prepare_budget ARRAYS [--memory-budget 2GB] [--work FOLDER]

ARRAYS is a folder from `make_graph.py`. For each way it prints the time, the largest peak of any
one process, the share of edges that 8 partitions cut, and whether the graph is the same.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import gnndask as gd
from gnndask.graph.partition import EDGES_PER_NODE
from gnndask.graph.rows import row_blocks

PARTITIONS = 8


def write_tables(arrays: Path, folder: Path) -> None:
    import duckdb

    x, y, ends = (np.load(arrays / f"{name}.npy", "r") for name in ("x", "y", "edge_index"))
    masks = ("train_mask", "val_mask", "test_mask")
    nodes = {"n": np.arange(len(y)), **{f"f{k}": column for k, column in enumerate(x.T)}}
    nodes |= {"label": y} | {name: np.load(arrays / f"{name}.npy") for name in masks}
    database = duckdb.connect()
    database.register("nodes", {name: np.asarray(column) for name, column in nodes.items()})
    database.register("edges", {"u": np.asarray(ends[0]), "v": np.asarray(ends[1])})
    database.execute("""SET enable_progress_bar = false; SET memory_limit = '2GB';
        CREATE MACRO name(n) AS 'user-' || hex(hash(CAST(n AS BIGINT)))""")
    for table, picks in (
        ("nodes", "name(n) AS id, * EXCLUDE (n)"),
        ("edges", "name(u) AS source, name(v) AS target"),
    ):
        path = str(folder / f"{table}.parquet")
        database.execute(f"COPY (SELECT {picks} FROM {table}) TO $1 (FORMAT parquet)", [path])


def timed(*arguments: object) -> str:
    """A command's time, CPU time and largest peak of any one process (on Linux), as table cells."""
    before, peak = os.times(), 0
    command = [sys.executable, "-m", "gnndask", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for each in (process, *process.children()):
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"gnndask {arguments[0]} failed")
    *_, user, system, seconds = np.subtract(os.times(), before)
    return f"{seconds:.0f} s | {user + system:.0f} s | {peak / 1e9:.2f} GB"


def cut_and_digest(store: Path) -> tuple[float, str]:
    """The share of edges that are cut, and a digest of the graph that no node order changes."""
    graph = gd.load(store)
    rows, degrees = graph.input_rows.astype(np.uint64), np.diff(graph.incoming.offsets)
    work = np.cumsum(degrees + EDGES_PER_NODE)
    owners, cut, edges = ((work - 1) * PARTITIONS // work[-1]).astype(np.int8), 0, 0
    for block in row_blocks((graph.nodes, 1 + graph.edges // graph.nodes)):
        targets = np.repeat(np.arange(block.start, block.stop), degrees[block])
        sources = graph.incoming.rows(block.start, block.stop).neighbours
        cut += np.count_nonzero(owners[sources] != owners[targets])
        keys = (rows[sources] << np.uint64(32) | rows[targets]) * np.uint64(0x9E3779B97F4A7C15)
        edges += int(((keys ^ keys >> np.uint64(29)) * keys).sum())
    digest, nodes = hashlib.sha256(str(edges % 2**64).encode()), np.argsort(rows)
    for array in (graph.features, graph.labels, graph.splits, graph.loops):
        for block in row_blocks(array.shape):
            digest.update(array[nodes[block]].tobytes())
    return cut / graph.edges, digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("arrays", type=Path)
    parser.add_argument("--memory-budget", default="2GB")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    budget = ["--memory-budget", options.memory_budget]

    print("| Flags | Time | CPU time | Peak memory | Cut | Same graph |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        folder, digests = Path(name), []
        write_tables(options.arrays, folder)
        for number, flags in enumerate(([], budget, [*budget, "--workers", "2"])):
            figures = timed("prepare", folder, *flags, "--out", folder / f"store{number}")
            cut, digest = cut_and_digest(folder / f"store{number}")
            digests.append(digest)
            figures += f" | {cut:.1%} | {digest == digests[0]}"
            print(f"| {' '.join(flags) or 'None'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
