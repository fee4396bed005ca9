"""A trained model's answers on a worker, for `Runner.call`. Each begins with the model's pass."""

from collections.abc import Sequence

import numpy as np

from gnndask.nn.ops import Parameter
from gnndask.plan.program import Result
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.links.all_rows import AllRows
from gnndask.runtime.links.dot_decoder import DotDecoder
from gnndask.runtime.links.mlp_decoder import MlpDecoder
from gnndask.runtime.links.top_targets import TopTargets
from gnndask.runtime.single_pass import predict_partition
from gnndask.runtime.worker_state import WorkerState


def score_pairs(
    worker: WorkerState,
    exchange: Exchange,
    weights: np.ndarray,
    decoder: Sequence[Parameter],
    pairs: np.ndarray,
    features: np.ndarray | None,
    with_rows: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The pairs' outputs, and the rows of this worker's nodes if they are wanted."""
    own = predict_partition(worker, exchange, weights)["logits"]
    with worker.executor.backend.active():
        rows = _all_rows(worker, exchange, own.shape[1], 0)
        scores = rows.space.zeros((len(pairs), decoder[-1].width if decoder else 1))
        if decoder:
            MlpDecoder(rows, decoder).scoring(pairs, scores, features)()
        else:
            DotDecoder(rows).scoring(pairs, scores.reshape(-1))()
        return rows.backend.read(scores), own if with_rows else None


def best_targets(
    worker: WorkerState,
    exchange: Exchange,
    weights: np.ndarray,
    candidates: np.ndarray,
    sources: np.ndarray,
    known: np.ndarray,
    top: int,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `TopTargets.find`, and whether the rows of this worker's nodes are all finite."""
    own = predict_partition(worker, exchange, weights)["logits"]
    with worker.executor.backend.active():
        rows = _all_rows(worker, exchange, own.shape[1], len(candidates))
        return *TopTargets(rows, candidates, sources, known, top).find(), np.isfinite(own).all()


def _all_rows(worker: WorkerState, exchange: Exchange, width: int, candidates: int) -> AllRows:
    rows = AllRows(worker.executor, width, candidates)
    rows.gather(Result("output", "logits"), exchange)
    return rows
