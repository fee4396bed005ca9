"""Time and peak memory of `gnndask prepare` on CSV tables with text ids, as they grow.

    python benchmarks/prepare_tables.py [--edges 100000000] [--work FOLDER]

The full graph is set beside two with a tenth of its edges: one with the same nodes, and one with a
tenth of them. Edges are directed and in no order, and 70 % stay inside groups of 500 nodes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EDGES_PER_NODE, GROUP, FEATURES = 50, 500, 8

# A process of its own writes the tables: a child's peak memory starts from its parent's.
WRITE = "import duckdb, sys; duckdb.execute('SET enable_progress_bar = false;' + sys.argv[1])"
PREPARE = "from gnndask.cli.main import main; main()"


def write_tables(folder: Path, nodes: int, edges: int) -> None:
    features = ", ".join(f"hash(n, {k}) % 1000 / 1000 AS f{k}" for k in range(FEATURES))
    statements = f"""
        CREATE MACRO name(n) AS printf('user-%016x', hash(CAST(n AS BIGINT)));
        COPY (SELECT name(n) AS id, {features}, n // {GROUP} % 10 AS label
            FROM range({nodes}) t(n) ORDER BY id) TO 'nodes.csv';
        COPY (SELECT name(u) AS source,
                name(CASE WHEN hash(e * 4 + 1) % 10 < 7
                    THEN u // {GROUP} * {GROUP} + hash(e * 4 + 2) % {GROUP}
                    ELSE hash(e * 4 + 2) % {nodes} END) AS target
            FROM (SELECT e, hash(e * 4) % {nodes} AS u FROM range({edges}) t(e))) TO 'edges.csv';
    """
    subprocess.run([sys.executable, "-c", WRITE, statements], cwd=folder, check=True)


def measure(work: Path, nodes: int, edges: int) -> tuple[float, float, float]:
    """Seconds, peak resident GB with mapped pages, and the edge table's GB."""
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        write_tables(folder, nodes, edges)
        tables = ["--edges", "edges.csv", "--nodes", "nodes.csv"]
        command = [sys.executable, "-c", PREPARE, "prepare", *tables, "--out", "store"]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise SystemExit("prepare failed")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return seconds, peak / 1e9, (folder / "edges.csv").stat().st_size / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=100_000_000, help="of the full graph")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    measure(options.work, 10 * GROUP, 250_000)  # fills Numba's cache
    tenth = max(1, options.edges // 10 // EDGES_PER_NODE // GROUP) * GROUP
    sizes = [
        (tenth, options.edges // 10),
        (10 * tenth, options.edges // 10),
        (10 * tenth, options.edges),
    ]
    results = [measure(options.work, nodes, edges) for nodes, edges in sizes]
    print("| Nodes | Edges | Edge table | Time | Peak memory | Full graph's time ÷ this |")
    print("|---|---|---|---|---|---|")
    for (nodes, edges), (seconds, peak, size) in zip(sizes, results, strict=True):
        figures = (
            f"{size:.1f} GB | {seconds:.1f} s | {peak:.2f} GB | {results[-1][0] / seconds:.1f}"
        )
        print(f"| {nodes:,} | {edges:,} | {figures} |")


if __name__ == "__main__":
    main()
