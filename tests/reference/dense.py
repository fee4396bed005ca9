"""A network's forward pass in dense float64 NumPy, on the arrays as the user gave them."""

import numpy as np
from scipy.special import expit, log_softmax, softmax

from tests.reference import edge_by_edge
from tests.reference.dropout import keep_edges, keep_mask


def aggregation_matrix(arrays, kind):
    nodes = len(arrays["y"])
    source, target = arrays["edge_index"]
    linked = np.zeros((nodes, nodes))
    linked[target, source] = 1
    if kind == "sum":
        return linked
    if kind == "mean":
        return linked / np.maximum(linked.sum(1, keepdims=True), 1)
    weights = linked.copy()
    if "edge_weight" in arrays:
        weights[:] = 0
        np.add.at(weights, (target, source), arrays["edge_weight"])
    weights += np.diag(1 - np.diag(linked)) * (kind == "gcn")
    degree = weights.sum(1)
    scale = np.where(degree > 0, np.maximum(degree, 1e-300) ** -0.5, 0)
    return scale[:, None] * weights * scale


def forward(network, arrays, weights, seed=0, passes=None):
    """The logits. `passes` counts the training passes so far; None evaluates."""
    values, data = [], network.to_data()
    types = np.unique(arrays.get("node_type", []), return_inverse=True)[1]
    for entry in data:
        x, *others = [values[place] for place in entry["inputs"]] or [None]
        match entry["op"]:
            case "attention_statistics":
                value = None
            case _ if entry.keys() & {"relations", "weighted"}:
                value = edge_by_edge.result(arrays, entry, x, others, seed, passes)
            case "reshape":
                value = x.reshape(-1, entry["width"])
            case "elu":
                value = np.where(x > 0, x, np.expm1(np.minimum(x, 0)))
            case "normalize":
                value = x / np.sqrt((x * x).sum(1, keepdims=True) + entry["epsilon"])
            case "features":
                value = np.asarray(arrays["x"], np.float32).astype(np.float64)
                value = value[:, entry.get("columns", slice(None))]
            case "selector":
                blocks = np.kron(np.eye(entry["width"]), np.ones((entry["run"], 1)))
                value = np.tile(blocks, (entry["rows"] // len(blocks), 1))
            case "embedding":
                value = x
            case "take":  # a type's rows are computed for every node, and cleared on the way out
                inner = _type_of(data, entry["inputs"][0])
                value = x if inner is None else x * (types == inner)[:, None]
            case "committee" | "join":
                value = np.hstack([x, *others])
            case "maximum":
                linked = aggregation_matrix(arrays, "sum") > 0
                value = np.array([x[row].max(0) if row.any() else 0 * x[0] for row in linked])
            case "attend":
                value = _attend(arrays, entry, x, *others[:2], seed, passes)
            case "parameter":
                value = weights[entry["name"]].astype(np.float64)
                if (kind := entry.get("nodes", {}).get("type")) is not None:
                    value = np.eye(len(types))[:, types == kind] @ value
            case "filled":
                value = np.full((entry["rows"], entry["width"]), entry["constant"])
            case "add":
                value = x + others[0]
            case "multiply":
                value = x * others[0]
            case "scale":
                value = x * entry["constant"]
            case "shift":
                value = x + entry["constant"]
            case "relu":
                value = np.maximum(x, 0)
            case "sigmoid":
                value = expit(x)
            case "dropout":
                value, rate = x, entry["rate"]
                if passes is not None:
                    rows = np.arange(len(x))
                    value = x * keep_mask(seed, passes, entry["number"], rows, x.shape[1], rate)
                    value /= 1 - rate
            case "matmul":
                value = x @ others[0]
            case "aggregate":
                value = aggregation_matrix(arrays, entry["kind"]) @ x
            case "standardize":
                centred = x - x.mean(1, keepdims=True)
                value = centred / np.sqrt(x.var(1, keepdims=True) + entry["epsilon"])
            case "batch_norm":
                weight, bias, *running = others
                mean, variance = running if passes is None else (x.mean(0), x.var(0))
                value = (x - mean) / np.sqrt(variance + entry["epsilon"]) * weight + bias
        values.append(value)
    return values[-1]


def _type_of(data, place):
    while "rows" not in data[place] and data[place]["inputs"]:
        place = data[place]["inputs"][0]
    return data[place].get("nodes", data[place].get("rows", {"type": None}))["type"]


def _attend(arrays, entry, z, s, t, seed, passes):
    nodes, heads = s.shape
    linked = aggregation_matrix(arrays, "sum") + np.eye(nodes) > 0
    scores = t[:, None] + s[None]  # [target, source, head]
    scores = np.where(scores > 0, scores, entry["slope"] * scores)
    shares = softmax(np.where(linked[..., None], scores, -np.inf), axis=1)
    if passes is not None and (rate := entry.get("rate")):
        targets, sources = np.nonzero(linked)
        (number,) = entry.get("numbers", [0])
        shares[linked] *= keep_edges(seed, passes, number, sources, targets, heads, rate) / (
            1 - rate
        )
    return np.einsum("vuh,uhc->vhc", shares, z.reshape(nodes, heads, -1)).reshape(z.shape)


def cross_entropy(logits, arrays, mask="train_mask"):
    rows = np.flatnonzero(arrays[mask])
    return -log_softmax(logits[rows], axis=1)[np.arange(len(rows)), arrays["y"][rows]].mean()


def training_loss(network, arrays, weights, seed=0, passes=0):
    return cross_entropy(forward(network, arrays, weights, seed, passes), arrays)


def slope(loss, weights, name, direction, step=1e-6):
    """The central difference of `loss(weights)` as one parameter moves in a direction."""
    ahead, behind = (
        loss(weights | {name: weights[name] + sign * step * direction}) for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)
