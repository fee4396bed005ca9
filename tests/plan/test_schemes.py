"""Every way of sharing an op over edges, against the dense reference and one worker."""

from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask import from_arrays, nn
from gnndask.forecast.graph_model import GraphModel
from gnndask.graph.partition import Partitioning
from gnndask.plan.kernel_ops import NeighbourReduce, SpMM
from gnndask.plan.plan import Phase
from gnndask.plan.request import Scheme
from gnndask.plan.transfer_ops import SendNonZeros
from gnndask.runtime.job import State
from gnndask.training.settings import Settings
from tests.harness import Runner, assert_close, make_job, moved_weights, with_request
from tests.reference import dense
from tests.samples import RandomModel, Written, random_arrays, symmetric

SCHEMES = {
    "rows in pieces": Scheme(1, "rows", 3),
    "cover": Scheme(1, "cover", 1),
    "cover in pieces": Scheme(1, "cover", 4),
    "zeros": Scheme(1, "zeros", 1),
    "zeros in pieces": Scheme(1, "zeros", 3),
    "columns": Scheme(4, "rows", 1),
    "columns in pieces": Scheme(4, "rows", 2),
    "a grid": Scheme(2, "rows", 3),
    "a grid with a cover": Scheme(2, "cover", 2),
}
MODELS = {
    "gcn": gd.GCN([70, 64], input_dropout=0.2, norm="batch"),
    "sage": gd.GraphSAGE([9, 130]),
    "gin": gd.GIN([5, 5], dropout=0.0),
    "max": gd.GraphSAGE([7, 7], aggregation="max"),
    "gat": gd.GAT([8], heads=4, attention_dropout=0.3),
}


def graph_of(seed, **options):
    arrays = random_arrays(seed, **{"weighted": seed % 2 == 0, "train": 0.1} | options)
    arrays = symmetric(arrays) if seed % 3 == 0 else arrays
    return arrays, from_arrays(**arrays)


def assert_as_on_one_worker(job, graph, partitions=7, workers=4):
    weights = moved_weights(job)
    loss, gradients = Runner(job, graph, partitions, workers).gradients(weights)
    alone, expected = Runner(with_request(job, scheme=None), graph).gradients(weights)
    assert loss == pytest.approx(alone, rel=1e-12)
    assert_close(gradients, expected, 1e-11)
    return loss, weights


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_gives_the_dense_loss_and_one_workers_gradients(scheme, model):
    arrays, graph = graph_of(list(SCHEMES).index(scheme) + list(MODELS).index(model))
    job = make_job(MODELS[model], graph, scheme=SCHEMES[scheme])
    loss, weights = assert_as_on_one_worker(job, graph)
    assert loss == pytest.approx(dense.training_loss(job.network, arrays, weights), rel=1e-10)


@pytest.mark.parametrize("seed", range(27))
def test_any_model_takes_any_scheme(seed):
    _, graph = graph_of(seed, degree=1 + seed % 4)
    scheme = list(SCHEMES.values())[seed % len(SCHEMES)]
    options = {"sliced": seed % 4 == 1, "recompute_all": seed % 5 == 2, "members": 1 + seed % 2}
    assert_as_on_one_worker(make_job(RandomModel(seed), graph, scheme=scheme, **options), graph)


@pytest.mark.parametrize(
    "scheme", ["cover in pieces", "zeros in pieces", "columns in pieces", "a grid"]
)
@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_workers_and_partitions_may_be_empty(scheme, model):
    _, graph = graph_of(1)
    cuts = Partitioning((0, 0, 2, 2, 2, 59, 60, 60), (0, 2, 3, 5, 7))
    job = make_job(MODELS[model], graph, members=2, scheme=SCHEMES[scheme])
    assert_as_on_one_worker(job, graph, cuts)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_training_repeats_its_bits_and_gives_the_one_answer(scheme):
    _, graph = graph_of(2)
    job = make_job(gd.GraphSAGE([70, 70]), graph, epochs=3, scheme=SCHEMES[scheme])
    runners = [Runner(job, graph, 7, 4, np.float32) for _ in range(2)]
    (state, records), (again, _) = (runner.train() for runner in runners)
    np.testing.assert_array_equal(state.weights, again.weights)
    _, alone = Runner(with_request(job, scheme=None), graph, dtype=np.float32).train()
    for record, expected in zip(records, alone, strict=True):
        assert record["loss"] == pytest.approx(expected["loss"], rel=5e-5)


def received_in_a_pass(model, graph, scheme):
    """The bytes that the workers report, and those of their messages."""
    job = make_job(model, graph, scheme=scheme, evaluate=False)
    runner = Runner(job, graph, 7, 4, np.float32)

    def run(phase):
        runner.post.sizes.clear()
        runner.on_each(lambda state, exchange: state.executor.run(phase, exchange))
        return sum(state.executor.meter.take()[:, 2].sum() for state in runner.worker_states)

    for state in runner.worker_states:
        state.executor.space.weights[...] = State.initial(job).weights
    run(Phase.CONSTANTS)
    return run(Phase.TRAIN), sum(runner.post.sizes)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_bytes_reported_are_those_of_the_messages(scheme):
    reported, sent = received_in_a_pass(gd.GraphSAGE([70, 70]), graph_of(2)[1], SCHEMES[scheme])
    assert reported == sent > 0


def test_each_scheme_sends_less_where_it_should():
    def share(graph, scheme):
        plain, found = (received_in_a_pass(model, graph, each)[1] for each in (Scheme(), scheme))
        return found / plain

    @Written
    def model(x, classes):
        hidden = nn.aggregate(nn.dropout(nn.relu(nn.linear(x, 64)), 0.5))
        return nn.linear(nn.sigmoid(hidden), classes)

    sparse, crowded = (graph_of(1, nodes=400, degree=degree, train=0.9)[1] for degree in (4, 60))
    assert share(sparse, Scheme(halo="zeros")) == pytest.approx(1 / 4 + 1 / 64, rel=0.15)
    assert share(sparse, Scheme(halo="cover")) < 0.95
    assert share(crowded, Scheme(group=4)) == pytest.approx(2 * (3 / 4) / 3, rel=0.1)


@pytest.mark.parametrize("model", ["gcn", "gat"])
@pytest.mark.parametrize("scheme", ["zeros in pieces", "columns in pieces", "a grid"])
def test_bfloat16_differs_from_one_worker_by_its_rounding(scheme, model):
    _, graph = graph_of(4)
    job = make_job(MODELS[model], graph, epochs=2, scheme=SCHEMES[scheme], precision="bfloat16")
    _, records = Runner(job, graph, 7, 4, np.float32).train()
    _, alone = Runner(with_request(job, scheme=None), graph, dtype=np.float32).train()
    for record, expected in zip(records, alone, strict=True):
        assert record["loss"] == pytest.approx(expected["loss"], rel=2**-8)


@pytest.mark.parametrize("model", ["gcn", "max", "gat"])
@pytest.mark.parametrize("scheme", ["cover in pieces", "columns in pieces", "a grid"])
def test_every_device_takes_every_scheme(scheme, model, device):
    _, graph = graph_of(2)
    job = make_job(MODELS[model], graph)
    weights = moved_weights(job)
    expected_loss, expected = Runner(job, graph).gradients(weights)
    on_device = with_request(job, device=device, scheme=SCHEMES[scheme])
    loss, gradients = Runner(on_device, graph, 5, 4, np.float32).gradients(weights)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_close(gradients, expected, 1e-4)


def chosen(size, model, workers, **request):
    """The schemes in a training pass, as each op's group and kind of halo."""
    job = size.job(model, Settings(eval_every=0))
    plan = with_request(job, **request).plan(workers)
    ops = [step.op for stage in plan.stages if stage.phase is Phase.TRAIN for step in stage.steps]
    groups = {op.edges.group for op in ops if isinstance(op, SpMM | NeighbourReduce)}
    zeros = any(isinstance(op, SendNonZeros) for op in ops)
    return groups, "zeros" if zeros else {route.kind for route in plan.routes}


def test_the_planner_divides_columns_where_halos_would_hold_most_rows():
    crowded = GraphModel(200_000, 100_000_000, 600, 41, 0.7, 0.26, symmetric=True)
    model = gd.GCN([256], input_dropout=0.5)
    assert chosen(crowded, model, 8)[0] == {8, 4}  # a grid for the narrow layer
    assert chosen(crowded, model, 8, layout="columns") == ({8}, set())
    assert chosen(crowded, model, 8, layout="rows")[0] == {1}
    assert chosen(crowded, model, 8, most_shared_edges=60_000_000)[0] <= {1, 2, 4}
    assert chosen(crowded, gd.GAT([64], heads=2), 8, layout="columns")[0] <= {1, 2}


def test_the_planner_leaves_zeros_out_on_cpus_and_sums_before_sending_on_gpus():
    sparse = GraphModel(2_000_000, 20_000_000, 100, 200, 0.7, 0.26, symmetric=True)
    model = gd.GCN([256, 256], dropout=0.5)
    assert chosen(sparse, model, 2) == ({1}, "zeros")
    assert chosen(sparse, model, 2, device="cuda") == ({1}, {"cover", "rows"})  # one is hoisted


def test_what_runs_once_is_not_worth_a_cover_or_a_groups_edges():
    crowded = GraphModel(200_000, 100_000_000, 600, 41, 0.7, 0.26, symmetric=True)
    job = crowded.job(gd.GCN([256]), Settings())
    predicting = with_request(job, train=False).plan(8)
    assert not predicting.groups and {route.kind for route in predicting.routes} == {"rows"}


def test_groups_keep_to_the_memory_and_a_budget_allows_none_of_edges_that_were_sent():
    crowded = GraphModel(200_000, 100_000_000, 600, 41, 0.7, 0.26, symmetric=True)
    job = crowded.job(gd.GCN([256], input_dropout=0.5), Settings())
    assert max(job.sharing_edges_within(10**10, mapped=False).plan(8).groups) == 8
    assert max(job.sharing_edges_within(2 * 10**9).plan(8).groups) == 4
    budgeted = replace(job, memory_budget=2 * 10**9)
    assert max(budgeted.plan(8).groups) == 4
    assert not budgeted.sharing_edges_within(None, mapped=False).plan(8).groups
