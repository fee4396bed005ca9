"""Reads and checks what `tune` is asked for, its space included. It imports no NumPy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_origin

from gnndask.errors import InputError
from gnndask.nn.models import MAX_LAYERS, MAX_WIDTH, MODELS, models_with
from gnndask.nn.network import Model
from gnndask.options import (
    Options,
    checked_value,
    declared_options,
    flag,
    option,
    pick,
    refuse_unknown,
    value_type,
)
from gnndask.toml_files import by_name, read_toml
from gnndask.training.model_choice import ModelChoice, built_in_model
from gnndask.training.settings import Placement, Settings
from gnndask.tuning.settings import SearchOptions
from gnndask.tuning.space import (
    DEFAULT_LAYERS,
    DEFAULT_WIDTH,
    ONLY_WITH,
    Choice,
    Dimension,
    Family,
    Range,
    Space,
    Values,
)


@dataclass(frozen=True)
class Shape(Options):
    """What a space may have in place of `hidden`."""

    layers: int = option(DEFAULT_LAYERS, "Model", "Hidden layers.", least=0, most=MAX_LAYERS)
    width: int = option(DEFAULT_WIDTH, "Model", "The width of each.", least=1, most=MAX_WIDTH)


TRAINING: tuple[type, ...] = (ModelChoice, *MODELS.values(), Settings, Placement)
DECLARED = {each.name: each for each in declared_options(*TRAINING, Shape)}
OF_RUN = {name for name, each in DECLARED.items() if each.metadata["group"] in ("Place", "Run")}
NOT_SEARCHED = OF_RUN | {"init_from", "metric", "split", "threshold"}  # all trials share them
CHANGE_THE_LOSS = {"loss", "balance_classes", "class_weights", "label_smoothing"}
CHANGE_THE_LOSS |= {"focal_gamma", "huber_delta"}
RANGE = "{ low = 0.001, high = 0.1, log = true }"


class Request(NamedTuple):
    """The options of `tune`, sorted by what they are for."""

    search: SearchOptions
    given: Values  # what every trial computes with
    of_run: Values  # where the search runs, and what it saves
    dimensions: dict[str, Dimension] | None  # of the user's own space


def read_request(options: Mapping[str, Any]) -> Request:
    refuse_unknown(options, SearchOptions, *TRAINING)
    options = dict(options)
    table = options.pop("space") if isinstance(options.get("space"), Mapping) else None
    search, own_model = SearchOptions.among(options), isinstance(options.get("model"), Model)
    given = {
        name: value if name == "model" and own_model else _checked(name, value)
        for name, value in options.items()
        if name in DECLARED and name not in Placement.__dataclass_fields__
    }
    Placement.among(options)
    of_run = pick(options, Placement) | {name: given.pop(name) for name in OF_RUN & given.keys()}
    where = "the space" if search.space is None else str(search.space)
    if search.space:
        table = read_toml(search.space, "space", _is_value, 'model = ["gcn", "sage"]')
    dimensions = None if table is None else _dimensions(table, where)
    _check_together(given, dimensions or {}, where)
    return Request(search, given, of_run, dimensions)


def _checked(name: str, value: Any) -> Any:
    if name in ("metric", "threshold"):  # which have a syntax of their own
        return getattr(Settings.among({name: value}), name)
    return checked_value(DECLARED[name], value)


def _is_value(name: str, table: dict[str, Any]) -> bool:
    """Whether a table is a setting's value or range. A heading, even `[model]`, is neither."""
    if name in DECLARED and (value_type(DECLARED[name]) in (int, float) or _takes_table(name)):
        return True
    return bool({key.lower() for key in table} & {"low", "high", "min", "max"})


def _takes_table(name: str) -> bool:
    return get_origin(value_type(DECLARED[name])) is Mapping


def _dimensions(table: Mapping[str, Any], where: str) -> dict[str, Dimension]:
    entries = by_name(((str(name), entry) for name, entry in table.items()), where)
    refuse_unknown(entries, *TRAINING, Shape, SearchOptions, where=f" in {where}")
    if not entries:
        raise InputError(f"{where} names no setting. Write lines such as lr = {RANGE}")
    dimensions = {}
    for name, entry in entries.items():
        if name in NOT_SEARCHED or name not in DECLARED:
            raise InputError(f"{where} cannot set {name}. Give it to tune, as {flag(name)}.")
        try:
            dimensions[name] = _dimension(name, entry)
        except InputError as error:
            raise InputError(f"In {where}, {str(error).removeprefix('--')}") from None
    return dimensions


def _dimension(name: str, entry: Any) -> Dimension:
    declared, key = DECLARED[name], flag(name)
    if isinstance(entry, Mapping) and not _takes_table(name):
        return _range(name, by_name(entry.items(), key))
    if isinstance(entry, Mapping) and any(
        isinstance(at, Mapping) and "low" in at for at in entry.values()
    ):
        raise InputError(
            f"{key} takes no range. List its choices, as in [{{ a = 1 }}, {{ a = 5 }}]."
        )
    values = list(entry) if isinstance(entry, list | tuple | range) else [entry]
    if not values:
        raise InputError(f"{key} has no choices.")
    if name == "hidden" and len(values) > 1 and any(isinstance(each, int) for each in values):
        raise InputError(
            f"{key} = {values} could be one network or several. Write [{values}] for one, or "
            f"width = {values} for several."
        )
    checked = [checked_value(declared, value) for value in values]
    return Choice(tuple(each for at, each in enumerate(checked) if each not in checked[:at]))


def _range(name: str, entry: dict[str, Any]) -> Range:
    declared, key = DECLARED[name], flag(name)
    if value_type(declared) not in (int, float):
        raise InputError(f"{key} is no number, so it takes a list of choices and not a range.")
    log = entry.get("log", False)
    if entry.keys() - {"log"} != {"low", "high"} or not isinstance(log, bool):
        raise InputError(f"{key} is a value, a list, or a range such as {RANGE}, not {entry}.")
    low, high = (checked_value(declared, entry[end]) for end in ("low", "high"))
    if low is None or high is None or low > high:
        raise InputError(f"{key} has a low of {low}, which is not below its high of {high}.")
    if log and low <= 0:
        raise InputError(f"{key} has log = true, which needs a low above 0.")
    return Range(low, high, log)


def _check_together(given: Values, dimensions: dict[str, Dimension], where: str) -> None:
    """Refuse settings that contradict each other, or that would leave trials beyond comparing."""
    every = dimensions | {name: Choice((value,)) for name, value in given.items()}
    shaped = dimensions.keys() & {"layers", "width"}
    if isinstance(given.get("model"), Model):
        for name in (*shaped, *filter(models_with, every)):
            raise InputError(f"{flag(name)} is for the built-in models, and this one is your own.")
    elif "model" in given:
        built_in_model(given)
    if "hidden" in dimensions and shaped:
        raise InputError(f"{where} has hidden, which leaves no room for layers or width.")
    if given.get("metric") == "loss":
        for name in filter(Family(where, every).varies, sorted(CHANGE_THE_LOSS)):
            raise InputError(f"{where} varies {name}, so --metric loss cannot compare trials.")
    for name, meaning in (("epochs", "trains nothing"), ("eval_every", "gives no scores")):
        if name in every and every[name].place_of(0) is not None:
            raise InputError(f"{flag(name)} 0 {meaning}, so there would be nothing to compare.")


def refuse_unused(space: Space, named: Iterable[str]) -> None:
    """Refuse a setting that the user named, if it is for a model or optimiser that no trial has."""
    for name in named:
        other, wanted = ONLY_WITH.get(name, ("model", None))
        needed = [wanted] if wanted else list(models_with(name))
        fixed = Choice((space.given.get(other, DECLARED[other].default),))
        offered = [family.dimensions.get(other, fixed) for family in space.families]
        if needed and all(each.place_of(one) is None for each in offered for one in needed):
            raise InputError(
                f"{flag(name)} is for {flag(other)} {' or '.join(needed)}, which no trial has."
            )
