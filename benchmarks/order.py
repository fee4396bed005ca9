"""The quality of the node order, with METIS and without it.

    python -m benchmarks.order DATA [DATA ...]

For each graph it prints the share of edges that are cut, and the halo rows for each node, as the
mean over 2, 4, 8 and 16 workers. Also the seconds that ordering took.
"""

import argparse
import time
from unittest.mock import patch

import numpy as np
from scipy.sparse import csr_array

import gnndask as gd
from gnndask.graph.order import locality_order, sample_edges
from gnndask.graph.partition import EDGES_PER_NODE

WORKERS = (2, 4, 8, 16)


def edges_in_input_order(data: str) -> csr_array:
    graph = gd.load(data)
    side, nodes = graph.incoming, np.argsort(graph.input_rows)
    parts = np.ones(graph.edges, bool), side.neighbours, side.offsets
    edges = csr_array(parts, shape=(graph.nodes, graph.nodes))[nodes][:, nodes]
    return (edges + edges.T).tocsr().sorted_indices()


def cut_and_halo(edges: csr_array, order: np.ndarray, workers: int) -> tuple[float, float]:
    work = np.cumsum(np.diff(edges.indptr)[order] + EDGES_PER_NODE)
    owners = np.empty(len(order), np.int8)
    owners[order] = (work - 1) * workers // work[-1]
    readers = np.repeat(owners, np.diff(edges.indptr))
    crosses = readers != owners[edges.indices]
    read = np.zeros((workers, len(order)), bool)
    read[readers[crosses], edges.indices[crosses]] = True
    return crosses.mean(), read.sum() / len(order)


def measure(edges: csr_array) -> str:
    began = time.perf_counter()
    order = locality_order(sample_edges(edges, edges), np.diff(edges.indptr))
    seconds = time.perf_counter() - began
    cut, halo = np.mean([cut_and_halo(edges, order, count) for count in WORKERS], axis=0)
    return f"cut {cut:6.1%}  halo {halo:5.2f}  {seconds:5.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    for data in parser.parse_args().data:
        edges = edges_in_input_order(data)
        with patch("gnndask.graph.bisection.find_spec", return_value=None):
            without = measure(edges)
        print(f"{data}\n    with METIS  {measure(edges)}\n    without     {without}", flush=True)


if __name__ == "__main__":
    main()
