"""A budget changes where rows lie and when they are made, and never what they are."""

import re
from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask import memory_caps
from gnndask.backends import host_memory
from gnndask.plan import budget
from gnndask.plan.cost import Rates
from gnndask.plan.kernel_ops import Move
from gnndask.plan.offloading import can_be_offloaded, offload
from gnndask.plan.recompute_buffers import can_be_recomputed, recompute_buffers
from gnndask.runtime.footprint import footprint
from gnndask.runtime.memory_budget import DoesNotFit, MemoryBudget
from tests.cases import further_after
from tests.harness import Runner, assert_close, make_job, moved_weights, with_request
from tests.plan.test_rewrites import random_case
from tests.samples import random_arrays


def choose_at_random(monkeypatch, seed):
    """Differently on each worker."""
    random = np.random.default_rng(seed)

    def some(buffers):
        share = random.choice([0.3, 0.7, 1])
        return {buffer for buffer in buffers if random.random() < share}

    def fit(_, job, plan, local_graph, backend):
        plan = recompute_buffers(plan, some(can_be_recomputed(plan)))
        return offload(
            replace(plan, batch_rows=int(random.choice([1, 7]))), some(can_be_offloaded(plan))
        )

    monkeypatch.setattr(MemoryBudget, "fit", fit)


@pytest.mark.parametrize("seed", further_after(15, range(600, 650)))
def test_any_buffers_can_be_offloaded_or_made_again(seed, monkeypatch):
    _, graph, job, weights, place = random_case(
        seed, alternate=seed % 2 == 0, members=1 + seed % 3 // 2
    )
    _, gradients = Runner(job, graph).gradients(weights)
    _, records = Runner(job, graph).train(weights)
    choose_at_random(monkeypatch, seed)
    runner = Runner(with_request(job, sliced=seed % 4 > 0), graph, **place)
    assert_close(runner.gradients(weights)[1], gradients, 1e-9)
    for found, expected in zip(runner.train(weights)[1], records, strict=True):
        assert found["val"] == pytest.approx(expected["val"], rel=1e-6)


WIDE = {
    "sage": gd.GraphSAGE([130, 130]),
    "gcn": gd.GCN([200, 72], norm="batch", residual=True),
    "max": gd.GraphSAGE([130, 130], aggregation="max", norm="layer"),
    "gat": gd.GAT([132], heads=2, attention_dropout=0.2),
}


@pytest.fixture(scope="module")
def graph():
    return gd.from_arrays(**random_arrays(0, nodes=90, degree=2, features=70, train=0.1))


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("model", WIDE)
def test_wide_layers_on_every_device(model, bfloat16, graph, device, monkeypatch):
    job = make_job(WIDE[model], graph)
    weights = {
        name: array - 0.11 * ("var" not in name) for name, array in moved_weights(job).items()
    }
    loss, gradients = Runner(job, graph).gradients(weights)
    choose_at_random(monkeypatch, 1 + bfloat16)
    job = with_request(
        job, sliced=True, device=device, precision="bfloat16" if bfloat16 else "float32"
    )
    found = Runner(job, graph, 3, 2, np.float32).gradients(weights)
    assert found[0] == pytest.approx(loss, rel=0.05 if bfloat16 else 1e-5)
    assert_close(found[1], gradients, 0.3 if bfloat16 else 2e-4)


class Worker:
    """One worker's plans for a graph that is large enough for batches to be a small part of it."""

    def __init__(self, model, workers=1):
        graph = gd.from_arrays(**random_arrays(0, nodes=20_000, features=50), reorder=False)
        self.job = make_job(model, graph)
        self.executor = (
            Runner(self.job, graph, workers, workers, np.float32, 64).worker_states[0].executor
        )
        self.parts = self.executor.space.local_graph, self.executor.backend
        self.reserved = self.executor.backend.reserved_bytes(0)
        self.plain = self.executor.plan

    def need(self, plan):
        return footprint(self.job, plan, *self.parts).total

    def fit(self, free):
        return MemoryBudget(int(free) + self.reserved, 0, None).fit(
            self.job, self.plain, *self.parts
        )


@pytest.mark.parametrize("model", WIDE)
def test_every_budget_down_to_the_smallest_is_kept(model):
    worker = Worker(WIDE[model])
    with pytest.raises(
        DoesNotFit, match="The smallest that would do is --memory-budget"
    ) as refused:
        worker.fit(1000)
    smallest, plain = refused.value.smallest - worker.reserved, worker.need(worker.plain)
    named = re.search(r"--memory-budget (\d+)MB", str(refused.value))[1]
    assert int(named) * 1e6 >= refused.value.smallest
    assert smallest < plain * (0.7 if model == "gat" else 0.45)
    assert worker.fit(plain) is worker.plain
    for free in np.linspace(smallest, plain - 1, 4):
        assert worker.need(worker.fit(free)) <= free
    with pytest.raises(DoesNotFit):
        worker.fit(smallest - 1)


def test_the_choice_follows_the_rates(monkeypatch):
    worker = Worker(WIDE["sage"])

    def plan_at(**rates):
        typical = replace(Rates(1e11, 1e10, 1e10), **rates)
        monkeypatch.setattr(budget.Rates, "typical", lambda *_: typical)
        return worker.fit(0.6 * worker.need(worker.plain))

    def offloaded(plan):
        return sum(
            step.output.width
            for step in plan.steps
            if isinstance(step.op, Move) and step.output.storage == "offloaded"
        )

    slow_disk, slow_sums = plan_at(offloaded=1e6), plan_at(flops=1e6, offloaded=1e12, fetched=1e12)
    assert offloaded(slow_disk) < offloaded(slow_sums)
    products = [
        sum("MatMul" in str(step.op)[:7] for step in p.steps) for p in (slow_disk, slow_sums)
    ]
    assert products[0] > products[1]


def test_if_one_worker_needs_slices_all_have_them(graph, monkeypatch):
    answers = iter([True, False])
    monkeypatch.setattr(MemoryBudget, "holds", lambda *_: next(answers))
    runner = Runner(make_job(WIDE["sage"], graph), graph, 2, 2)
    assert runner.fallbacks == ["aggregates a slab at a time"] * 2


def test_features_that_are_in_memory_already_are_counted_once(monkeypatch):
    graph = gd.from_arrays(**random_arrays(0, nodes=5000, features=1000), reorder=False)
    monkeypatch.setattr(host_memory, "resident_bytes", lambda: 10**8 + graph.features.nbytes)
    job = make_job(gd.GCN([8], input_dropout=0.5), graph)
    (worker_state,) = Runner(job, graph, dtype=np.float32).worker_states
    plan, space, backend = (
        getattr(worker_state.executor, name) for name in ("plan", "space", "backend")
    )
    needed = (
        10**8 + footprint(job, plan, space.local_graph, backend).total + backend.reserved_bytes(0)
    )
    assert Runner(replace(job, memory_budget=needed), graph, dtype=np.float32).fallbacks == [None]


def test_other_processes_of_a_control_group_take_from_its_room(tmp_path, monkeypatch):
    (tmp_path / "membership").write_text("0::/\n")
    (tmp_path / "memory.max").write_text(f"{10**12 + 1000}\n")
    (tmp_path / "memory.stat").write_text(f"anon {10**12}\nfile 500\n")
    monkeypatch.setattr(memory_caps, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory_caps, "MEMBERSHIP", tmp_path / "membership")
    assert host_memory.available_bytes() == 1000
