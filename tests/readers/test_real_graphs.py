import hashlib

import numpy as np
import pytest

from gnndask.graph.summary import summarize
from gnndask.readers.load import load
from gnndask.readers.public import known_checksums
from tests.graph.content import assert_sound, by_row, edges_of, real_data

# Nodes, directed edges, self loops, features, classes, stored splits.
COUNTS = {
    "cora": (2708, 10556, 0, 1433, 7, 1),
    "citeseer": (3327, 9104, 124, 3703, 6, 1),
    "minesweeper.npz": (10000, 2 * 39402, 0, 7, 2, 10),
    "tolokers.npz": (11758, 2 * 519000, 0, 10, 2, 10),
    "chameleon_filtered.npz": (890, 2 * 8854, 0, 2325, 5, 10),
    "chameleon_filtered_directed.npz": (890, 13584 - 50, 50, 2325, 5, 10),
    "cora_ml.npz": (2995, 8416, 0, 2879, 7, 1),
    "polblogs.npz": (1490, 19025 - 3, 3, 16, 2, 1),
    "airports": (1190, 13599, 0, 16, 4, 1),
}


@pytest.mark.parametrize("name", COUNTS)
def test_published_counts(name):
    graph = load(real_data(name))
    summary = summarize(graph)
    found = [summary[count] for count in ("nodes", "edges", "self_loops", "features", "classes")]
    assert (*found, len(summary["splits"])) == COUNTS[name]
    assert_sound(graph)


@pytest.mark.parametrize("name", ["cora", "citeseer"])
@pytest.mark.filterwarnings("ignore")
def test_planetoid_is_read_as_pyg_reads_it(name):
    reader = pytest.importorskip("torch_geometric.io")
    data, graph = reader.read_planetoid_data(str(real_data(name)), name), load(real_data(name))
    labels, splits = by_row(graph, graph.labels), by_row(graph, graph.splits)[:, 0]
    assert np.array_equal(by_row(graph, graph.features), data.x)
    assert np.array_equal(labels[labels >= 0], data.y.numpy()[labels >= 0])
    assert {(u, v) for u, v in edges_of(graph) if u != v} == set(
        map(tuple, data.edge_index.T.tolist())
    )
    for code, mask in enumerate((data.train_mask, data.val_mask, data.test_mask)):
        assert np.array_equal(splits == code, mask)


def test_the_checksums_are_those_of_the_real_files():
    for name, digest in known_checksums().items():
        (path,) = real_data(".").rglob(name)
        assert hashlib.sha256(path.read_bytes()).hexdigest() == digest
