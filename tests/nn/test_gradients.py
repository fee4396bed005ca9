"""Each rule against central differences of the dense reference, for every weight."""

import numpy as np
import pytest

from gnndask import from_arrays, nn
from gnndask.nn import ops
from gnndask.nn.value import Op
from gnndask.plan.request import ALL_REWRITES, Rewrite, Scheme
from tests.harness import Runner, assert_close, make_job, moved_weights
from tests.reference import dense
from tests.samples import Written, random_arrays

LAYERS = {
    "add": lambda x: x + nn.linear(x, 4),
    "add a row": lambda x: x + nn.parameter(1, 4),
    "add a column": lambda x: x + nn.linear(x, 1),
    "multiply": lambda x: x * nn.linear(x, 4),
    "multiply by itself": lambda x: x * x,
    "multiply by a row": lambda x: nn.parameter(1, 4) * x,
    "multiply by a column": lambda x: nn.linear(x, 1) * x,
    "multiply by a scalar": lambda x: x * nn.parameter(1, 1),
    "scale": lambda x: -x * 2.5,
    "shift": lambda x: 0.5 - x,
    "relu": nn.relu,
    "sigmoid": nn.sigmoid,
    "dropout": lambda x: nn.dropout(x, 0.4),
    "matmul": lambda x: nn.linear(x, 7),
    "shared weights": lambda x: nn.linear(nn.sigmoid(nn.linear(x, 4, name="w")), 4, name="w"),
    "sum": lambda x: nn.aggregate(nn.sigmoid(x), "sum"),
    "mean": lambda x: nn.aggregate(nn.sigmoid(x), "mean"),
    "gcn": lambda x: nn.aggregate(nn.sigmoid(x), "gcn"),
    "symmetric": lambda x: nn.aggregate(nn.sigmoid(x), "symmetric"),
    "a halo with no zeros": lambda x: nn.aggregate(nn.dropout(nn.relu(x), 0.3), "gcn"),
    "a skip over fewer nodes": lambda x: nn.aggregate(nn.sigmoid(x)) + nn.sigmoid(x),
    "max": lambda x: nn.aggregate(x, "max"),
    "min with ties": lambda x: nn.aggregate(nn.relu(x) + nn.parameter(1, 4), "min"),
    "attention": lambda x: nn.attend(x, 2),
    "averaged attention with dropout": lambda x: nn.attend(x, 2, dropout=0.3, average=True),
    "two layers of attention": lambda x: nn.attend(nn.attend(x, 4, slope=0) + x),
    "a network for each type": lambda x: nn.by_type(x, lambda rows, _: nn.linear(rows, 3)),
    "learned rows": lambda x: nn.aggregate(nn.node_embedding(2) * nn.linear(x, 2), "gcn"),
    "learned rows of one type": lambda x: nn.by_type(
        x, lambda rows, kind: nn.dropout(nn.node_embedding(4), 0.3) if kind == "1" else rows
    ),
    "concatenate the features": lambda x: nn.concatenate(x, ops.Features(6)()),
    "concatenate": lambda x: nn.concatenate(nn.aggregate(nn.tanh(x)), x / 2, nn.linear(x, 1), x),
    "leaky relu": lambda x: nn.leaky_relu(x, 0.2),
    "layer norm": nn.layer_norm,
    "batch norm": lambda x: nn.batch_norm(nn.sigmoid(x)),
    "elu": nn.elu,
    "normalize": nn.normalize,
    "weighted mean": lambda x: nn.aggregate(nn.sigmoid(x), "mean", weighted=True),
    "unweighted gcn": lambda x: nn.aggregate(nn.sigmoid(x), "gcn", weighted=False),
    "weighted attention": lambda x: nn.attend(x, 2, weighted=True),
    "one relation": lambda x: sum(
        nn.linear(nn.aggregate(x, kind, relation="2"), 3) for kind in ("mean", "gcn", "max")
    ),
    "relations with no zeros": lambda x: nn.aggregate(nn.relu(x), relation=["0", "3"]),
    "attention over a relation": lambda x: nn.attend(x, 2, relation="0"),
    "by relation": lambda x: nn.aggregate_by_relation(x, 3),
    "by relation with bases": lambda x: nn.aggregate_by_relation(
        x, 5, "sum", bases=2, weighted=True
    ),
    "messages": lambda x: nn.aggregate(x, edges=nn.linear(nn.edge_features(), 4)),
    "plain messages": lambda x: nn.aggregate(
        x,
        "mean",
        edges=nn.linear(nn.edge_features(relations=True), 4),
        rectify=False,
        weighted=True,
    ),
    "attention to edges": lambda x: nn.attend(
        x, 2, dropout=0.3, weighted=True, edges=nn.linear(nn.edge_features(relations=True), 2)
    ),
    "softmax cross-entropy": lambda x: x,
}


def case(layer, sparse, rewrites=ALL_REWRITES):
    arrays = random_arrays(
        1,
        nodes=30,
        degree=1.5,
        train=0.15,
        weighted=True,
        sparse=sparse,
        types=3,
        relations=4,
        edge_features=2,
    )
    graph = from_arrays(**arrays)
    model = Written(lambda x, classes: nn.linear(LAYERS[layer](nn.linear(x, 4)), classes))
    scheme = Scheme(halo="zeros") if "zeros" in layer else None
    return arrays, graph, make_job(model, graph, rewrites=rewrites, scheme=scheme)


def differences(network, arrays, weights, name):
    shape = weights[name].shape
    slopes = [
        dense.slope(lambda at: dense.training_loss(network, arrays, at), weights, name, direction)
        for direction in np.eye(weights[name].size).reshape(-1, *shape)
    ]
    return np.reshape(slopes, shape)


@pytest.mark.parametrize(
    ("layer", "sparse"), [*((layer, False) for layer in LAYERS), ("sigmoid", True)]
)
@pytest.mark.parametrize("rewrites", [Rewrite(0), ALL_REWRITES], ids=["as written", "planned"])
def test_a_rule_agrees_with_finite_differences(layer, sparse, rewrites):
    arrays, graph, job = case(layer, sparse, rewrites)
    weights = moved_weights(job)
    _, gradients = Runner(job, graph, partitions=3, workers=2).gradients(weights)
    trained = [op.name for op in job.network.parameters if op.trained]
    expected = {name: differences(job.network, arrays, weights, name) for name in trained}
    assert_close(gradients, expected, 1e-7)


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def test_those_layers_use_every_rule(monkeypatch):
    used, ruled = set(), {kind for kind in descendants(Op) - {Op} if "gradient" in vars(kind)}
    for kind in ruled:
        rule = kind.gradient
        monkeypatch.setattr(
            kind, "gradient", lambda op, *values, rule=rule: used.add(type(op)) or rule(op, *values)
        )
    for layer, sparse in [*((layer, False) for layer in LAYERS), ("sigmoid", True)]:
        case(layer, sparse)[2].plan(workers=2)
    assert used == ruled
