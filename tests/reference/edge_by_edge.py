"""The ops that read relations, edge features or weights, with a float64 row for every edge."""

import numpy as np

from tests.reference.dropout import keep_edges


def result(arrays, entry, x, others, seed, passes):
    op, kind, nodes = entry["op"], entry.get("kind"), len(x)
    weighted = entry.get("weighted", kind == "gcn") and "edge_weight" in arrays
    u, v, weights, relations, features = _edges(arrays, entry, weighted)
    if op == "attend" or kind == "gcn":
        u, v, weights, relations, features = _with_one_loop(
            nodes, u, v, weights, relations, features, entry.get("one_hot", 0), weighted
        )
    values = 0
    if one_hot := entry.get("one_hot"):
        values = others[-1][entry.get("features", 0) + relations]
        assert len(others[-1]) == entry.get("features", 0) + one_hot + 1
    if width := entry.get("features"):
        values = values + features @ others[-1][:width]

    def summed(rows):
        total = np.zeros((nodes, rows.shape[1]))
        np.add.at(total, v, rows)
        return total

    if op == "maximum":
        return np.array([x[u[v == n]].max(0) if n in v else 0 * x[0] for n in range(nodes)])
    if op == "attend":
        s, t = others[:2]
        scores = s[u] + t[v] + values
        powers = np.exp(np.where(scores > 0, scores, entry["slope"] * scores))
        shares = powers / summed(powers)[v] * weights[:, None]
        if passes is not None and (rate := entry.get("rate")):
            (number,) = entry.get("numbers", [0])
            shares *= keep_edges(seed, passes, number, u, v, s.shape[1], rate) / (1 - rate)
        return summed(x[u] * np.repeat(shares, x.shape[1] // s.shape[1], axis=1))
    messages = x[u] + values
    if op == "sum_messages" and entry.get("rectified", True):
        messages = np.maximum(messages, 0)
    if op == "relational_product":
        matrices = others[0].reshape(-1, x.shape[1], others[0].shape[1])
        messages = np.einsum("ei,eio->eo", messages, matrices[relations])
        if kind != "sum":
            pairs = v * len(matrices) + relations
            weights = weights / np.bincount(pairs)[pairs]
    elif kind == "mean":
        weights = weights / np.bincount(v)[v]
    elif kind == "gcn":
        degrees = np.bincount(v, weights)
        weights = weights / np.sqrt(degrees[u] * degrees[v])
    return summed(messages * weights[:, None])


def _edges(arrays, entry, weighted):
    u, v = arrays["edge_index"]
    weights = np.asarray(arrays.get("edge_weight", np.ones(len(u))), np.float64)
    relations = arrays.get("edge_type", np.zeros(len(u), int))
    features = np.asarray(arrays.get("edge_attr", np.empty((len(u), 0))), np.float64)
    if "relations" in entry:
        kept = np.isin(relations, entry["relations"])
    else:
        _, kept, merged = np.unique([u, v], axis=1, return_index=True, return_inverse=True)
        weights = np.bincount(merged, weights)[merged] if "edge_weight" in arrays else weights
    weights = weights if weighted else np.ones(len(u))
    return u[kept], v[kept], weights[kept], relations[kept], features[kept]


def _with_one_loop(nodes, u, v, weights, relations, features, relation, weighted):
    every, other = np.arange(nodes), u != v
    own = np.bincount(v[~other], weights[~other], nodes)
    own = np.where(np.isin(every, v[~other]) & weighted, own, 1)
    means = np.zeros((nodes, features.shape[1]))
    np.add.at(means, v[other], features[other])
    means /= np.maximum(1, np.bincount(v[other], minlength=nodes))[:, None]
    loops = every, every, own, np.full(nodes, relation), means
    given = u, v, weights, relations, features
    return [np.concatenate([a[other], b]) for a, b in zip(given, loops, strict=True)]
