"""The losses on links and their gradients, against dense NumPy and its finite differences."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask.runtime.exchange import LocalExchange
from gnndask.runtime.job import State
from gnndask.runtime.links import mlp_decoder
from gnndask.runtime.links.memory import link_bytes
from gnndask.training.links.job import make_link_job
from gnndask.training.settings import Settings
from tests.harness import Runner, assert_close, moved_weights, with_request
from tests.link_samples import community_arrays, link_graph
from tests.plan.test_budget import choose_at_random
from tests.reference import links as reference
from tests.reference.dense import slope

CASES = {
    "pools": {"negatives": 17},
    "one pool": {"temperature": 0, "dimensions": 70},
    "pools in steps": {"negatives": 9, "steps_per_epoch": 3},
    "bpr": {"loss": "bpr", "negatives": 3, "temperature": 0.5},
    "bce in steps": {"loss": "bce", "negatives": 2, "steps_per_epoch": 2},
    "mlp softmax": {"decoder": "mlp", "negatives": 4},
    "mlp bce": {"decoder": "mlp", "decoder_hidden": (7, 5), "loss": "bce", "dimensions": 70},
    "all pairs": {"loss": "mse", "steps_per_epoch": 2, "dimensions": 70},
    "all pairs, weighted": {"loss": "mse", "decoder": "mlp", "decoder_hidden": ()},
    "uniform softmax": {"uniform_negatives": True, "negatives": 2},
    "uniform mlp bpr": {"uniform_negatives": True, "decoder": "mlp", "loss": "bpr"},
}
GRAPHS = {"undirected": {}, "directed": {"undirected": False}, "bipartite": {"bipartite": True}}


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(mlp_decoder, "LEAST_PART", 1)


def job_for(graph, options, model=None):
    model = model or gd.GraphSAGE(hidden=[8], dropout=0.25)
    job, hops = make_link_job(model, graph, Settings(**{"dimensions": 6, "seed": 3} | options))
    return job.with_cut_sizes(graph, hops)


@pytest.mark.parametrize(("case", "kind"), [*zip(CASES, [*GRAPHS] * 4, strict=False)])
def test_loss_and_gradient(case, kind):
    graph = link_graph(**GRAPHS[kind])
    job, x = job_for(graph, CASES[case]), community_arrays(0, bipartite=kind == "bipartite")["x"]
    weights, steps, number = moved_weights(job), job.schedule.steps_per_epoch, 5

    def loss(weights):
        z = reference.rows_of(job.network, graph, x, weights, job.seed, number)
        return reference.training_loss(job, graph.links, z, weights, number, number % steps)

    found, gradients = Runner(job, graph).gradients(weights, number)
    assert found == pytest.approx(loss(weights), rel=1e-9)
    random = np.random.default_rng(0)
    for name, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        expected = steps * slope(loss, weights, name, direction)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-7), name
    for partitions, workers in ((3, 1), (2, 2), (7, 5)):
        spread = Runner(job, graph, partitions, workers).gradients(weights, number)
        assert spread[0] == pytest.approx(found, rel=1e-12)
        assert_close(spread[1], gradients, 1e-11)


@pytest.mark.parametrize(("case", "kind"), [*zip(CASES, [*GRAPHS][::-1] * 4, strict=False)])
def test_a_gpu_agrees_with_the_cpu(case, kind, cuda_device):
    graph = link_graph(**GRAPHS[kind])
    job = job_for(graph, CASES[case], gd.GCN(hidden=[]))
    weights = moved_weights(job)
    loss, gradients = Runner(job, graph).gradients(weights)
    found = Runner(with_request(job, device=cuda_device), graph, 3, 2).gradients(weights)
    assert found[0] == pytest.approx(loss, rel=1e-5)
    assert_close(found[1], gradients, 1e-4)


@pytest.mark.parametrize("options", [{"steps_per_epoch": 3}, {"accumulate": 2}, {}])
def test_epochs_are_the_steps_of_plain_descent(options):
    graph = link_graph()
    options = {"epochs": 2, "optimizer": "sgd", "lr": 0.1, "negatives": 20} | options
    job = job_for(graph, options, gd.GCN(hidden=[8], dropout=0))
    weights, steps, passes = moved_weights(job), job.schedule.steps_per_epoch, job.schedule.passes
    runner = Runner(job, graph, 2, 2)
    state, records = runner.train(weights, round_epochs=1)

    single, losses = Runner(replace(job, schedule=replace(job.schedule, passes=1)), graph), []
    for step in range(2 * steps):
        found = [single.gradients(weights, step * passes + each) for each in range(passes)]
        losses.append(np.mean([loss for loss, _ in found]))
        weights = {n: w - 0.1 * np.mean([g[n] for _, g in found], 0) for n, w in weights.items()}
    assert_close(runner.layout.named(state.weights), weights, 1e-10)
    assert [each["loss"] for each in records] == pytest.approx(np.reshape(losses, (2, -1)).sum(1))


@pytest.mark.parametrize("options", [{"negatives": 1}, {"loss": "mse"}])
def test_more_workers_than_nodes(options):
    graph = gd.from_arrays([[0, 1, 2], [1, 2, 3]], np.eye(4), task="links", undirected=True)
    job = job_for(graph, {"epochs": 2, "metric": "recall@2"} | options)
    (_, alone), (_, spread) = (Runner(job, graph, n, n).train() for n in (1, 6))
    assert spread[-1]["test"] == pytest.approx(alone[-1]["test"])
    assert spread[-1]["loss"] == pytest.approx(alone[-1]["loss"])


@pytest.mark.parametrize("case", ["pools", "bpr", "mlp bce"])
def test_the_memory_that_is_counted_covers_what_is_taken(case):
    graph = link_graph(nodes=3000)
    options = CASES[case] | {"metric": "mrr" if "mlp" in case else "recall@20"}
    job = job_for(graph, options, gd.GCN(hidden=[]))
    Runner(job, graph, batch_rows=1024).gradients(moved_weights(job))  # compiles the kernels
    (state,) = Runner(job, graph, batch_rows=1024).worker_states
    space = state.executor.space
    tracemalloc.start()
    try:
        state.trainer.run_round(State.initial(job), 1, LocalExchange())
        _, taken = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    counted = link_bytes(job, space.local_graph.shard, graph.nodes, 1, space.backend)
    assert taken < counted < 3 * taken


@pytest.mark.parametrize("seed", range(3))
def test_offloading_and_recomputing_change_nothing(seed, monkeypatch):
    graph = link_graph()
    job = job_for(graph, {"epochs": 2, "metric": "ndcg@5"}, gd.GCN(hidden=[8], dropout=seed / 4))
    expected, records = Runner(job, graph).train(moved_weights(job))
    choose_at_random(monkeypatch, seed)
    state, found = Runner(with_request(job, sliced=True), graph, 2, 2).train(moved_weights(job))
    np.testing.assert_allclose(state.weights, expected.weights, atol=1e-7)
    assert found[-1]["val"] == pytest.approx(records[-1]["val"])
