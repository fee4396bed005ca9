"""From a model, a graph and the settings to the job that workers are given."""

import logging
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN, VAL, Graph
from gnndask.graph.reach import hops_to_training
from gnndask.nn.network import Model, Network
from gnndask.nn.optimizers import SGD, Adam, Optimizer
from gnndask.plan.request import GraphFacts, Request
from gnndask.readers.load import fit_to_recipe, load
from gnndask.runtime.job import Job, Schedule
from gnndask.training.settings import Settings

log = logging.getLogger(__name__)


def open_graph(graph: Graph | str | Path, undirected: bool) -> Graph:
    if isinstance(graph, str | Path):
        return load(graph, undirected=undirected)
    if not isinstance(graph, Graph):
        raise InputError(
            f"Expected a graph from gd.load or a gd.from_ function, not {type(graph).__name__}."
        )
    return fit_to_recipe(graph, None, "The graph", undirected)


def make_job(model: Model, graph: Graph, settings: Settings) -> tuple[Job, np.ndarray]:
    """The job, and each node's hops to a training node."""
    if not isinstance(model, Model):
        raise InputError(f"Expected a model such as gd.GCN(), not {model!r}.")
    _check_split(graph, settings)
    network = Network.trace(model, graph.features.shape[1], len(graph.class_names))
    if graph.weighted and not network.uses_edge_weights:
        log.warning("This model ignores the graph's edge weights. Only GCN uses them.")
    hops = hops_to_training(graph, settings.split)
    evaluate = settings.eval_every > 0
    request = Request(
        GraphFacts.of(graph, settings.split, hops),
        evaluate=evaluate,
        outputs=("logits",) if evaluate and settings.metric == "roc-auc" else (),
        alternate=settings.eval_every == 1,
    )
    optimizer: Optimizer = Adam(settings.lr, settings.weight_decay)
    if settings.optimizer == "sgd":
        optimizer = SGD(settings.lr, settings.weight_decay, settings.momentum)
    schedule = Schedule(
        settings.epochs, settings.eval_every, patience=settings.patience, metric=settings.metric
    )
    job = Job(
        network,
        request,
        optimizer,
        schedule,
        settings.seed,
        settings.split,
        settings.normalize_features,
    )
    return job, hops


def _check_split(graph: Graph, settings: Settings) -> None:
    stored = graph.splits.shape[1]
    if len(graph.class_names) < 2:
        found = f"only the class {graph.class_names[0]!r}" if graph.class_names else "no labels"
        raise InputError(
            f"Training needs at least two classes, and the graph has {found}. "
            "For tables, name their column: gnndask prepare --label COLUMN, with a new --out."
        )
    if settings.split >= stored:
        have = f"splits 0 to {stored - 1}" if stored > 1 else "only split 0"
        raise InputError(f"There is no --split {settings.split}: the graph has {have}.")
    split = graph.splits[:][:, settings.split]
    if not np.any(split == TRAIN):
        raise InputError(f"Split {settings.split} of the graph has no training nodes.")
    validation_classes = len(np.unique(graph.labels[:][split == VAL]))
    if settings.patience and not validation_classes:
        raise InputError("--patience needs validation nodes, and the graph has none.")
    if settings.metric == "roc-auc" and validation_classes == 1:
        raise InputError("--metric roc-auc needs two classes among the validation nodes.")
