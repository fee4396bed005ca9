"""Learned rows give one answer however their nodes are shared out, and stay on their workers."""

import numpy as np
import pytest

import gnndask as gd
from gnndask import nn
from gnndask.graph.partition import Partitioning
from gnndask.nn.optimizers import SGD, Adam
from gnndask.plan.request import Scheme
from gnndask.runtime.job import State
from tests.cases import further_after
from tests.harness import Runner, assert_close, make_job, moved_weights, with_request
from tests.plan.test_budget import choose_at_random
from tests.reference import dense
from tests.samples import RandomModel, Written, random_arrays, symmetric

INPUTS = [
    lambda x: nn.node_embedding(5),
    lambda x: nn.concatenate(x, nn.dropout(nn.node_embedding(70), 0.2)),
    lambda x: nn.concatenate(nn.node_embedding(1), nn.dropout(x, 0.2), nn.node_embedding(2)),
    lambda x: nn.node_embedding(4) + nn.node_embedding(4),
    lambda x: nn.by_type(
        x, lambda rows, kind: nn.linear(rows, 3) if kind == "0" else nn.node_embedding(3)
    ),
]
SCHEMES = [None, Scheme(1, "cover", 2), Scheme(1, "zeros", 1), Scheme(3, "rows", 2)]


@pytest.mark.parametrize("seed", further_after(10, range(100)))
def test_any_model_on_learned_rows_has_the_dense_gradient(seed, monkeypatch):
    arrays = random_arrays(seed, nodes=40, degree=1.5, train=0.1, types=3, sparse=seed % 3 == 1)
    arrays = symmetric(arrays) if seed % 3 == 0 else arrays
    graph = gd.from_arrays(**arrays)
    model = Written(lambda x, classes: RandomModel(seed).forward(INPUTS[seed % 5](x), classes))
    job = make_job(model, graph, scheme=SCHEMES[seed % 4])
    if seed % 7 < 3:  # as under a budget
        choose_at_random(monkeypatch, seed)
        job = with_request(job, sliced=True)
    weights, random = moved_weights(job), np.random.default_rng(seed)
    loss, gradients = Runner(job, graph, 4, 3).gradients(weights)
    assert loss == pytest.approx(dense.training_loss(job.network, arrays, weights), 1e-9)
    for name, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        expected = dense.slope(
            lambda at: dense.training_loss(job.network, arrays, at), weights, name, direction, 1e-7
        )
        assert np.vdot(gradient, direction) == pytest.approx(expected, 1e-4, 1e-6), name


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        (gd.GCN([4], node_embedding=3), Adam(0.01, 0.1, clip=0.01)),
        (Written(lambda _, n: nn.aggregate(nn.node_embedding(n))), SGD(1, clip=0.01, momentum=0.9)),
    ],
    ids=["by type", "nothing else"],
)
def test_workers_with_none_of_a_table_take_the_same_steps(model, optimizer, device):
    graph = gd.from_arrays(**random_arrays(2, types=3))
    job = make_job(model, graph, 4, optimizer, members=2)
    expected, _ = Runner(job, graph).train()
    cuts = Partitioning((0, 1, 1, 30, graph.nodes), (0, 1, 2, 4))
    runner = Runner(with_request(job, device=device), graph, cuts, dtype=np.float32)
    found, _ = runner.train(round_epochs=3)
    assert np.abs(expected.weights - State.initial(job).weights).max() > 1e-3
    for name in ("weights", "best_weights"):
        assert_close({name: getattr(found, name)}, {name: getattr(expected, name)}, 1e-5)


def test_a_table_is_in_no_message_between_workers():
    def sent(width):
        graph = gd.from_arrays(**random_arrays(2))
        rows = Written(lambda x, n: nn.aggregate(nn.linear(nn.node_embedding(width), n, name="w")))
        runner = Runner(job := make_job(rows, graph), graph, 2, 2)
        runner.gradients(moved_weights(job))
        return sum(runner.post.sizes)

    assert sent(64) - sent(48) == 2 * 16 * 3 * 8  # the gradient of w alone, from each worker
