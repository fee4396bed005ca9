"""The losses of labels on edges and their gradients, against dense NumPy."""

import numpy as np
import pytest
from scipy.special import log_softmax

import gnndask as gd
from gnndask.runtime.links import mlp_decoder
from tests.harness import Runner, assert_close, moved_weights, with_request
from tests.link_samples import payment_tables
from tests.reference import links as reference
from tests.reference.dense import slope
from tests.runtime.links.test_link_loss import job_for

CASES = {
    "two classes": ({"edge_label": "fraud", "edge_features": ["amount"]}, {"metric": "pr-auc"}),
    "three classes": ({"edge_label": "band"}, {"decoder": "dot", "dimensions": 70}),
    "values": ({"edge_label": "fee", "edge_features": ["band"]}, {"decoder_hidden": (7, 5)}),
}


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(mlp_decoder, "LEAST_PART", 1)


@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradient(case):
    edges, nodes = payment_tables()
    graph = gd.from_tables(edges, nodes, **CASES[case][0])
    job, own = job_for(graph, CASES[case][1]), graph.labelled.rows(graph.labelled.splits[:, 0] == 0)
    weights = moved_weights(job)

    def loss(weights):
        z = reference.rows_of(job.network, graph, nodes[["risk"]].to_numpy("f4"), weights, 3, 5)
        outputs = reference.edge_outputs(z, weights, own.pairs, own.features)
        if own.targets is not None:
            return np.mean((outputs - own.targets) ** 2) / own.targets.var(dtype=float)
        return -log_softmax(outputs, axis=1)[np.arange(len(outputs)), own.labels].mean()

    found, gradients = Runner(job, graph).gradients(weights, 5)
    assert found == pytest.approx(loss(weights), rel=1e-9)
    random = np.random.default_rng(0)
    for name, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        expected = slope(loss, weights, name, direction)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-7), name
    for partitions, workers in ((3, 1), (2, 2), (7, 5)):
        spread = Runner(job, graph, partitions, workers).gradients(weights, 5)
        assert spread[0] == pytest.approx(found, rel=1e-12)
        assert_close(spread[1], gradients, 1e-11)


@pytest.mark.parametrize("case", CASES)
def test_any_workers_and_devices_give_the_same_epochs(case, device):
    graph = gd.from_tables(*payment_tables(), **CASES[case][0])
    options = CASES[case][1] | {"epochs": 2, "steps_per_epoch": 2, "optimizer": "sgd"}
    job = job_for(graph, options, gd.GCN(hidden=[]))
    weights = moved_weights(job)
    state, records = Runner(job, graph).train(weights)
    spread, found = Runner(with_request(job, device=device), graph, 5, 2).train(weights)
    np.testing.assert_allclose(spread.weights, state.weights, rtol=1e-4, atol=1e-4)
    for key in ("loss", "train", "val", "test"):
        assert found[-1][key] == pytest.approx(records[-1][key], rel=1e-4)
