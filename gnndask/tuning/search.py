"""The loop that proposes trials, has them run, and keeps their results."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from gnndask.errors import InputError, TrainingError
from gnndask.graph.graph import Graph
from gnndask.graph.held_out import held_out, periods_of
from gnndask.graph.store import check_unchanged
from gnndask.nn.metrics import METRICS
from gnndask.nn.network import Model
from gnndask.runs.model_file import TrainedModel
from gnndask.training.jobs import make_job, open_graph
from gnndask.training.links.job import make_link_job
from gnndask.training.model_choice import built_in_model
from gnndask.training.recording.outcome import as_saved
from gnndask.training.settings import Placement, Settings
from gnndask.training.warm_start.source import centred_like
from gnndask.tuning.built_in import is_directed
from gnndask.tuning.sampler import Proposal, Sampler
from gnndask.tuning.space import Space, Values
from gnndask.tuning.trial import Outcome, Trial, TrialJob, Work, bars_after, failure, ranked
from gnndask.tuning.trial_runners import TrialRunner

# A trial learns only from those at least this many before it, or twice the workers if that is more.
# So it never matters which of the trials under way ends first.
LAG = 4
MOST_FAILURES = 8  # with no other trial, before the search gives up


class Inputs:
    """What trials start from: the data without its test labels, and any saved model."""

    def __init__(
        self,
        data: Graph | str | Path,
        graph: Graph,
        saved: TrainedModel | None,
        placement: Placement,
    ) -> None:
        """`graph` is the data as it has been opened."""
        self._data, self._graph, self.saved, self._placement = data, graph, saved, placement
        self._forms: dict[tuple[bool, bool], Graph] = {}

    def graph_for(self, settings: Settings) -> Graph:
        """The graph as `train` would make it for these settings. Each form is made once."""
        rebuilt = settings.undirected and is_directed(self._graph)
        form = rebuilt, self.saved is not None and settings.normalize_features
        if form not in self._forms:
            graph = open_graph(self._data, True) if rebuilt else self._graph
            graph = centred_like(self.saved, graph, self._data, settings, self._placement)
            self._forms[form] = held_out(periods_of(graph), settings.split)
        return self._forms[form]

    def check_unchanged(self) -> None:
        check_unchanged(self._graph)


def model_of(options: Values) -> Model:
    model = options.get("model")
    return model if isinstance(model, Model) else built_in_model(options)


class Search:
    """The trials of one space. It is given no test label, so it cannot be swayed by one."""

    def __init__(self, space: Space, inputs: Inputs, done: list[Trial]) -> None:
        self._space, self._inputs = space, inputs
        self.metric = METRICS[space.given["metric"]].key
        self.trials = {trial.number: trial for trial in done}
        self.running: dict[int, Proposal] = {}
        self.exhausted = False
        self._sampler = Sampler(space, self.metric, space.given["seed"])
        self._tried: list[Values] = []  # the options of each trial so far, by number
        self._told = 0

    @property
    def best(self) -> Trial | None:
        return next(iter(ranked(self.trials.values(), self.metric)), None)

    def options_of(self, trial: Trial) -> Values:
        return self._space.options_at(trial.family, trial.point)

    def chosen(self, options: Values) -> Values:
        """Those of a trial's options that the user did not give."""
        return as_saved({name: options[name] for name in options if name not in self._space.given})

    def first_trials(self) -> list[Work]:
        """Those of the first trials that can be set up. If none can, the input is at fault."""
        sampler = Sampler(self._space, self.metric, self._space.given["seed"])
        tried: list[Values] = []
        works: list[Work] = []
        errors = []
        while len(tried) < (LAG if works else MOST_FAILURES):
            if not (proposal := sampler.propose(len(tried) + 1, tried)):
                break
            tried.append(proposal.options)
            try:
                works.append(self._work(len(tried), proposal, ()))
            except InputError as error:
                errors.append(error)
        if not works:
            raise errors[0]
        return works

    def run(self, runner: TrialRunner, trials: int, deadline: float) -> Iterator[Trial | None]:
        """Yield each trial as it ends, and None when others have started.

        It stops in time to train the best trial again by the deadline, but not before it has one.
        """

        def in_time() -> bool:
            return not self.best or time.monotonic() + self.best.seconds < deadline

        try:
            while in_time():
                slots, before = runner.slots(), len(self._tried)
                while len(self.running) < slots and len(self._tried) < trials:
                    if (number := self._propose(max(LAG, 2 * slots))) is None:
                        break
                    if number in self.running:
                        try:
                            runner.start(self._work(number, self.running[number], self._bars()))
                        except InputError as error:
                            yield self._end(number, failure(error))
                if not self.running:
                    return
                if len(self._tried) > before:
                    yield None
                for number, outcome in runner.collect(in_time):
                    yield self._end(number, outcome)
        finally:
            self.running.clear()

    def _propose(self, lag: int) -> int | None:
        """The next trial's number, or None if it must wait for another or there is none left."""
        number = len(self._tried) + 1
        failed = [trial for trial in self.trials.values() if trial.state == "failed"]
        if len(failed) == len(self.trials) >= MOST_FAILURES and number not in self.trials:
            raise TrainingError(f"The first {len(failed)} trials all failed. {failed[0].error}")
        if self.exhausted or any(each <= number - lag for each in self.running):
            return None
        while self._told < number - lag:
            self._told += 1
            self._sampler.tell(self.trials[self._told])
        if number in self.trials:  # it ended before the search was resumed
            self._tried.append(self.options_of(self.trials[number]))
        elif proposal := self._sampler.propose(number, self._tried):
            self._tried.append(proposal.options)
            self.running[number] = proposal
        else:
            self.exhausted = True
            return None
        return number

    def _bars(self) -> tuple[float, ...]:
        told = [self.trials[each] for each in range(1, self._told + 1)]
        return bars_after(told, self.metric)

    def _work(self, number: int, proposal: Proposal, bars: tuple[float, ...]) -> Work:
        settings = Settings.among(proposal.options)
        with _quietly():  # the winner's run gives its own warnings, once
            graph = self._inputs.graph_for(settings)
            job, hops = (make_link_job if graph.links else make_job)(
                model_of(proposal.options), graph, settings, self._inputs.saved
            )
        return Work(number, graph, TrialJob(replace(job, test_labels=False), hops, bars))

    def _end(self, number: int, outcome: Outcome) -> Trial:
        proposal = self.running.pop(number)
        self._inputs.check_unchanged()  # or the trial may have read other data
        own: dict[str, Any] = asdict(outcome)
        if outcome.score is not None and not math.isfinite(outcome.score):
            own |= asdict(failure(TrainingError("Its validation score is not a number.")))
        self.trials[number] = Trial(
            **own,
            number=number,
            settings=self.chosen(proposal.options),
            family=proposal.family,
            point=proposal.point,
        )
        return self.trials[number]


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("gnndask.training")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
