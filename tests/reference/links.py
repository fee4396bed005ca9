"""Losses and scores of links in plain float64 NumPy, a pair at a time."""

import numpy as np
from scipy.special import logsumexp

from gnndask.graph.links import hashed
from tests.reference import dense


def rows_of(network, graph, x, weights, seed=0, passes=None):
    """The model's rows by node, from the graph's own edges and the features `x` as given."""
    rows, offsets = np.asarray(graph.input_rows), graph.incoming.offsets
    loops = rows[~np.isnan(graph.loops)]
    sources = np.append(rows[graph.incoming.neighbours], loops)
    targets = np.append(np.repeat(rows, np.diff(offsets)), loops)
    arrays = {"edge_index": (sources, targets), "x": x, "y": rows}
    if graph.types is not None:
        arrays["node_type"] = graph.types[np.argsort(rows)]
    return dense.forward(network, arrays, weights, seed, passes)[rows]


def decode(z, weights, sources, targets):
    x = z[sources] * z[targets]
    layers = sum(name.startswith("decoder") and name.endswith("weight") for name in weights)
    for layer in range(layers):
        x = np.maximum(x, 0) if layer else x
        x = x @ weights[f"decoder.{layer}.weight"] + weights.get(f"decoder.{layer}.bias", 0)
    return x.sum(axis=-1)


def training_loss(job, links, z, weights, number=0, step=0):
    """The summed loss of one step's links in the pass `number`, over the number of all links."""
    (loss, count, pooled, uniform), candidates = job.links, links.candidates
    slots = candidates[np.argsort(hashed(job.seed, number, candidates))]
    pools, total, pairs = -(-len(slots) // max(1, count)), 0.0, links.directed(links.train).tolist()
    for source, target in pairs:
        keys = (source,) if pooled or loss == "mse" else (source, target)
        if int(hashed(*keys)[0]) % job.schedule.steps_per_epoch != step:
            continue
        if loss == "mse":  # a source's links share its errors
            linked = [end for start, end in pairs if start == source]
            errors = decode(z, weights, source, candidates) - np.isin(candidates, linked)
            total += np.sum(errors**2) / len(linked)
            continue
        if pooled:
            pool = links.sources.tolist().index(source) % pools
            negatives = slots[len(slots) * pool // pools : len(slots) * (pool + 1) // pools]
            negatives = negatives[negatives != source]
        else:
            negatives = slots[hashed(source, target, range(count)) % np.uint64(len(slots))]
        starts = np.full(len(negatives), source)
        if uniform:
            drawn = hashed(hashed(source, target, range(count)))
            starts = links.sources[drawn % np.uint64(len(links.sources))]
        scores = decode(z, weights, [source, *starts], [target, *negatives])
        for at, pair in enumerate(zip(starts.tolist(), negatives.tolist(), strict=True), 1):
            if uniform and (list(pair) in pairs or pair[0] == pair[1]):
                scores[at] = -np.inf
        own, *others = scores
        if loss == "softmax":
            total += logsumexp(scores) - own
        elif loss == "bpr":
            total += np.logaddexp(0, others - own).mean()
        else:
            total += np.logaddexp(0, -own) + np.logaddexp(0, others).mean()
    return total / len(pairs)


def hits(positive, negative, k):
    """As `ogb.linkproppred.Evaluator` has it for shared negatives."""
    return 1.0 if len(negative) < k else np.mean(positive > np.sort(negative)[-k])


def ranks(positive, negatives):
    """As it has them for [links, negatives], halfway between the best and the worst case."""
    best, worst = (negatives > positive[:, None]).sum(1), (negatives >= positive[:, None]).sum(1)
    return 0.5 * (best + worst) + 1


def recall_and_ndcg(lists, pairs, k):
    """As LightGCN's authors compute them. `lists` has each source's targets, best first."""
    wanted, found = {}, []
    for source, target in pairs:
        wanted.setdefault(source, set()).add(target)
    for source, targets in wanted.items():
        gains = [
            1 / np.log2(rank + 2) for rank, at in enumerate(lists[source][:k]) if at in targets
        ]
        ideal = sum(1 / np.log2(rank + 2) for rank in range(min(k, len(targets))))
        found.append((len(gains) / len(targets), sum(gains) / ideal))
    return np.mean(found, axis=0).tolist()


def edge_outputs(z, weights, pairs, features):
    """The logits or values of labelled edges."""
    sources, targets = z[pairs[:, 0]], z[pairs[:, 1]]
    x = np.hstack([sources * targets, sources, targets, features])
    for layer in range(sum(name.startswith("decoder") for name in weights) // 2):
        x = np.maximum(x, 0) if layer else x
        x = x @ weights[f"decoder.{layer}.weight"] + weights[f"decoder.{layer}.bias"]
    return x * weights.get("targets.scale", 1) + weights.get("targets.mean", 0)
