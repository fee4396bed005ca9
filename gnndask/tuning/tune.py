"""`gd.tune`."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnndask.errors import InputError, TrainingError
from gnndask.graph.graph import VAL, Graph
from gnndask.graph.held_out import held_out, periods_of
from gnndask.graph.raw import counted
from gnndask.nn.models import MODELS
from gnndask.nn.network import Model
from gnndask.nn.tasks import Links
from gnndask.options import pick
from gnndask.runs import tensorboard
from gnndask.runs.report import units
from gnndask.runs.signals import signals_deferred, stoppable
from gnndask.training.jobs import check_split, open_graph
from gnndask.training.recording.outcome import as_saved
from gnndask.training.run import Run, load_run
from gnndask.training.runners import Cluster, open_cluster
from gnndask.training.scoring import verdict
from gnndask.training.setting_up import set_up
from gnndask.training.settings import Placement, Settings
from gnndask.training.train import run_job
from gnndask.training.warm_start.source import without_run
from gnndask.training.warm_start.start import read_start
from gnndask.tuning.built_in import built_in_space, own_space, suitable_metric
from gnndask.tuning.folder import SearchFolder
from gnndask.tuning.link_space import link_space
from gnndask.tuning.progress import described, summary_of, watched
from gnndask.tuning.request import Request, read_request, refuse_unused
from gnndask.tuning.search import Inputs, Search, model_of
from gnndask.tuning.space import Space, Values
from gnndask.tuning.trial import Work
from gnndask.tuning.trial_runners import InTurn, open_trial_runner

SHARED = (
    "init_from",
    "metric",
    "seed",
    "split",
    "undirected",
)  # what is read before there is a trial

OnTrial = Callable[[dict[str, Any]], None]

log = logging.getLogger(__name__)


def tune(
    graph: Graph | str | Path,
    *,
    client: object | None = None,
    on_trial: OnTrial | None = None,
    **options: Any,
) -> Run:
    """Search for the settings that validate best, and return the run that has them.

    Its `summary["search"]` lists the trials. None of them is given the test labels.

    Args:
        graph: a graph, or anything that `gd.load` takes.
        client: a `distributed.Client` to search on. By default, this process runs the trials.
        on_trial: called with each trial's entry in that list, as the trial ends.
        options: `trials`, `time_limit` and `space`, which is a TOML file or a dict of that form.
            Any option of `gnndask train` holds for every trial. `model` is a built-in model's name,
            or a model whose training alone is searched. Files are written only if `out` is given.
    """
    named, saved = without_run(options)
    start = options["init_from"] if saved else None
    run = Tuning(graph, read_request(named), start).run(client, on_trial)
    verdict.warn(run.summary.get("warning"))
    return run


class Tuning:
    """A search that has passed every check that needs no worker. Nothing is written until `run`."""

    def __init__(
        self, data: Graph | str | Path, request: Request, start: Run | None = None
    ) -> None:
        """`start` is the run to warm-start from, if it was given as such and not by its path."""
        self._start = {"init_from": start} if start else {}
        self._started, self._data = time.monotonic(), data
        settings = Settings.among(
            {name: request.given[name] for name in SHARED if name in request.given} | request.of_run
        )
        self._folder = SearchFolder(settings.out) if settings.out else None
        self._resume, self._limits = settings.resume, request.search
        if self._folder:
            self._folder.check_free(settings.resume)
            limits, threshold, precision = self._folder.read_defaults()
            if not (request.search.trials or request.search.time_limit):
                self._limits = limits
            if threshold is not None:
                request = request._replace(given={"threshold": threshold} | request.given)
            if precision != Placement.precision:
                request = request._replace(of_run={"precision": precision} | request.of_run)
        self._request = request
        if settings.tensorboard:
            tensorboard.check_installed()
        graph = open_graph(data, settings.undirected)
        if graph.task != "links":
            check_split(graph.for_validation, settings)
        saved = without_run(self._start)[1] or read_start(settings.init_from)
        self._inputs = Inputs(data, graph, saved, Placement.among(request.of_run))
        self._graph = held_out(periods_of(graph), settings.split)
        for note in graph.notes:
            log.info("%s", note)
        self._space = _space_for(self._graph, request, settings)
        self._first = Search(self._space, self._inputs, []).first_trials()
        self._identity = _identity(graph, self._space, request, self._first[0])
        self._search = self._saved_search()
        self.metric, self.planned = self._search.metric, self._limits.planned

    def has_ended(self) -> bool:
        """Whether the folder has all the trials that are asked for, and their winner's run."""
        if self._folder and len(self._search.trials) >= self._limits.most_trials:
            with suppress(InputError):
                saved, search = self._folder.read_summary(), self._summary()
                then = saved.get("search"), saved["settings"].get("threshold")
                same = then == (search, self._space.given.get("threshold"))
                return same and saved["ending"] in ("epochs", "patience")
        return False

    def run(self, client: object | None, on_trial: OnTrial | None = None) -> Run:
        if self._folder and self.has_ended():
            log.info("This search has ended. Nothing is left to do.")
            return load_run(self._folder.path)
        placement = Placement.among(self._request.of_run)
        with ExitStack() as stack:
            with ExitStack() as searching:
                if self._folder:
                    searching.enter_context(closing(self._folder)).claim(self._resume)
                    self._search = self._saved_search()  # as it is now that nobody else can write
                cluster = stack.enter_context(open_cluster(placement, client))
                alone = self._run_trials(placement, cluster, on_trial)
                options = self._choose()
            # As its trial was cut, since other partitions would round differently.
            place = {"workers": None, "partitions": 1} if alone else {}
            given = pick(options, Settings) | self._request.of_run | place
            given |= self._start | {"resume": self._folder is not None}
            setup = set_up(model_of(options), self._data, given, notes=False)
            return run_job(setup, cluster, None, {"search": self._summary()})

    def _summary(self) -> dict[str, Any]:
        return summary_of(self._search, self.planned)

    def _saved_search(self) -> Search:
        done = self._folder.read_trials(self._identity) if self._folder else []
        return Search(self._space, self._inputs, done)

    def _run_trials(
        self, placement: Placement, cluster: Cluster | None, on_trial: OnTrial | None
    ) -> bool:
        """Run the trials that are left, and return whether each had one worker of a cluster."""
        search, folder, limits = self._search, self._folder, self._limits
        deadline = self._started + (limits.seconds or math.inf)
        shown = self._identity["settings"], cluster and cluster.client, folder
        with (
            stoppable() as check_signals,
            open_trial_runner(placement, cluster, self._first) as runner,
        ):
            if folder:
                folder.begin(self._identity, limits)
            if search.trials:
                log.info("Resuming after %s.", counted(len(search.trials), "trial"))
            log.info("Trials are compared by their validation %s.", search.metric)
            try:
                with watched(search, limits.planned, self._graph, *shown) as show:
                    for trial in search.run(runner, limits.most_trials, deadline):
                        if trial and folder:
                            with signals_deferred():
                                folder.add(trial)
                        show()
                        if trial and on_trial:
                            on_trial(described(trial))
                        check_signals()
            except BaseException:
                if folder:
                    log.info("To go on, run it again with --out %s --resume", folder.path)
                raise
        if search.exhausted:
            log.info("The space has no more settings to try.")
        return not isinstance(runner, InTurn)

    def _choose(self) -> Values:
        """The options of the best trial, which are written as `best.toml`."""
        search = self._search
        if not (best := search.best):
            raise TrainingError(f"No trial finished. {search.trials[1].error}")
        options = search.options_of(best)
        score = units.score(best.score or 0, search.metric)
        log.info(
            "Trial %d is the best, with %s. Training it again, to keep it.", best.number, score
        )
        if self._folder:
            place = self._request.of_run
            rounding = {name: place[name] for name in ("precision", "partitions") if name in place}
            self._folder.choose(_config(options | rounding, best.number))
        return options


def _space_for(graph: Graph, request: Request, settings: Settings) -> Space:
    if graph.links and graph.task == "links":
        if not len(graph.links.held_out[0].pairs):
            raise InputError("A search needs validation links. Prepare the graph with --val-share.")
        metric, space = settings.metric or Links.metric, link_space(graph)
    elif np.any(graph.labelled.splits[:][:, settings.split] == VAL):
        metric = settings.metric or suitable_metric(graph, settings.split)
        space = link_space(graph) if graph.links else built_in_space(graph, settings.split)
    else:
        raise InputError(
            f"A search compares validation scores, and the graph has no such {graph.unit}s."
        )
    if request.dimensions is not None:
        space = own_space(request.dimensions, space)
    elif metric == "loss":  # which weights would change
        families = tuple(family.without({"balance_classes"}) for family in space.families)
        space = replace(space, families=families)
    space = space.narrowed(request.given | {"metric": metric, "seed": settings.seed})
    refuse_unused(space, [*request.given, *(request.dimensions or ())])
    return space


def _identity(graph: Graph, space: Space, request: Request, first: Work) -> dict[str, Any]:
    """What a search must still have to be resumed. `graph` has its test nodes too."""
    given = {
        name: type(value).__name__ if isinstance(value, Model) else value
        for name, value in space.given.items()
    }
    families = {
        family.name: {name: asdict(each) for name, each in family.dimensions.items()}
        for family in space.families
    }
    identity = {"graph": graph.fingerprint, "settings": given, "families": families}
    if isinstance(space.given.get("model"), Model):
        traced = json.dumps(first.trial.job.network.to_data())
        identity["network"] = hashlib.sha256(traced.encode()).hexdigest()
    return as_saved(identity | {"precision": Placement.among(request.of_run).precision})


def _config(options: Values, number: int) -> str:
    """The options as a file for `train --config`."""
    lines = [
        f"# Trial {number} of gnndask tune. To train it: gnndask train DATA --config best.toml"
    ]
    if isinstance(model := options.get("model"), Model):
        kind = next((name for name, each in MODELS.items() if type(model) is each), None)
        options = {name: value for name, value in options.items() if name != "model"}
        if kind:
            options = {"model": kind, **pick(vars(model), type(model)), **options}
        else:
            lines.append("# Its model is not a built-in one: name it with --module.")
    settings = {name.replace("_", "-"): each for name, each in options.items() if each is not None}
    lines += [f"{name} = {_toml(value)}" for name, value in as_saved(settings).items()]
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
