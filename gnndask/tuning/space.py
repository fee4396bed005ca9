"""A search space: families of settings, and the options of `train` at each point of one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gnndask.nn.models import models_with

Values = dict[str, Any]  # by the name of an option of `train`, or `layers` or `width`
Point = dict[str, int | float]  # for each dimension, a number in its range or a choice's index

DEFAULT_LAYERS, DEFAULT_WIDTH = 1, 64
# Options that mean something only where another has one value.
ONLY_WITH = {
    "momentum": ("optimizer", "sgd"),
    "lr_decay": ("lr_schedule", "step"),
    "lr_decay_every": ("lr_schedule", "step"),
    "focal_gamma": ("loss", "focal"),
    "huber_delta": ("loss", "huber"),
}
# Options that a model refuses, since it has those parts anyway.
BUILT_INTO = {
    "gcnii": ("residual", "input_layer", "output_layer"),
    "hgn": ("residual", "input_layer"),
}
# Giving one of these options settles the dimensions that it could not go with.
SETTLES = {
    "hidden": ("layers", "width"),
    "class_weights": ("balance_classes",),
    "member_features": ("normalize_features",),
}


@dataclass(frozen=True)
class Choice:
    """One of some values. A single value is a setting that does not vary."""

    values: tuple[Any, ...]

    def place_of(self, value: Any) -> int | None:
        return self.values.index(value) if value in self.values else None

    def value_at(self, place: Any) -> Any:
        return self.values[place]


@dataclass(frozen=True)
class Range:
    """A number between two ends, which are included. Whole ends give whole numbers."""

    low: int | float
    high: int | float
    log: bool = False

    def place_of(self, value: Any) -> int | float | None:
        return type(self.low)(value) if self.low <= value <= self.high else None

    def value_at(self, place: Any) -> Any:
        if isinstance(self.low, int):
            return place
        return min(max(float(f"{place:.3g}"), self.low), self.high)  # short enough to read and type


Dimension = Choice | Range


def choices(*values: Any) -> Choice:
    return Choice(values)


@dataclass(frozen=True)
class Family:
    """Settings that are searched together. `completed` adds those that follow from the others."""

    name: str
    dimensions: Mapping[str, Dimension]
    completed: Callable[[Values], Values] = field(default=dict, compare=False, repr=False)

    def place_of(self, values: Values) -> Point:
        """The part of a point that these values give. Those outside the family are left out."""
        places = {
            name: each.place_of(values[name])
            for name, each in self.dimensions.items()
            if name in values
        }
        return {name: place for name, place in places.items() if place is not None}

    def allows(self, name: str, value: Any) -> bool:
        return name not in self.dimensions or name in self.place_of({name: value})

    def varies(self, name: str) -> bool:
        found = self.dimensions.get(name)
        return isinstance(found, Range) or (found is not None and len(found.values) > 1)

    def without(self, names: set[str]) -> "Family":
        kept = {name: each for name, each in self.dimensions.items() if name not in names}
        return replace(self, dimensions=kept)


@dataclass(frozen=True)
class Space:
    """What a search may try, where it starts, and the options that all its trials have."""

    families: tuple[Family, ...]
    starts: tuple[
        tuple[str, Values], ...
    ]  # each a family's name, and values that are known to work
    given: Values = field(default_factory=dict)

    def family(self, name: str) -> Family:
        return next(each for each in self.families if each.name == name)

    def narrowed(self, given: Values) -> "Space":
        """The space with some options fixed, and only the families that suit them."""
        families = self.families
        settled = {*given, *(each for name in given for each in SETTLES.get(name, ()))}
        if "model" in given:  # one that no family names goes with those that name several
            named = tuple(each for each in families if each.allows("model", given["model"]))
            families = named or tuple(each for each in families if each.varies("model")) or families
            names = {name for family in families for name in family.dimensions}
            settled |= {name for name in names if not _model_takes(given["model"], name)}
        if "optimizer" in given:
            named = tuple(each for each in families if each.allows("optimizer", given["optimizer"]))
            families = named or families
        kept = [family.name for family in families]
        return Space(
            tuple(family.without(settled) for family in families),
            tuple(start for start in self.starts if start[0] in kept),
            given,
        )

    def options_at(self, family: str, point: Point) -> Values:
        """The options of `train`. Those that the point's model or optimiser lacks are left out."""
        found = self.family(family)
        values = {name: each.value_at(point[name]) for name, each in found.dimensions.items()}
        values = found.completed(values | self.given) | self.given
        if values.keys() & {"layers", "width"}:
            width, layers = values.pop("width", DEFAULT_WIDTH), values.pop("layers", DEFAULT_LAYERS)
            values = {"hidden": [width] * layers} | values
        values = {name: values[name] for name in ("model", "hidden") if name in values} | values
        return {name: value for name, value in values.items() if _applies(name, values)}


def _applies(name: str, values: Values) -> bool:
    if name in ONLY_WITH:
        other, wanted = ONLY_WITH[name]
        return bool(values.get(other) == wanted)
    return _model_takes(values.get("model", "gcn"), name)


def _model_takes(model: Any, name: str) -> bool:
    owners = models_with("hidden" if name in ("layers", "width") else name)
    if not isinstance(model, str):  # the user's own
        return not owners
    return not owners or (model in owners and name not in BUILT_INTO.get(model, ()))
