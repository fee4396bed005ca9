"""From a model, a graph and the settings to the job that workers are given."""

import logging
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN, VAL, Graph
from gnndask.graph.reach import hops_to_training, with_hops_to_scored
from gnndask.graph.store import check_unchanged
from gnndask.nn.links import LinkOptions
from gnndask.nn.models import GAT
from gnndask.nn.network import Model, Network
from gnndask.nn.tasks import TASKS, Links
from gnndask.options import flag, no_such
from gnndask.plan.request import GraphFacts, Request
from gnndask.readers.load import fit_to_recipe, load
from gnndask.runs.model_file import TrainedModel
from gnndask.runtime.job import Job, Schedule
from gnndask.training import objective, parameters
from gnndask.training.scoring import thresholds
from gnndask.training.scoring.scorer import scorer_of
from gnndask.training.scoring.threshold_rule import ThresholdRule
from gnndask.training.settings import Settings
from gnndask.training.warm_start.start import starting_weights

log = logging.getLogger(__name__)


def open_graph(graph: Graph | str | Path, undirected: bool) -> Graph:
    if isinstance(graph, str | Path):
        return load(graph, undirected=undirected)
    if not isinstance(graph, Graph):
        raise InputError(
            f"Expected a graph from gd.load or a gd.from_ function, not {type(graph).__name__}."
        )
    check_unchanged(graph)
    return fit_to_recipe(graph, None, "The graph", undirected)


def make_job(
    model: Model, graph: Graph, settings: Settings, saved: TrainedModel | None = None
) -> tuple[Job, np.ndarray]:
    """The job, and the hops to a training node of each node of `graph.for_training`.

    `saved` is the model of `init_from`, if that has been read.
    """
    check_model(model)
    if graph.links:
        what = "task is links" if graph.task == "links" else "labels are on edges"
        raise InputError(f"This graph's {what}, and this works only with labels on nodes.")
    for name, value in settings.fields_of(LinkOptions).items():
        if value != getattr(LinkOptions, name):
            raise InputError(f"{flag(name)} is for a graph that was prepared with --task links.")
    seen, graph = graph.for_training, graph.for_validation
    check_split(graph, settings)
    objective.warn_of_rounded_targets(graph, settings)
    network = make_network(model, seen, settings)
    hops = hops_to_training(seen, settings.split)
    evaluate, metric = settings.eval_every > 0, objective.metric(graph, settings)
    if evaluate and seen is graph:
        hops = with_hops_to_scored(hops, graph, settings.split)
    ranked = ("logits", "pooled") if settings.members > 1 else ("logits",)
    request = Request(
        GraphFacts.of(seen, settings.split, hops),
        evaluate=evaluate,
        outputs=ranked if evaluate and metric.of_ranking else (),
        alternate=settings.eval_every == 1,
        loss_form=settings.loss_form(graph.task),
        loss_weights=objective.loss_weights(seen, settings),
        type_batches=type_row_batches(graph, settings),
    )
    schedule = replace(
        Schedule(**settings.fields_of(Schedule)),
        metric=metric.name,
        positive=objective.positive_class(graph, settings),
        passes=settings.accumulate,
    )
    job = Job(
        network,
        request,
        parameters.optimizer(network, settings),
        schedule,
        settings.seed,
        settings.split,
        settings.normalize_features,
        start=starting_weights(saved, network, seen, settings),
        keeps_statistics=settings.keeps_start,
    )
    if evaluate and seen is not graph:
        facts = GraphFacts.of(graph, settings.split, hops_to_training(graph, settings.split))
        job = replace(job, validation=facts)
    check_threshold(job, graph, settings)
    return job, hops


def check_threshold(job: Job, graph: Graph, settings: Settings) -> None:
    if settings.threshold:
        thresholds.check_task(TASKS[graph.task], len(graph.class_names))
        thresholds.check_nodes(scorer_of(job, graph), ThresholdRule.read(settings.threshold))


def check_model(model: Model) -> None:
    if isinstance(model, type) and issubclass(model, Model):
        raise InputError(f"Expected a model, not its class. Write {model.__name__}().")
    if not isinstance(model, Model):
        raise InputError(f"Expected a model such as gd.GCN(), not {model!r}.")


def make_network(model: Model, graph: Graph, settings: Settings) -> Network:
    counts = [graph.nodes]
    if graph.types is not None:
        counts = np.bincount(graph.types[:], minlength=len(graph.node_types)).tolist()
    unasked = "unasked" in graph.feature_recipe
    if unasked and isinstance(model, GAT) and model.edge_attention is None:
        model = replace(model, edge_attention=False)
    network = Network.trace(
        model,
        graph.features.shape[1],
        settings.dimensions if graph.links else len(graph.class_names),
        node_types=graph.node_types,
        node_counts=counts,
        relations=graph.relations,
        edge_features=len(graph.edge_feature_names),
        member_columns=_member_columns(graph, settings),
        frozen=settings.freeze,
        rescaled=TASKS[graph.task].continuous and not graph.links,
        links=graph.links is not None,
    )
    if graph.links and (labelled := graph.links.labelled):
        sizes = labelled.features.shape[1], len(graph.class_names)
        rescaled = TASKS[graph.task].continuous
        network = settings.with_label_decoder(network, *sizes, rescaled, settings.freeze)
    elif graph.links:
        network = settings.with_decoder(network, settings.loss or Links.loss, settings.freeze)
    for pattern in settings.freeze:
        parameters.named_by(network, pattern, "--freeze")
    if graph.weighted and not network.uses_edge_weights:
        log.warning("This model ignores the graph's edge weights. To use them, add --edge-weights.")
    if graph.multigraph and not network.reads_multigraph and graph.unit == "node":
        log.info(
            "This model ignores relations and edge features. --model rgcn and hgn read relations, "
            "and gine, hgn and gat --edge-attention read edge features."
        )
    return network


def _member_columns(graph: Graph, settings: Settings) -> list[tuple[int, ...] | None]:
    if not settings.member_features:
        return [None] * settings.members
    names = graph.feature_names or tuple(map(str, range(graph.features.shape[1])))
    owners: dict[int, set[int]] = defaultdict(set)
    for pattern, member in settings.member_features.items():
        if member >= settings.members:
            raise InputError(
                f"--member-features names member {member}, and --members {settings.members} "
                f"has only 0 to {settings.members - 1}."
            )
        # A column of categories or lists becomes several features, such as `soil=clay`.
        globs = pattern, f"{pattern}=*", f"{pattern}[[]*"
        named = [
            column
            for column, name in enumerate(names)
            if name == pattern or any(fnmatchcase(name, glob) for glob in globs)
        ]
        if not named:
            raise InputError(no_such("--member-features", "feature", pattern, names))
        for column in named:
            owners[column].add(member)
    columns: list[tuple[int, ...] | None] = [
        tuple(column for column in range(len(names)) if member in owners.get(column, {member}))
        for member in range(settings.members)
    ]
    if () in columns:
        raise InputError(f"--member-features leaves member {columns.index(())} no features.")
    return columns


def type_row_batches(graph: Graph, settings: Settings) -> tuple[tuple[int, int], ...]:
    names, given = [kind.name for kind in graph.node_types], settings.batch_rows or {}
    for name in given.keys() - names:
        raise InputError(no_such("--batch-rows", "node type", name, names))
    return tuple((names.index(name), rows) for name, rows in given.items())


def check_split(graph: Graph, settings: Settings) -> None:
    if len(graph.class_names) < (2 if TASKS[graph.task].exclusive else 1):
        found = f"only the class {graph.class_names[0]!r}" if graph.class_names else "no labels"
        raise InputError(
            f"Training needs at least two classes, and the graph has {found}. "
            "For tables, name their column: gnndask prepare "
            f"--{'edge-' * (graph.unit == 'edge')}label COLUMN, with a new --out."
        )
    objective.check_split_exists(graph, settings.split)
    split = graph.labelled.splits[:][:, settings.split]
    if not np.any(split == TRAIN):
        raise InputError(f"Split {settings.split} of the graph has no training nodes.")
    if settings.patience and not np.any(split == VAL):
        raise InputError(f"--patience needs validation {graph.unit}s, and the graph has none.")
