"""Seeded graphs whose links can be learnt."""

import numpy as np

import gnndask as gd


def community_arrays(seed, nodes=60, degree=5, communities=4, bipartite=False):
    """Most edges stay within a community, which the features show. Some repeat, or are loops."""
    random = np.random.default_rng(seed)
    sources, targets = random.integers(nodes, size=(2, nodes * degree))
    inside = targets // communities * communities + sources % communities
    targets = np.where((random.random(len(sources)) < 0.9) & (inside < nodes), inside, targets)
    x = np.eye(communities)[np.arange(nodes) % communities] + random.normal(0, 0.3, (nodes, 1))
    arrays = {"x": np.hstack([x, random.standard_normal((nodes, 2))]).astype(np.float32)}
    if bipartite:
        arrays["node_type"] = kinds = (np.arange(nodes) >= nodes // 3).astype(int)
        kept = kinds[sources] < kinds[targets]
        sources, targets = sources[kept], targets[kept]
    return arrays | {"edge_index": np.stack([sources, targets])}


def link_graph(seed=0, undirected=True, split=None, **sizes):
    arrays = community_arrays(seed, **sizes)
    return gd.from_arrays(**arrays, task="links", undirected=undirected, **split or {})


def in_input_rows(graph, pairs):
    return [*map(tuple, np.asarray(graph.input_rows)[pairs].tolist())]
