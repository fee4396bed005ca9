import gc
import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from gnndask import GCN, GraphSAGE, TrainingError, from_arrays, train
from gnndask.backends.cuda.gpu import Gpu
from gnndask.runtime.job import Schedule, State
from gnndask.runtime.trainer import Trainer
from tests.harness import Runner, make_job, with_request
from tests.histories import ROUNDING, difference, losses, without_times
from tests.samples import random_arrays

MODELS = [
    GCN(hidden=[32, 32], input_dropout=0.2, norm="batch"),
    GraphSAGE(hidden=[32, 32], norm="layer"),
]


def run_round(runner, state, epochs):
    results = runner.on_each(
        lambda worker_state, exchange: worker_state.trainer.run_round(state, epochs, exchange)
    )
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
        Runner(job, graph, 3, 2, np.float32).train(round_epochs=epochs) for epochs in (99, 1, 5)
    )
    for state, records in others:
        assert without_times(records) == without_times(history)
        assert_same_state(state, expected)


def test_a_round_depends_on_its_state_and_not_on_what_ran_before():
    graph = from_arrays(**random_arrays(0))
    job = make_job(GraphSAGE(hidden=[8, 8]), graph, epochs=9)
    used, fresh = (Runner(job, graph, 2, 2) for _ in range(2))
    reached = run_round(used, State.initial(job), 2)
    other = reached._replace(weights=reached.weights * 2)
    assert_same_state(run_round(used, other, 2), run_round(fresh, other, 2))


@pytest.mark.parametrize(("model", "workers"), [(MODELS[0], 2), (MODELS[1], 1)])
def test_an_epoch_allocates_no_large_array(model, workers):
    nodes = 250_000
    graph = from_arrays(**random_arrays(0, nodes, degree=1), reorder=False)
    runner = Runner(
        make_job(model, graph, epochs=9),
        graph,
        3,
        workers,
        np.float32,
        batch_rows=256,
    )
    state = run_round(runner, State.initial(runner.job), 1)
    tracemalloc.start()
    try:
        run_round(runner, state, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * nodes  # one float a node; a hidden layer has 32


@pytest.mark.parametrize("model", MODELS)
def test_a_finished_run_frees_its_memory_without_the_garbage_collector(model):
    graph = from_arrays(**random_arrays(0))
    runner = Runner(make_job(model, graph), graph, 2, 2)
    runner.train()
    spaces = [weakref.ref(worker_state.executor.space) for worker_state in runner.worker_states]
    gc.disable()
    try:
        del runner
        assert [space() for space in spaces] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("workers", [1, 2])
def test_an_emulated_epoch_allocates_nothing(workers, emulation):
    graph = from_arrays(**random_arrays(0))
    runner = Runner(make_job(MODELS[0], graph, 9, device="cuda"), graph, 2, workers, batch_rows=64)
    state = run_round(runner, State.initial(runner.job), 1)
    before = replace(emulation)
    run_round(runner, state, 2)
    assert emulation.launches > before.launches
    assert emulation.allocated_bytes == before.allocated_bytes
    assert emulation.pinned_bytes == before.pinned_bytes


@pytest.mark.parametrize(
    "options",
    [
        {"eval_every": 0},
        {"eval_every": 1},
        {"eval_every": 2, "clip": 0.1, "accumulate": 3},
        {"metric": "roc-auc", "members": 2, "precision": "bfloat16"},
    ],
    ids=str,
)
def test_an_emulated_epoch_on_one_worker_waits_once(options, emulation, monkeypatch):
    counts, epoch = [], Trainer._epoch

    def counted(*arguments):
        before, result = replace(emulation), epoch(*arguments)
        counts.append((before, replace(emulation)))
        return result

    monkeypatch.setattr(Trainer, "_epoch", counted)
    train(MODELS[0], from_arrays(**random_arrays(0)), device="cuda", epochs=5, **options)
    for before, after in counts[2:]:
        assert after.synchronisations - before.synchronisations == 1
        assert after.timing_events - before.timing_events <= 3


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_three_layers_with_batch_norm_take_at_most_sixty_launches(precision, emulation):
    """With a long row, so that every aggregation has pieces to join."""
    arrays = random_arrays(0, nodes=300, features=128)
    arrays["edge_index"] = np.array([np.arange(300), np.zeros(300, int)])
    arrays["edge_index"] = np.hstack([arrays["edge_index"], arrays["edge_index"][::-1]])
    graph = from_arrays(**arrays)
    job = make_job(GCN([256, 256], norm="batch"), graph, device="cuda", evaluate=False)
    job = replace(with_request(job, precision=precision), schedule=Schedule(99, 0))
    runner, state, launches = Runner(job, graph, batch_rows=512), State.initial(job), []
    for epochs in (1, 1, 2):
        before, state = emulation.launches, run_round(runner, state, epochs)
        launches.append(emulation.launches - before)
    assert 40 < launches[2] - launches[1] <= 60


def test_a_replayed_epoch_packs_no_struct(emulation, monkeypatch):
    graph = from_arrays(**random_arrays(0))
    runner = Runner(make_job(MODELS[0], graph, 9, device="cuda"), graph, 2, 2, batch_rows=64)
    state = run_round(runner, State.initial(runner.job), 3)._replace(best_scores=np.array([2.0]))
    launch, packed = Gpu.launch, set()
    monkeypatch.setattr(Gpu, "launch", lambda *given: packed.add(given[1].name) or launch(*given))
    run_round(runner, state, 2)
    assert packed == {"store_scalars"}


@pytest.mark.parametrize("eval_every", [0, 1])
def test_a_last_step_whose_weights_overflow_has_diverged(eval_every, device):
    graph = from_arrays(**random_arrays(0))
    with pytest.raises(TrainingError, match="NaN or infinite in epoch 1"):
        train(GCN(), graph, epochs=1, lr=1e30, eval_every=eval_every, device=device)


@pytest.mark.parametrize("model", MODELS)
def test_a_whole_cuda_run_over_partitions_and_workers_follows_the_cpu(model, cuda_device):
    graph = from_arrays(**random_arrays(0, nodes=100))
    job = make_job(model, graph, epochs=10)
    job = replace(job, optimizer=replace(job.optimizer, lr=0.001))
    on_gpu = replace(job, request=replace(job.request, device=cuda_device))
    _, expected = Runner(job, graph).train()
    _, found = Runner(on_gpu, graph, partitions=5, workers=3, batch_rows=64).train()
    assert difference(losses(found), losses(expected)) < ROUNDING
    assert all(part["halo_bytes"] for part in found[-1]["partitions"])
