"""A graph's content in the user's own order, and random graphs to compare it with."""

import os
from pathlib import Path

import numpy as np
import pytest

from gnndask.graph.multigraph import owners_of

EXAMPLE = Path(__file__).parents[2] / "datasets" / "example"


def real_data(name):
    if "GNNDASK_DATA" not in os.environ:
        pytest.skip("set GNNDASK_DATA to the folder of real graphs")
    return Path(os.environ["GNNDASK_DATA"]) / name


def by_row(graph, values):
    """A node array in the order of the input."""
    values = values[: graph.nodes]
    values = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    return values[np.argsort(np.asarray(graph.input_rows))]


def edges_of(graph, side="incoming"):
    """{(source row, target row): weight}, with self loops."""
    rows, adjacency = np.asarray(graph.input_rows), getattr(graph, side).rows(0, graph.nodes)
    owners = np.repeat(rows, np.diff(adjacency.offsets)).tolist()
    others = rows[adjacency.neighbours].tolist()
    pairs = zip(*((others, owners) if side == "incoming" else (owners, others)), strict=True)
    weights = np.ones(len(owners)) if adjacency.weights is None else adjacency.weights
    loops = {(row, row): w for row, w in enumerate(by_row(graph, graph.loops)) if not np.isnan(w)}
    return dict(zip(pairs, weights.tolist(), strict=True)) | loops


def multi_edges_of(graph, side="incoming"):
    """The sorted (source row, target row, relation, weight, *features) of each unmerged edge."""
    if graph.multigraph is None:
        return None
    rows, edges = np.asarray(graph.input_rows), getattr(graph.multigraph, side).rows(0, graph.nodes)
    ends = [rows[edges.neighbours].tolist(), rows[owners_of(edges)].tolist()]
    names = [(graph.relations or (None,))[number] for number in edges.relations]
    weights = [1] * len(names) if edges.weights is None else edges.weights.tolist()
    columns = [*(ends if side == "incoming" else ends[::-1]), names, weights]
    return sorted(zip(*columns, *edges.features.T.tolist(), strict=True))


def labels_of(graph):
    return [None if code < 0 else graph.class_names[code] for code in by_row(graph, graph.labels)]


def content(graph):
    """All that a user can tell of a graph, as plain values."""
    return {
        "edges": edges_of(graph),
        "transposed": edges_of(graph, "outgoing"),
        "unmerged": [multi_edges_of(graph, side) for side in ("incoming", "outgoing")],
        "relations": graph.relations,
        "features": by_row(graph, graph.features).tolist(),
        "labels": labels_of(graph),
        "targets": None if graph.targets is None else by_row(graph, graph.targets).tolist(),
        "types": None if graph.types is None else by_row(graph, graph.types).tolist(),
        "meaning": (graph.task, graph.node_types),
        "splits": by_row(graph, graph.splits).tolist(),
        "ids": None if graph.ids is None else np.asarray(graph.ids).tolist(),
    }


def random_arrays(seed, nodes=30, edges=90, width=3):
    """Keywords for `from_arrays`: a directed graph with no repeats or loops."""
    random = np.random.default_rng(seed)
    pairs = np.argwhere(~np.eye(nodes, dtype=bool))
    part = random.integers(4, size=nodes)
    return {
        "edge_index": random.permutation(pairs)[:edges].T,
        "x": random.standard_normal((nodes, width), np.float32),
        "y": random.permutation(np.arange(nodes) % 3),
        "train_mask": part == 0,
        "val_mask": part == 1,
        "test_mask": part == 2,
    }


def damaged_copies(data, seed, count):
    """`data` cut short, or with a few bytes altered, most often near either end."""
    random = np.random.default_rng(seed)
    for trial in range(count):
        if trial % 3 == 0:
            yield data[: random.integers(len(data))]
            continue
        altered = bytearray(data)
        for _ in range(random.integers(1, 4)):
            altered[int(random.beta(0.4, 0.4) * (len(data) - 1))] = random.integers(256)
        yield bytes(altered)


def assert_sound(graph):
    """What kernels with no bounds checks rely on."""
    for side in (graph.incoming, graph.outgoing):
        assert side.offsets.dtype == np.int64 and side.neighbours.dtype == np.int32
        assert side.offsets[0] == 0 and side.offsets[-1] == graph.edges
        owners = np.repeat(np.arange(graph.nodes), np.diff(side.offsets))
        assert np.all((side.neighbours >= 0) & (side.neighbours < graph.nodes))
        assert np.all(side.neighbours != owners)
        assert np.all(np.diff(owners * graph.nodes + side.neighbours) > 0)
    assert sorted(graph.input_rows) == list(range(graph.nodes))
    assert graph.labels.dtype == np.int32 and graph.labels.max() < len(graph.class_names)
    assert graph.features.dtype == np.float32 and graph.splits.dtype == np.uint8
    assert np.isfinite(by_row(graph, graph.features)).all()
