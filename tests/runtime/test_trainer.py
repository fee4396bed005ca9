import gc
import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from gnndask import GCN, GraphSAGE, from_arrays
from gnndask.runtime.job import Schedule, State
from tests.harness import Team, make_job
from tests.histories import ROUNDING, difference, losses, without_times
from tests.samples import random_arrays

MODELS = [
    GCN(hidden=[32, 32], input_dropout=0.2, norm="batch"),
    GraphSAGE(hidden=[32, 32], norm="layer"),
]


def run_round(team, state, epochs):
    results = team.on_each(lambda resident, exchange: resident.run_round(state, epochs, exchange))
    return results[0][0]


def assert_same_state(found, expected):
    for name, value in expected._asdict().items():
        np.testing.assert_array_equal(getattr(found, name), value, err_msg=name)


@pytest.mark.parametrize(
    "schedule", [Schedule(12), Schedule(12, 5), Schedule(12, 0), Schedule(99, patience=3)]
)
@pytest.mark.parametrize("model", MODELS)
def test_the_length_of_a_round_changes_no_bit(model, schedule):
    graph = from_arrays(**random_arrays(0))
    job = replace(make_job(model, graph, alternate=schedule.eval_every == 1), schedule=schedule)
    (expected, history), *others = (
        Team(job, graph, 3, 2, np.float32).train(round_epochs=epochs) for epochs in (99, 1, 5)
    )
    for state, records in others:
        assert without_times(records) == without_times(history)
        assert_same_state(state, expected)


def test_a_round_depends_on_its_state_and_not_on_what_ran_before():
    graph = from_arrays(**random_arrays(0))
    job = make_job(GraphSAGE(hidden=[8, 8]), graph, epochs=9)
    used, fresh = (Team(job, graph, 2, 2) for _ in range(2))
    reached = run_round(used, State.initial(job), 2)
    other = reached._replace(weights=reached.weights * 2)
    assert_same_state(run_round(used, other, 2), run_round(fresh, other, 2))


@pytest.mark.parametrize(("model", "workers"), [(MODELS[0], 2), (MODELS[1], 1)])
def test_an_epoch_allocates_no_large_array(model, workers):
    nodes = 250_000
    graph = from_arrays(**random_arrays(0, nodes, degree=1), reorder=False)
    team = Team(
        make_job(model, graph, epochs=9),
        graph,
        3,
        workers,
        np.float32,
        batch_rows=256,
    )
    state = run_round(team, State.initial(team.job), 1)
    tracemalloc.start()
    try:
        run_round(team, state, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * nodes  # one float a node; a hidden layer has 32


@pytest.mark.parametrize("model", MODELS)
def test_a_finished_run_frees_its_memory_without_the_garbage_collector(model):
    graph = from_arrays(**random_arrays(0))
    team = Team(make_job(model, graph), graph, 2, 2)
    team.train()
    spaces = [weakref.ref(resident.executor.space) for resident in team.residents]
    gc.disable()
    try:
        del team
        assert [space() for space in spaces] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("workers", [1, 2])
def test_an_emulated_epoch_allocates_nothing(workers, emulation):
    graph = from_arrays(**random_arrays(0))
    team = Team(make_job(MODELS[0], graph, 9, device="cuda"), graph, 2, workers, batch_rows=64)
    state = run_round(team, State.initial(team.job), 1)
    before = replace(emulation)
    run_round(team, state, 2)
    assert emulation.launches > before.launches
    assert emulation.allocated_bytes == before.allocated_bytes
    assert emulation.pinned_bytes == before.pinned_bytes


@pytest.mark.parametrize(("eval_every", "tallies"), [(0, 1), (1, 2)])
def test_an_emulated_epoch_on_one_worker_waits_only_for_its_tallies(eval_every, tallies, emulation):
    graph = from_arrays(**random_arrays(0))
    job = make_job(MODELS[0], graph, device="cuda", evaluate=eval_every > 0)
    team = Team(replace(job, schedule=Schedule(99, eval_every)), graph, 2, batch_rows=64)
    state, waits = State.initial(team.job), []
    for epochs in (1, 1, 4):
        # Every round finds a better score, and so waits once more to count its confusion.
        state, before = state._replace(best_scores=np.array([-1.0])), emulation.synchronisations
        state = run_round(team, state, epochs)
        waits.append(emulation.synchronisations - before)
    assert waits[2] - waits[1] == 3 * tallies


@pytest.mark.parametrize("model", MODELS)
def test_a_whole_cuda_run_over_partitions_and_workers_follows_the_cpu(model, cuda_device):
    graph = from_arrays(**random_arrays(0, nodes=100))
    job = make_job(model, graph, epochs=10)
    job = replace(job, optimizer=replace(job.optimizer, lr=0.001))
    on_gpu = replace(job, request=replace(job.request, device=cuda_device))
    _, expected = Team(job, graph).train()
    _, found = Team(on_gpu, graph, partitions=5, workers=3, batch_rows=64).train()
    assert difference(losses(found), losses(expected)) < ROUNDING
    assert all(part["halo_bytes"] for part in found[-1]["partitions"])
