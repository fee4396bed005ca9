"""Steps, Jacobians and the check on a real cluster give what they give in one process."""

import numpy as np
import pytest

import gnndask as gd
from tests.harness import assert_close
from tests.samples import random_arrays

MODEL = gd.GAT(hidden=[8], heads=2, norm="batch", attention_dropout=0.2)
OPTIONS = {"members": 2, "device": "cpu", "optimizer": "sgd", "momentum": 0.5}


@pytest.fixture(scope="module")
def small():
    arrays = random_arrays(0, nodes=3000, degree=2)
    arrays["edge_index"] = arrays["edge_index"][:, arrays["edge_index"][1] != 5]
    return gd.from_arrays(**arrays)


def by_steps(graph, between_passes, **options):
    with gd.steps(MODEL, graph, **OPTIONS, **options) as s:
        for number in range(4):
            logits = s.forward()
            between_passes(number)
            s.backward(np.tanh(logits - s.targets[:, None, None]) / len(logits))
            if number % 2:
                s.step()
        return s.to_run(), s.forward(training=False)


def test_steps_outlast_a_worker_lost_between_the_passes_of_an_accumulation(cluster, small):
    cluster.add_workers("doomed")
    run, logits = by_steps(
        small, lambda number: number == 1 and cluster.remove_worker("doomed"), client=cluster.client
    )
    alone, expected = by_steps(small, lambda _: None)
    assert (run.summary["recoveries"], run.summary["workers"]) == (1, 2)
    assert_close(run.weights, alone.weights, 1e-5)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert run.summary["val"] == pytest.approx(alone.summary["val"], rel=1e-2)


@pytest.mark.parametrize("nodes", [[5], [0, 900]], ids=["one node alone", "a hub"])
def test_jacobians(cluster, small, nodes):
    run = gd.train(MODEL, small, epochs=1, **OPTIONS)
    there, here = (
        gd.jacobian(run, nodes, 1, wrt=["features", "*"], device="cpu", client=client)
        for client in (cluster.client, None)
    )
    assert_close(there.weights | {"": there.features}, here.weights | {"": here.features}, 1e-5)


def test_check(cluster, small):
    result = gd.check(gd.GCN(hidden=[8]), small, device="cpu", client=cluster.client)
    assert result, result.errors
