"""How a saved model's features follow from those of another graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gnndask.graph.graph import Graph
from gnndask.graph.recipe import (
    Recipe,
    Record,
    numbers_of,
    placed_records,
    recipe_shifts,
    record_names,
    record_width,
)
from gnndask.nn.ops import ReadsEdgeValues
from gnndask.nn.value import in_order
from gnndask.readers.tables.scaling import ranked
from gnndask.runs.model_file import TrainedModel

SAME = 1e-9  # in a feature's own scale; less is rounding


class Scaling(NamedTuple):
    """A feature is (its column's value or rank − centre) / deviation."""

    record: Record
    item: int
    mean: float
    deviation: float
    shift: float

    @property
    def centre(self) -> float:
        return self.mean + self.shift * self.deviation

    @property
    def form(self) -> set[str]:
        """What makes it another feature, even under the same name."""
        return self.record.keys() & {"quantiles", "cycles"}

    @property
    def filling(self) -> float:
        """The value or rank of an empty cell."""
        return float(ranked(self.record, np.array(self.record["median"][self.item])))


@dataclass
class FeatureMatch:
    """The saved features are these · `matrix`, once these have the `shifts`."""

    then: Sequence[str]
    now: Sequence[str]
    pairs: dict[int, int]  # the saved feature that each of these is, if any
    factors: dict[int, float] = field(default_factory=dict)  # of those that are scaled otherwise
    extras: dict[tuple[int, int], float] = field(default_factory=dict)  # entries beside the pairs
    shifts: dict[int, float] = field(default_factory=dict)  # as in a recipe
    moved: list[int] = field(default_factory=list)  # those that have another shift now
    always_zero: set[int] = field(default_factory=set)  # saved features that no node here has
    inexact: list[str] = field(default_factory=list)  # columns that no linear map carries over
    by_position: bool = False  # though the names differ
    lost: set[int] = field(default_factory=set)  # saved ones that some layer no longer gets

    @property
    def is_identity(self) -> bool:
        in_order = all(now == then for now, then in self.pairs.items())
        whole = len(self.pairs) == len(self.then) == len(self.now)
        return in_order and whole and not (self.factors or self.extras)

    def matrix(self, scaled: bool = True) -> csr_array:
        """[these, saved]. Unless it is `scaled`, it only puts the features in order."""
        entries = dict.fromkeys(self.pairs.items(), 1.0)
        if scaled:
            entries |= {(at, self.pairs[at]): each for at, each in self.factors.items()}
            entries |= self.extras
        places = np.array(list(entries), int).reshape(-1, 2).T
        return csr_array((list(entries.values()), tuple(places)), (len(self.now), len(self.then)))


def match_features(model: TrainedModel, graph: Graph) -> FeatureMatch:
    """Match by name or, where no name is shared and the widths are equal, by position."""
    recipes = model.feature_recipe, graph.feature_recipe
    return _match(*recipes, model.feature_names, graph.feature_names)


def match_edge_features(model: TrainedModel, graph: Graph) -> FeatureMatch:
    """Likewise, if the saved model reads any."""
    old, new = (each.feature_recipe.get("edge_features") for each in (model, graph))
    values = in_order([model.network.logits])
    read = any(isinstance(each.op, ReadsEdgeValues) and each.op.features for each in values)
    if not (old and new and read):
        return FeatureMatch((), (), {})
    return _match(old, new, old["names"], new["names"])


def _match(
    old: Recipe, new: Recipe, then: Sequence[str] | None, now: Sequence[str] | None
) -> FeatureMatch:
    named = bool(then and now)
    then = then or [*map(str, range(old["width"]))]
    now = now or [*map(str, range(new["width"]))]
    pairs = _pairs(then, _as_spelled(now, new, old)) if named else {}
    if not pairs and len(then) == len(now):
        in_place = FeatureMatch(then, now, dict(enumerate(range(len(now)))), by_position=named)
        if named or old["kind"] != new["kind"]:
            in_place.shifts = recipe_shifts(new)
            return in_place
        pairs = in_place.pairs
    match = FeatureMatch(then, now, pairs, shifts=recipe_shifts(new))
    _match_numbers(match, old, new)
    _match_categories(match, old, new)
    return match


def _as_spelled(names: Sequence[str], new: Recipe, old: Recipe) -> Sequence[str]:
    """The names, with columns in the saved letter case, which reading a table ignores too."""
    saved = [record["name"] for record in old.get("columns", ())]
    own = {record["name"] for record in new.get("columns", ())}
    spellings, names = {name.lower(): name for name in saved if name not in own}, list(names)
    for start, record in placed_records(new):
        if record["name"] not in saved and (name := spellings.get(record["name"].lower())):
            names[start : start + record_width(record)] = record_names(record | {"name": name})
    return names


def _pairs(then: Sequence[str], now: Sequence[str]) -> dict[int, int]:
    """Features that share a name are paired in their order."""
    places = defaultdict(list)
    for at, name in reversed(list(enumerate(then))):
        places[name].append(at)
    return {at: places[name].pop() for at, name in enumerate(now) if places[name]}


def _scalings(recipe: Recipe) -> Iterator[tuple[int, Scaling]]:
    shifts = recipe_shifts(recipe)
    for at, (record, item) in numbers_of(recipe):
        mean, deviation = (
            (record["mean"][item], record["deviation"][item]) if "mean" in record else (0, 1)
        )
        yield at, Scaling(record, item, mean, deviation, shifts.get(at, 0))


def _match_numbers(match: FeatureMatch, old: Recipe, new: Recipe) -> None:
    saved = dict(_scalings(old))
    for at, now in _scalings(new):
        if (then := saved.get(match.pairs.get(at, -1))) is None:
            continue
        if then.form != now.form:
            del match.pairs[at]
            continue
        if abs((factor := now.deviation / then.deviation) - 1) > SAME:
            match.factors[at] = factor
        if abs(now.centre - then.centre) > SAME * then.deviation + np.spacing(abs(then.centre)):
            match.shifts[at] = (then.centre - now.mean) / now.deviation
            match.moved.append(at)
        if then.record.get("quantiles") != now.record.get("quantiles"):
            match.inexact.append(now.record["name"])
        marked = now.record.get("marked") and "median" in then.record
        if marked and (gap := (then.filling - now.filling) / then.deviation):
            marker = at - now.item + record_width(now.record) - 1
            match.extras[marker, match.pairs[at]] = gap
    match.shifts = {at: shift for at, shift in sorted(match.shifts.items()) if shift}


def _match_categories(match: FeatureMatch, old: Recipe, new: Recipe) -> None:
    """A category that is new stands where the saved model put unknown ones, if it had a place."""
    columns = {record["name"].lower(): (start, record) for start, record in placed_records(new)}
    paired = set(match.pairs.values())
    for first, then in placed_records(old):
        start, now = columns.get(then["name"].lower(), (0, {}))
        stop = first + record_width(then)
        if now and then.get("marked"):
            match.always_zero.add(stop - 1)
        if not ("categories" in then and "categories" in now):
            continue
        match.always_zero.update(range(first, stop))
        if now.get("others") and not paired.issuperset(range(first, stop - then.get("others", 0))):
            match.inexact.append(now["name"])
        if then.get("others"):
            added = set(range(start, start + len(now["categories"]))) - match.pairs.keys()
            match.extras |= {(at, stop - 1): 1.0 for at in sorted(added)}
