"""Whole runs on CUDA keep their budget to the byte, and their losses."""

import gc
import sys
import weakref
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import gnndask as gd
from gnndask.backends import host_memory
from gnndask.backends.cuda import counting
from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.gpu import Gpu
from gnndask.runtime.footprint import footprint
from gnndask.runtime.memory_budget import DoesNotFit
from tests.emulation.machine import taken_by
from tests.harness import Runner, make_job, with_request
from tests.plan.test_rewrites import random_case
from tests.samples import random_arrays

# The model, and what is particular about its graph and its training
CASES = {
    "gcn": (gd.GCN([32, 32], norm="batch", dropout=0.3), {"weighted": True}, {}),
    "sage": (gd.GraphSAGE([32, 32], dropout=0.5), {}, {}),
    "gat": (gd.GAT([32], heads=2, attention_dropout=0.2), {}, {}),
    "sparse": (gd.GCN([32], dropout=0.5), {"sparse": True}, {}),
    "ensemble": (gd.GraphSAGE([32, 32]), {}, {"members": 2}),
    "rgcn": (gd.RGCN([32, 32, 32]), {"relations": 3}, {}),
    "gine": (gd.GINE([32, 32]), {"relations": 3, "edge_features": 2}, {}),
    "learned rows": (gd.GCN([32, 32], node_embedding=8), {}, {}),
}


class Watch:
    """Counts what each backend allocates. In emulation the allocator is capped as well."""

    def __init__(self, monkeypatch):
        self.live, self.peaks, self.offloaded = Counter(), Counter(), []
        self.counts = getattr(sys.modules.get("cupy"), "counts", None)
        allocate, open_offload = Gpu.allocate, CudaBackend.open_offload

        def counted_allocate(gpu, nbytes):
            array, taken = allocate(gpu, nbytes), taken_by(max(1, nbytes))
            key = vars(gpu).setdefault("watched", object())  # a later backend may have its id
            self.live[key] += taken
            self.peaks[key] = max(self.peaks[key], self.live[key])
            # Of all that is allocated, only the scratch is given back before the run ends.
            if sys._getframe(1).f_code is Gpu.scratch.__code__:
                weakref.finalize(array, self.live.subtract, {key: taken})
            return array

        def counted_open_offload(backend, nbytes, *others, **named):
            self.offloaded.append(nbytes)
            return open_offload(backend, nbytes, *others, **named)

        monkeypatch.setattr(Gpu, "allocate", counted_allocate)
        monkeypatch.setattr(CudaBackend, "open_offload", counted_open_offload)

    def run(self, function, budget=None, workers=1):
        """The result, and the least budget that would cover what it took."""
        if self.counts and self.counts.live_bytes:
            gc.collect()  # a refusal's traceback holds its backend
        self.live, self.peaks, self.offloaded = Counter(), Counter(), []
        if self.counts:
            self.counts.cap = workers * (budget or 2**30)
        result = function(budget)
        taken = max(self.peaks.values()) + counting.LIBRARY_BYTES
        assert taken <= (budget or taken)
        return result, taken

    def compare(self, function, workers=1, between=True):
        expected, plain = self.run(function, workers=workers)
        assert not self.offloaded
        with pytest.raises(DoesNotFit) as refusal:
            function(1)
        smallest = refusal.value.smallest
        del refusal
        try:
            found, taken = self.run(function, smallest, workers)
        except DoesNotFit as second:  # each worker names its own
            assert workers == 2
            smallest = second.smallest
            found = None
        if found is None:
            found, taken = self.run(function, smallest, workers)
        assert smallest < plain
        assert sum(self.offloaded) > 0
        assert taken - counting.LIBRARY_BYTES > 0.7 * (smallest - counting.LIBRARY_BYTES)
        np.testing.assert_allclose(found, expected, 1e-4, 1e-5)
        if between:
            found, _ = self.run(function, (31 * smallest + plain) // 32, workers)
            assert sum(self.offloaded) > 0
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


@pytest.fixture
def watch(cuda_device, monkeypatch):
    # A shorter search, which would otherwise take most of the time.
    monkeypatch.setattr(CudaBackend, "batch_rows", 512)
    monkeypatch.setattr("gnndask.plan.budget.SEARCH_STEPS", 400)
    return Watch(monkeypatch)


def graph_of(nodes=400, **options):
    return gd.from_arrays(**random_arrays(0, nodes=nodes, degree=2, features=24, **options))


def losses(records):
    return [(record["loss"], record["val"]["loss"]) for record in records]


def test_a_split_by_time_holds_two_graphs_within_one_budget(watch):
    from tests.timed_tables import timed_graph, timed_tables

    graph = timed_graph(*timed_tables(nodes=500), test_from=100)  # so one backend does it all
    train = partial(gd.train, CASES["gcn"][0], graph, device="cuda", epochs=2)
    watch.compare(lambda budget: losses(train(memory_budget=budget).history))


@pytest.mark.parametrize("case", CASES)
def test_training_and_prediction(case, watch):
    (model, particular, options), runs = CASES[case], []
    graph = graph_of(**particular)

    def train(budget):
        runs.append(
            gd.train(model, graph, device="cuda", epochs=2, memory_budget=budget, **options)
        )
        return losses(runs[-1].history)

    def predict(budget):
        return runs[0].predict(device="cuda", memory_budget=budget).probabilities

    watch.compare(train)
    watch.compare(predict, between=False)


@pytest.mark.parametrize("case", CASES)
def test_two_workers(case, watch):
    model, particular, options = CASES[case]
    graph = graph_of(640, **particular)
    job = make_job(model, graph, epochs=2, device="cuda", sliced=True, **options)

    def train(budget):
        runner = Runner(replace(job, memory_budget=budget), graph, 3, 2, np.float32, batch_rows=512)
        return losses(runner.train()[1])

    watch.compare(train, workers=2)


def test_a_host_too_small_to_pin(watch, monkeypatch, tmp_path):
    monkeypatch.setattr(host_memory, "available_bytes", lambda: 0)
    graph, options = graph_of(), {"device": "cuda", "epochs": 2, "scratch": tmp_path}

    def train(budget):
        return losses(gd.train(CASES["sage"][0], graph, memory_budget=budget, **options).history)

    watch.compare(train, between=False)


@pytest.mark.parametrize("seed", range(600, 608))
def test_the_footprint_covers_any_model(seed, watch):
    _, graph, job, _, place = random_case(seed, members=1 + seed % 3 // 2)
    job = with_request(job, device="cuda")
    runner = Runner(job, graph, **place | {"dtype": np.float32})
    runner.train()
    for executor in (worker_state.executor for worker_state in runner.worker_states):
        needed = footprint(job, executor.plan, executor.space.local_graph, executor.backend)
        assert watch.peaks[executor.backend.watched] <= needed.total


@pytest.mark.parametrize(
    "model", [gd.GCN([20]), gd.GAT([21], heads=3), gd.GraphSAGE([20], aggregation="max")]
)
def test_the_footprint_covers_rows_in_the_most_pieces(model, watch):
    """Each long row is just over the limit."""
    targets = np.repeat(np.arange(12), 257)
    arrays = random_arrays(0, nodes=300) | {"edge_index": [20 + np.arange(12 * 257) % 257, targets]}
    graph = gd.from_arrays(**arrays)
    job = make_job(model, graph, device="cuda")
    runner = Runner(job, graph, dtype=np.float32, batch_rows=512)
    runner.train()
    executor = runner.worker_states[0].executor
    needed = footprint(job, executor.plan, executor.space.local_graph, executor.backend)
    assert 0.8 * needed.total < watch.peaks[executor.backend.watched] <= needed.total
