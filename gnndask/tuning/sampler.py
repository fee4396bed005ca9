"""Proposes trials: first the known settings, and then what Optuna makes of the results so far."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from gnndask.runs.report.scores import merit
from gnndask.tuning.space import Choice, Dimension, Point, Space, Values
from gnndask.tuning.trial import Trial, ranked

FAMILY = "family"
# One trial in so many is all TPE's. The others change a few settings of the best trial, since with
# tens of results in ten dimensions, TPE mostly tries corners that are far from all of them.
EXPLORING = 3
TPE_TRIES, RANDOM_TRIES = 5, 300  # to find settings that have not been tried


class Proposal(NamedTuple):
    family: str
    point: Point
    options: Values


class Sampler:
    """Draws each trial from the seed, its number and the results that it has been told.

    It keeps nothing else, so a search that is resumed goes on as it would have.
    """

    def __init__(self, space: Space, metric: str, seed: int) -> None:
        self._space, self._metric, self._seed = space, metric, seed
        self._told: list[Trial] = []
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each new study
        # One study chooses the family. Each family has its own, which models its settings jointly.
        self._families = _Study({FAMILY: Choice(tuple(each.name for each in space.families))})
        self._studies = {family.name: _Study(family.dimensions) for family in space.families}
        optuna.logging.set_verbosity(verbosity)
        starts = [(name, space.family(name).place_of(values)) for name, values in space.starts]
        self._starts = [each for at, each in enumerate(starts) if each not in starts[:at]]

    def tell(self, trial: Trial) -> None:
        """Learn from a trial. To Optuna, one that failed is one that was pruned at once."""
        self._told.append(trial)
        score = merit(trial.score or 0, self._metric) if trial.state == "finished" else None
        curve = [merit(each, self._metric) for each in trial.curve]
        self._families.add({FAMILY: list(self._studies).index(trial.family)}, score, curve)
        self._studies[trial.family].add(trial.point, score, curve)

    def propose(self, number: int, tried: list[Values]) -> Proposal | None:
        """Options that are not among those `tried`, or None if the space seems to have no more."""
        drawn = self._proposals(number)
        return next((each for each in drawn if each.options not in tried), None)

    def _proposals(self, number: int) -> Iterator[Proposal]:
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        random = RandomSampler(seed)
        if number <= len(self._starts):
            yield self._draw(random, self._starts[number - 1])
        tpe = TPESampler(n_startup_trials=1, seed=seed, multivariate=True)
        if number % EXPLORING and (best := ranked(self._told, self._metric)[:1]):
            generator = np.random.default_rng(seed)
            for _ in range(TPE_TRIES):
                yield self._draw(tpe, self._most_of(best[0], generator))
        for sampler in [tpe] * TPE_TRIES + [random] * RANDOM_TRIES:
            yield self._draw(sampler, None)

    def _most_of(self, trial: Trial, generator: np.random.Generator) -> tuple[str, Point]:
        """A trial's point, without a few of its values."""
        varied = list(filter(self._space.family(trial.family).varies, trial.point))
        redrawn = generator.permutation(varied)[: generator.integers(2, 5)].tolist()
        return trial.family, {name: at for name, at in trial.point.items() if name not in redrawn}

    def _draw(self, sampler: BaseSampler, start: tuple[str, Point] | None) -> Proposal:
        family, known = start or (list(self._studies)[int(self._families.ask(sampler)[FAMILY])], {})
        point = self._studies[family].ask(sampler) | known
        return Proposal(family, point, self._space.options_at(family, point))


class _Study:
    """An Optuna study of some dimensions, whose results are added in an order of our choosing."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self._distributions = {name: _distribution(each) for name, each in dimensions.items()}
        self._study = optuna.create_study(direction="maximize")

    def add(self, point: Point, score: float | None, curve: list[float]) -> None:
        result = create_trial(
            state=TrialState.PRUNED if score is None else TrialState.COMPLETE,
            value=score,
            params=point,
            distributions=self._distributions,
            intermediate_values=dict(enumerate(curve)),
        )
        self._study.add_trial(result)

    def ask(self, sampler: BaseSampler) -> Point:
        self._study.sampler = sampler
        asked = self._study.ask(self._distributions)
        self._study.tell(asked, state=TrialState.FAIL)  # which samplers ignore
        return asked.params


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(len(dimension.values)))
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)
