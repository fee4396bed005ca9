"""Single passes on a worker, for `Runner.call`.

Each function is given all that it depends on, so any of them may be the first after a recovery.
What is the same on every worker comes back from the first alone. Flat arrays are a worker's
part of the whole; see `sharding.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from gnndask.backends.dropout import pass_salt
from gnndask.backends.protocol import Array, Backend
from gnndask.plan.plan import Phase
from gnndask.plan.program import Result
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.executor import Executor
from gnndask.runtime.job import WEIGHT_FIELDS, State
from gnndask.runtime.runner import Runner
from gnndask.runtime.worker_state import WorkerState

# The number of the forward pass whose values a worker's buffers still hold.
_held: WeakKeyDictionary[WorkerState, int] = WeakKeyDictionary()


def forward_partition(
    worker: WorkerState, exchange: Exchange, weights: np.ndarray, number: int
) -> np.ndarray:
    """Run training pass `number` forward. Gives its logits as [rows, members, outputs]."""
    with _using(worker, exchange, weights) as executor:
        _forward(worker, exchange, number)
        members = range(len(worker.trainer.job.network.members))
        results = (executor.result(Result("forward", member=member)) for member in members)
        logits = np.stack([executor.backend.read(result) for result in results], axis=1)
    _held[worker] = number
    return logits


def backward_partition(
    worker: WorkerState, exchange: Exchange, weights: np.ndarray, number: int, handed: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """Backpropagate the logits' gradient, `handed`. Gives the parameters' gradient, the weights
    with new running statistics, and for a probe the gradient of this worker's features."""
    is_held = _held.get(worker) == number
    with _using(worker, exchange, weights) as executor:
        backend, updater = executor.backend, worker.trainer.updater
        if not is_held:
            _forward(worker, exchange, number)
        for member in range(handed.shape[1]):
            loss = executor.plan.results[Result("loss", member=member)]
            _write(backend, executor.space.handed_gradient(loss), handed[:, member])
        executor.run(Phase.TRAIN, exchange)
        features = _feature_gradient(executor)
        updater.collect()
        updater.sum_over_workers(exchange)
        updater.move_running_statistics()
        if _is_as_on_first(worker, exchange):
            return None, None, features
        return backend.read(updater.gradient), backend.read(updater.weights), features


def predict_partition(
    worker: WorkerState, exchange: Exchange, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The outputs that the job asks for, on this worker's nodes."""
    with _using(worker, exchange, weights) as executor:
        executor.run(Phase.SHARED, exchange)
        executor.run(Phase.EVALUATE, exchange)
        return {name: executor.output(name) for name in executor.plan.request.outputs}


def score_partition(
    worker: WorkerState, exchange: Exchange, state: State, best_weights: np.ndarray
) -> State | None:
    """The state with the scores of these weights."""
    with _using(worker, exchange, best_weights) as executor:
        evaluator = worker.trainer.evaluator
        _write(executor.backend, evaluator.best_weights, best_weights)
        state = evaluator.count_confusion(evaluator.score_ensemble(state, exchange), exchange)
    return None if exchange.worker else state


def score_best(runner: Runner, state: State) -> State:
    """The state with the scores of its best weights."""
    bare, cut = state.without_weights(), partial(runner.sharding.cut, state.best_weights)
    scored = runner.call(score_partition, lambda *nodes: (bare, cut(*nodes)))[0]
    assert scored is not None
    return scored._replace(**{name: getattr(state, name) for name in WEIGHT_FIELDS})


def differentiate_partition(
    worker: WorkerState, exchange: Exchange, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The first training pass of the job's own loss: this worker's share of each member's summed
    loss, and the gradient."""
    with _using(worker, exchange, weights) as executor:
        losses, _ = worker.trainer.compute_gradient(0, exchange)
        gradient = worker.trainer.updater.gradient
        same = _is_as_on_first(worker, exchange)
        return losses.sum(axis=0), None if same else executor.backend.read(gradient)


def _is_as_on_first(worker: WorkerState, exchange: Exchange) -> bool:
    """Whether this worker's flat arrays are only copies of the first worker's."""
    return exchange.worker > 0 and not worker.executor.plan.parameters.node_sets


@contextmanager
def _using(worker: WorkerState, exchange: Exchange, weights: np.ndarray) -> Iterator[Executor]:
    _held.pop(worker, None)  # every pass reuses the buffers
    executor = worker.executor
    with executor.backend.active():
        _write(executor.backend, executor.space.weights, weights)
        executor.run(Phase.CONSTANTS, exchange)
        yield executor
        executor.meter.take()  # or it would keep a GPU's events for ever


def _forward(worker: WorkerState, exchange: Exchange, number: int) -> None:
    worker.executor.backend.begin_pass(pass_salt(worker.trainer.job.seed, number))
    worker.executor.run(Phase.SHARED, exchange)
    worker.executor.run(Phase.FORWARD, exchange)


def _feature_gradient(executor: Executor) -> np.ndarray | None:
    """A probe's feature gradient, summed over the node types and members that read them."""
    if not executor.plan.request.probe:
        return None
    local_graph = executor.space.local_graph
    total = np.zeros(local_graph.shard.features.shape, executor.backend.dtype)
    for result in executor.plan.results:
        if op := result.features:
            rows = local_graph.members[op.rows]
            cells = rows if op.columns is None else np.ix_(rows, np.array(op.columns))
            total[cells] += executor.backend.read(executor.result(result))
    return total


def _write(backend: Backend, array: Array, host: np.ndarray) -> None:
    backend.write(array, np.ascontiguousarray(host, backend.dtype))
