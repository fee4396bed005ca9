"""Prepares a graph of more than 2³¹ edges within a memory budget, and trains one epoch on it.

    python -m benchmarks.huge_graph [--edges 2200000000] [--memory-budget 8GB] [--work FOLDER]

Half of the edges are listed, as Parquet parts with integer ids, and `--undirected` adds the others.
70 % stay inside groups of 2,000 nodes. The full size takes about 45 GB of disk, and training maps
9 GB of edges. The store is kept, and a second run only trains.
"""

import argparse
import tempfile
from pathlib import Path

import duckdb

import gnndask as gd
from benchmarks.prepare_budget import timed

EDGES_PER_NODE, GROUP, FEATURES, PART_ROWS = 200, 2000, 16, 50_000_000
LISTED_SHARE = 0.52  # a half, and some for the repeats that are merged


def write_tables(folder: Path, edges: int) -> None:
    nodes, listed = max(1, edges // EDGES_PER_NODE // GROUP) * GROUP, int(LISTED_SHARE * edges)
    features = ", ".join(f"hash(n, {k}) % 1000 / 1000 AS f{k}" for k in range(FEATURES))
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false; SET memory_limit = '2GB'")
    database.execute(
        f"""COPY (SELECT n AS id, {features}, n // {GROUP} % 10 AS label FROM range({nodes}) t(n)
        ORDER BY hash(n)) TO $1 (FORMAT parquet)""",
        [str(folder / "nodes.parquet")],
    )
    (folder / "edges").mkdir()
    for start in range(0, listed, PART_ROWS):
        database.execute(
            f"""COPY (SELECT CAST(u AS INTEGER) AS source, CAST(CASE WHEN hash(e * 4 + 1) % 10 < 7
                    THEN u // {GROUP} * {GROUP} + hash(e * 4 + 2) % {GROUP}
                    ELSE hash(e * 4 + 2) % {nodes} END AS INTEGER) AS target
                FROM (SELECT e, hash(e * 4) % {nodes} AS u
                    FROM range({start}, {min(listed, start + PART_ROWS)}) t(e))
            ) TO $1 (FORMAT parquet)""",
            [str(folder / "edges" / f"{start}.parquet")],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=2_200_000_000)
    parser.add_argument("--memory-budget", default="8GB")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    options = parser.parse_args()
    store = options.work / f"huge-{options.edges}.store"
    options.work.mkdir(parents=True, exist_ok=True)
    print("| Command | Time | CPU time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        if not store.exists():
            write_tables(Path(name), options.edges)
            budget = "--memory-budget", options.memory_budget
            figures = timed("prepare", name, "--undirected", *budget, "--out", store)
            print(f"| prepare | {figures} |", flush=True)
        graph = gd.load(store)
        print(f"{graph.nodes:,} nodes, {graph.edges:,} edges: {graph.edges / 2**31:.2f} × 2³¹")
        figures = timed("train", store, "--hidden", 16, "--epochs", 1, "--out", Path(name, "run"))
        print(f"| train, one epoch with its setting up | {figures} |")


if __name__ == "__main__":
    main()
