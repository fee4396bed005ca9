"""From a model, a graph of links and the settings to the job that workers are given."""

from dataclasses import replace

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import Graph
from gnndask.graph.reach import FAR
from gnndask.nn.links import LinkObjective
from gnndask.nn.network import Model
from gnndask.nn.tasks import TASKS
from gnndask.options import flag
from gnndask.plan.request import GraphFacts, Request
from gnndask.runs.model_file import TrainedModel
from gnndask.runtime.job import Job, Schedule
from gnndask.training import objective, parameters
from gnndask.training.jobs import (
    check_model,
    check_split,
    check_threshold,
    make_network,
    type_row_batches,
)
from gnndask.training.settings import Settings
from gnndask.training.warm_start.start import starting_weights

FOR_NODES = ("members", "member_features", "split")
FOR_LABELS = ("class_weights", "balance_classes", "threshold")


def make_link_job(
    model: Model, graph: Graph, settings: Settings, saved: TrainedModel | None = None
) -> tuple[Job, np.ndarray]:
    """As `make_job`. Any node may be a negative, so none is out of the loss's reach."""
    assert graph.links
    check_model(model)
    labelled = graph.links.labelled is not None
    for name in FOR_NODES + FOR_LABELS * (not labelled):
        if getattr(settings, name) != getattr(Settings, name):
            what = "labels are on edges" if labelled else "task is links"
            raise InputError(f"This graph's {what}, and {flag(name)} is for node labels.")
    form = settings.loss_form(graph.task)
    if labelled:
        check_split(graph, settings)
    elif settings.patience and not len(graph.links.held_out[0].pairs):
        raise InputError("--patience needs validation links. Prepare the graph with --val-share.")
    metric = objective.metric(graph, settings)
    if metric.ranks_candidates and settings.decoder == "mlp":
        raise InputError(f"--metric {metric.name} ranks all candidates, and needs --decoder dot.")
    network, hops = make_network(model, graph, settings), np.full(graph.nodes, FAR, np.uint8)
    examples = len(graph.links.train) * (1 + graph.links.undirected)
    request = Request(
        replace(GraphFacts.of(graph, 0, hops), training_nodes=examples),
        evaluate=False,
        outputs=("logits",) if settings.eval_every else (),
        alternate=settings.eval_every == settings.steps_per_epoch == 1,
        handed_gradient=True,
        loss_form=form,
        loss_weights=objective.loss_weights(graph, settings),
        type_batches=type_row_batches(graph, settings),
    )
    schedule = Schedule(**settings.fields_of(Schedule))
    positive = objective.positive_class(graph, settings)
    loss = settings.loss or TASKS[graph.task].loss
    job = Job(
        network,
        request,
        parameters.optimizer(network, settings),
        replace(schedule, metric=metric.name, positive=positive, passes=settings.accumulate),
        settings.seed,
        normalize_features=settings.normalize_features,
        start=starting_weights(saved, network, graph, settings),
        keeps_statistics=settings.keeps_start,
        links=LinkObjective(loss, 0, False) if labelled else settings.objective(loss),
    )
    check_threshold(job, graph, settings)
    return job, hops
