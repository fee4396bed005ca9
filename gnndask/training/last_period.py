"""The test score of a split by time, which needs the whole graph and so comes after training."""

import logging
from dataclasses import replace

import numpy as np

from gnndask.graph.graph import TEST, Graph
from gnndask.graph.reach import hops_to_training
from gnndask.plan.request import GraphFacts
from gnndask.runtime.job import Job, State
from gnndask.runtime.runner import Runner
from gnndask.runtime.scores import TOTAL
from gnndask.runtime.single_pass import score_best
from gnndask.training.learned_rows import on_graph
from gnndask.training.recording.outcome import best_model
from gnndask.training.runners import load_job
from gnndask.training.settings import Placement

log = logging.getLogger(__name__)


def awaits_test(graph: Graph, state: State) -> bool:
    """Whether a run has finished, and its scores still lack the test period's."""
    finished = state.ending in ("epochs", "patience") and state.best_tally.size > 0
    unscored = bool(graph.earlier) and finished and not state.best_tally[TEST, TOTAL]
    return unscored and TEST in graph.splits[:]


def with_test_scores(
    runner: Runner, job: Job, graph: Graph, placement: Placement, state: State
) -> State:
    """Score the best weights on the whole graph, which takes the earlier graphs' place."""
    log.info("Scoring the test period on the whole graph.")
    hops = hops_to_training(graph, job.split)
    model = on_graph(best_model(job, graph, state, None), graph, quiet=True)
    job = replace(job.evaluating(GraphFacts.of(graph, job.split, hops)), network=model.network)
    load_job(runner, job, graph, hops, placement)
    whole = score_best(
        runner, state._replace(best_weights=runner.sharding.layout.flatten(model.weights))
    )
    return state._replace(
        best_tally=np.concatenate([state.best_tally[:TEST], whole.best_tally[TEST:]]),
        best_roc_aucs=np.concatenate([state.best_roc_aucs[:TEST], whole.best_roc_aucs[TEST:]]),
        confusion=np.concatenate([state.confusion, whole.confusion[whole.confusion[:, 0] == TEST]]),
    )
