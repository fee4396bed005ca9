"""Seeded graphs whose links can be learnt."""

import numpy as np
import pandas as pd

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


def payment_tables(seed=0, accounts=60, rows=500):
    """A payment is a fraud if it is large and its payer is risky. Its fee depends on both ends."""
    random = np.random.default_rng(seed)
    risk, amount = random.standard_normal(accounts), random.standard_normal(rows)
    payer, payee = random.integers(accounts, size=(2, rows))
    fraud = np.where((risk[payer] > 0) & (amount > 0), "yes", "no")
    edges = {"source": payer, "target": payee, "amount": amount, "fraud": fraud}
    edges |= {"fee": 50 + 10 * risk[payer] - 5 * risk[payee], "day": np.arange(rows) // 10}
    edges["band"] = np.array(["low", "mid", "top"])[np.digitize(amount, [-0.5, 0.5])]
    return pd.DataFrame(edges), pd.DataFrame({"id": np.arange(accounts), "risk": risk})
