"""Every rewrite leaves the loss and the gradients unchanged, for any model, graph and placement."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from gnndask import GAT, GCN, GCNII, GraphSAGE, nn
from gnndask.backends.cpu import products, skipping
from gnndask.nn.ops import Parameter
from gnndask.nn.optimizers import SGD
from gnndask.nn.value import Nodes, in_order
from gnndask.plan import planner
from gnndask.plan.passes import training_only
from gnndask.plan.plan import Phase
from gnndask.plan.request import ALL_REWRITES, Rewrite
from gnndask.plan.transfer_ops import SendHalo
from gnndask.readers.arrays import from_arrays
from gnndask.runtime import job as jobs
from tests.cases import further_after
from tests.harness import Runner, assert_close, make_job, moved_weights, with_request
from tests.reference import dense
from tests.samples import RandomModel, Written, random_arrays, symmetric


def random_case(seed, **request):
    random = np.random.default_rng([seed, 1])
    arrays = random_arrays(
        seed,
        nodes=int(random.integers(8, 70)),
        degree=random.choice([0.7, 1.5, 5]),
        train=random.choice([0.05, 0.3, 0.9]),
        weighted=random.random() < 0.5,
        sparse=random.random() < 0.3,
        types=random.choice([0, 3]),
    )
    arrays = symmetric(arrays) if random.random() < 0.3 else arrays
    graph = from_arrays(**arrays)
    workers = int(random.integers(1, 4))
    place = {"workers": workers, "partitions": workers + int(random.integers(3))}
    job = make_job(RandomModel(seed), graph, epochs=2, seed=seed, **request)
    return arrays, graph, job, moved_weights(job, seed), place


@pytest.mark.parametrize("seed", further_after(60, range(120)))
def test_the_plan_agrees_with_dense_numpy_and_finite_differences(seed):
    arrays, graph, job, weights, place = random_case(seed, alternate=seed % 2 == 0)
    runner = Runner(job, graph, **place)
    loss, gradients = runner.gradients(weights, passes=3)

    def reference(weights):
        return dense.training_loss(job.network, arrays, weights, seed, passes=3)

    assert loss == pytest.approx(reference(weights), rel=1e-9)
    assert gradients.keys() == {op.name for op in job.network.parameters if op.trained}
    random = np.random.default_rng(seed)
    for name, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        expected = dense.slope(reference, weights, name, direction, step=1e-7)
        assert np.sum(gradient * direction) == pytest.approx(
            expected, rel=1e-4, abs=1e-7 * (1 + loss)
        )

    state, records = runner.train(weights)
    logits = dense.forward(job.network, arrays, runner.layout.named(state.weights))
    expected = dense.cross_entropy(logits, arrays, "val_mask")
    assert records[-1]["val"]["loss"] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("seed", further_after(8, range(200, 230)))
def test_each_rewrite_alone_and_each_left_out_changes_nothing(seed):
    _, graph, job, weights, place = random_case(seed)
    plain_loss, plain = Runner(with_request(job, rewrites=Rewrite(0)), graph).gradients(weights)
    for rewrites in [*Rewrite, *(ALL_REWRITES ^ rewrite for rewrite in Rewrite)]:
        runner = Runner(with_request(job, rewrites=rewrites), graph, **place)
        loss, gradients = runner.gradients(weights)
        assert loss == pytest.approx(plain_loss, rel=1e-10), rewrites
        assert_close(gradients, plain, 1e-9)


@pytest.mark.parametrize("seed", further_after(12, range(500, 540)))
def test_member_k_of_any_ensemble_is_the_model_alone_with_the_seed_plus_k(seed):
    _, graph, alone, _, place = random_case(seed)
    alone = replace(alone, optimizer=SGD(0.05, clip=0.5))
    job = make_job(RandomModel(seed), graph, 2, alone.optimizer, seed, members=3)
    runner = Runner(job, graph, **place)
    state, records = runner.train()
    for member in range(3):
        single = Runner(replace(alone, seed=seed + member), graph, **place)
        own_state, own_records = single.train()
        for part in ("weights", "best_weights"):
            together = runner.layout.named(getattr(state, part))
            expected = single.layout.named(getattr(own_state, part))
            assert_close({n: together[f"members.{member}.{n}"] for n in expected}, expected, 1e-9)
        for record, own in zip(records, own_records, strict=True):
            assert record["members"][member]["val"] == pytest.approx(own["val"], rel=1e-8)
    halos = [[s for s in each.plan(2).steps if isinstance(s.op, SendHalo)] for each in (job, alone)]
    assert len(halos[0]) <= len(halos[1])


@pytest.mark.parametrize("norm", ["none", "batch"])
@pytest.mark.parametrize("model", [GCN, GraphSAGE])
def test_skipping_zeros_changes_nothing_in_layers_wide_enough_for_it(model, norm, monkeypatch):
    graph = from_arrays(**random_arrays(0, nodes=300, degree=12, features=40, classes=33))
    job = make_job(model([130, 100, 128], input_dropout=0.5, norm=norm), graph)
    weights = {name: array - 0.11 for name, array in moved_weights(job).items()}
    _, skipped = Runner(job, graph, batch_rows=64).gradients(weights)
    for name in ("sparse_product", "wanted_product"):  # each has had batches to itself
        with monkeypatch.context() as patch:
            patch.setattr(skipping, name, Mock())
            _, without = Runner(job, graph, batch_rows=64).gradients(weights)
        assert not all(np.allclose(without[key], skipped[key], 1e-6, 0) for key in skipped)

    monkeypatch.setattr(products, "SMALLEST", 10**9)
    plain = Runner(with_request(job, rewrites=Rewrite(0)), graph).gradients(weights)[1]
    assert_close(skipped, plain, 1e-10)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("model", "rewrite"),
    [
        (GCN([9, 7], norm="batch"), Rewrite.SKIP),
        (GraphSAGE([9], norm="batch"), Rewrite.SKIP),
        (GAT([12], heads=2), Rewrite.NARROW),
        (GCNII([5, 5]), Rewrite.NARROW),
    ],
)
def test_products_are_rearranged_exactly(model, rewrite, workers):
    arrays = random_arrays(1, nodes=80, degree=4, features=5, train=0.9)
    arrays["x"] = arrays["x"] + 3
    graph = from_arrays(**arrays)
    job = make_job(model, graph, evaluate=False)
    weights, plain = moved_weights(job), with_request(job, rewrites=ALL_REWRITES ^ rewrite)
    _, gradients = Runner(job, graph, workers, workers).gradients(weights)

    def reference(weights):
        return dense.training_loss(job.network, arrays, weights, 0)

    for name, gradient in gradients.items():
        direction = np.random.default_rng(0).standard_normal(gradient.shape)
        expected = dense.slope(reference, weights, name, direction, step=1e-6)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-8)

    def columns_read(job):
        stages = (stage for stage in job.plan(workers).stages if stage.phase is Phase.TRAIN)
        steps = (step for stage in stages for step in stage.steps)
        read = (x for step in steps for x in step.inputs[:2])  # but for a mask of wanted results
        return sum(x.width for x in read if isinstance(x.rows, Nodes))

    assert columns_read(job) < columns_read(plain)


@pytest.mark.parametrize("seed", further_after(24, range(600, 680)))
def test_frozen_layers_are_computed_once_and_change_nothing(seed):
    _, graph, job, weights, place = random_case(seed)
    *earlier, last = (op.name for op in job.network.parameters if op.trained)
    job = replace(job, network=training_only(job.network, [last, *earlier[seed % 4 + 2 :]]))
    plain = with_request(job, rewrites=ALL_REWRITES ^ Rewrite.HOIST)
    runners = Runner(job, graph, **place), Runner(plain, graph)
    (state, records), (expected, plain_records) = (each.train(weights) for each in runners)
    np.testing.assert_allclose(state.weights, expected.weights, 1e-6, 1e-6)
    for record, other in zip(records, plain_records, strict=True):
        assert record["loss"] == pytest.approx(other["loss"], rel=1e-6)


@pytest.mark.parametrize("model", [GCN([6, 6], dropout=0, norm="batch"), GAT([6, 6], dropout=0)])
def test_only_the_layers_from_the_first_trained_one_run_in_each_epoch(model):
    job = make_job(model, from_arrays(**random_arrays(0)), evaluate=False)
    last = [op.name for op in job.network.parameters if op.name.startswith("convs.2")]
    plan = replace(job, network=training_only(job.network, last)).plan(1)
    steps = (step for stage in plan.stages if stage.phase is Phase.TRAIN for step in stage.steps)
    read = {x.op.name for step in steps for x in step.inputs if isinstance(x.op, Parameter)}
    assert {name for name in read if "running" not in name} == set(last)


def test_a_batch_norm_that_is_used_twice_updates_its_statistics_twice():
    def forward(x, classes):
        return nn.linear(nn.batch_norm(x, name="n") + nn.batch_norm(x + 10, name="n"), classes)

    arrays = random_arrays(0)
    graph = from_arrays(**arrays)
    runner = Runner(make_job(Written(forward), graph), graph)
    mean = arrays["x"].mean(axis=0, dtype=np.float64)
    running = runner.layout.named(runner.train()[0].weights)["n.running_mean"][0]
    np.testing.assert_allclose(running, 0.9 * 0.1 * mean + 0.1 * (mean + 10))


@pytest.mark.parametrize("seed", range(300, 330))
def test_any_forward_value_can_be_recomputed(seed, monkeypatch):
    _, graph, job, weights, place = random_case(seed)
    _, kept = Runner(with_request(job, rewrites=~Rewrite.RECOMPUTE), graph, **place).gradients(
        weights
    )

    def policy(program, hoisted):
        values, random = in_order(program.values()), np.random.default_rng(seed)
        return {value for value in values if random.random() < 0.7} - hoisted

    monkeypatch.setattr(jobs, "make_plan", lambda *plan: planner.make_plan(*plan, policy))
    assert_close(Runner(job, graph, **place).gradients(weights)[1], kept, 1e-12)


@pytest.mark.parametrize("seed", range(400, 412))
def test_every_device_agrees_with_float64(seed, device):
    _, graph, job, weights, place = random_case(seed)
    exact_loss, exact = Runner(job, graph).gradients(weights)
    for precision, tolerance in (("float32", 2e-4), ("tf32", 0.05), ("bfloat16", 0.2)):
        on_device = with_request(job, device=device, precision=precision)
        loss, gradients = Runner(on_device, graph, dtype=np.float32, **place).gradients(weights)
        assert loss == pytest.approx(exact_loss, rel=tolerance / 5)
        assert_close(gradients, exact, tolerance)
