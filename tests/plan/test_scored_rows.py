"""Evaluation computes only the rows that reach a scored node."""

from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph import reach
from gnndask.nn.value import ALL_NODES
from gnndask.plan.kernel_ops import BARRIERS
from gnndask.plan.plan import Phase
from gnndask.plan.request import Scheme
from gnndask.training import jobs
from gnndask.training.settings import Settings
from tests.harness import Runner, moved_weights, with_request
from tests.plan.test_budget import choose_at_random
from tests.samples import RandomModel, random_arrays
from tests.training.cases import CASES

MASKS = "train_mask", "val_mask", "test_mask"
SCHEMES = [None, Scheme(1, "cover", 2), Scheme(1, "zeros", 2), Scheme(2, "rows", 2)]


def with_few_labels(arrays):
    return arrays | {name: arrays[name] & (np.arange(len(arrays["y"])) % 12 == 0) for name in MASKS}


def test_the_subsets_are_the_nodes_that_reach_a_scored_one():
    arrays = with_few_labels(random_arrays(0, nodes=400, degree=1))
    job, hops = jobs.make_job(gd.GCN(), gd.from_arrays(**arrays, reorder=False), Settings())
    (sources, targets), facts = arrays["edge_index"], job.request.graph
    assert len(facts.scored_sizes) > 2 and len(facts.subset_sizes) > 2
    for first, step, masks in ((0, 1, MASKS[:1]), (-1, -1, MASKS)):
        reached = np.any([arrays[name] for name in masks], axis=0)
        for subset in range(first, first + 3 * step, step):
            assert facts.count(subset) == reached.sum()
            np.testing.assert_array_equal(
                reach.distances(hops, step < 0) <= abs(subset - first), reached
            )
            reached[sources[reached[targets]]] = True


@pytest.mark.parametrize("name", CASES)
def test_a_run_scores_as_if_it_computed_every_row(name, device, monkeypatch):
    case = CASES[name]
    graph = case.graph(with_few_labels(case.arrays(nodes=400, degree=1)))
    options = case.options | ({"metric": "roc-auc"} if case.task != "regression" else {})
    plan = jobs.make_job(case.model, graph, Settings(**options))[0].plan(1)
    evaluation = [
        step for stage in plan.stages if stage.phase is Phase.EVALUATE for step in stage.steps
    ]
    assert all(
        step.output.rows != ALL_NODES for step in evaluation if isinstance(step.op, BARRIERS)
    )
    found = gd.train(case.model, graph, epochs=3, device=device, partitions=2, **options)
    monkeypatch.setattr(reach, "LARGEST_SCORED_SUBSET", 0)
    expected = gd.train(case.model, graph, epochs=3, device="cpu", **options)
    for ours, theirs in zip(found.history, expected.history, strict=True):
        for split in ("train", "val", "test"):
            assert ours[split] == pytest.approx(theirs[split], rel=1e-3)
    np.testing.assert_allclose(found.predict().mean, expected.predict().mean, 1e-2, 1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_any_model_scores_the_same_on_any_workers_and_within_a_budget(seed, monkeypatch):
    arrays = random_arrays(seed, nodes=300, degree=1.5, weighted=seed % 2, sparse=seed % 5 == 0)
    graph = gd.from_arrays(**with_few_labels(arrays))
    job, hops = jobs.make_job(
        RandomModel(seed), graph, Settings(epochs=2, members=1 + seed % 3 // 2)
    )
    facts, weights = job.request.graph, moved_weights(job)
    assert len(facts.scored_sizes) > 1
    whole = with_request(job, graph=replace(facts, scored_sizes=()))
    state, records = Runner(whole, graph).train(weights)
    if seed >= 8:
        choose_at_random(monkeypatch, seed)
    job = with_request(job.with_cut_sizes(graph, hops), scheme=SCHEMES[seed % 4])
    found_state, found = Runner(job, graph, 5, 4 if seed % 4 else 1).train(weights)
    np.testing.assert_array_equal(found_state.confusion, state.confusion)
    for ours, theirs in zip(found, records, strict=True):
        for split in ("train", "val", "test"):
            assert ours[split] == pytest.approx(theirs[split], rel=1e-6)
