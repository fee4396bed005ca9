"""A setting is declared once, for its flag, TOML key, keyword, default, limits and help."""

import difflib
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Self, get_args, get_origin

from gnndask.errors import InputError
from gnndask.validation import Rule, Text

# What other tools call some settings, for a hint.
OTHER_NAMES = {
    "learning_rate": "lr",
    "layers": "hidden",
    "num_epochs": "epochs",
    "l2": "weight_decay",
}
BOUNDS = {"least": operator.ge, "most": operator.le, "above": operator.gt, "below": operator.lt}


def option(default: Any, group: str, help: str, **limits: float) -> Any:
    """Declares a setting as a field of an `Options` class. `group` is its heading in --help."""
    return field(default=default, metadata={"group": group, "help": help, "limits": limits})


def choice(names: Iterable[str]) -> Any:
    """The type of an option that is one of these names."""
    return Literal[tuple(names)]


@dataclass(frozen=True)
class Options:
    """Checks each option against its type and limits, and converts it to the plain type."""

    def __post_init__(self) -> None:
        for declared in declared_options(type(self)):
            value = checked_value(declared, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        """Build it from those of the options that are its own."""
        return cls(**pick(options, cls))

    def fields_of(self, kind: type) -> dict[str, Any]:
        """The options that the dataclass `kind` has a field of the same name for."""
        names = {each.name for each in fields(kind)}
        return {name: value for name, value in vars(self).items() if name in names}


def declared_options(*owners: type) -> list[Field[Any]]:
    by_name = {each.name: each for owner in owners for each in fields(owner)}
    return [each for each in by_name.values() if "limits" in each.metadata]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(declared: Field[Any]) -> Any:
    """The declared type, less any `| None`."""
    kind: Any = declared.type
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


def pick(values: Mapping[str, Any], owner: type) -> dict[str, Any]:
    return {each.name: values[each.name] for each in declared_options(owner) if each.name in values}


def refuse_unknown(names: Iterable[str], *owners: type, where: str = "") -> None:
    known = [each.name for each in declared_options(*owners)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(OTHER_NAMES.get(name, name), known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"There are {', '.join(known)}."
            raise InputError(f"There is no setting {name!r}{where}. {advice}")


def no_such(flag: str, kind: str, name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    listed = f"There are {', '.join(known[:12])}{', …' * (len(known) > 12)}."
    advice = f"Did you mean {close[0]}?" if close else listed if known else "There are none."
    return f"{flag} names {name!r}, and there is no such {kind}. {advice}"


def checked_value(declared: Field[Any], value: Any) -> Any:
    """Converts an option's value, as given by flag, file or keyword, to its declared type."""
    kind, name = value_type(declared), flag(declared.name)
    if value is None and NoneType in get_args(declared.type):
        return None
    if get_origin(kind) is Literal:
        wanted = f"one of {', '.join(get_args(kind))}"
        return Rule(wanted, kind, lambda given: str(given).lower()).read(value, name)
    if get_origin(kind) is Mapping:
        entry = get_args(kind)[1]
        wanted = f"names and {'whole ' * (entry is int)}numbers, as in a=1,b=2"
        pairs = Rule(wanted, list, lambda given: _pairs(given, entry)).read(value, name)
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"{name} gives a name twice in {value!r}.")
        return {key: _number(declared, entry, number) for key, number in pairs}
    if kind == Sequence[str]:
        return Rule("names with commas between", tuple[str, ...], _names).read(value, name)
    if get_origin(kind) is Sequence:
        items = Rule("whole numbers with commas between", list, _items).read(value, name)
        return tuple(_number(declared, int, item) for item in items)
    if kind in (int, float):
        return _number(declared, kind, value)
    if kind is bool:
        return Rule("true or false", bool).read(value, name)
    text = Rule("a path" if kind is Path else "a text", Text, _text).read(value, name)
    # Unlike pathlib, this leaves alone a ~ that names no user.
    return Path(os.path.expanduser(text)) if kind is Path else text  # noqa: PTH111


def _number(declared: Field[Any], kind: Any, value: Any) -> Any:
    name = flag(declared.name)
    number = Rule(f"a {'whole ' * (kind is int)}number", kind, _plain_number).read(value, name)
    for bound, limit in declared.metadata["limits"].items():
        if not BOUNDS[bound](number, limit):
            words = f"at {bound}" if bound in ("least", "most") else bound
            raise InputError(f"{name} is {words} {limit:,}, not {value}.")
    return number


def _plain_number(value: Any) -> float | None:
    """A finite number, such as NumPy's, as an int or a float. Anything else gives None."""
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value)):
        return None
    return int(value) if isinstance(value, Integral) else float(value)


def _text(value: Any) -> str:
    return str(path) if isinstance(path := os.fspath(value), str) else ""


def _names(value: Any) -> list[str]:
    texts = value if isinstance(value, list | tuple) else str.split(value, ",")
    return [text for text in map(str.strip, texts) if text]


def _dotted(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens nested tables to dotted keys, since TOML reads `convs.0 = 0.1` as nested."""
    for key, entry in table.items():
        if isinstance(entry, Mapping):
            yield from _dotted(entry, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


def _pairs(value: Any, kind: type) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [*_dotted(value)]
    items = (item.rsplit("=", 1) for item in _names(value))
    return [(key.strip(), kind(number)) for key, number in items]


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [int(item) for item in value.replace(",", " ").split()]
    return list(value) if isinstance(value, Iterable) else [value]
