"""A setting is declared once, for its flag, TOML key, keyword, default, limits and help."""

import difflib
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from gnndask.errors import InputError

# What other tools call some settings, for a hint.
OTHER_NAMES = {
    "learning_rate": "lr",
    "layers": "hidden",
    "num_epochs": "epochs",
    "l2": "weight_decay",
}


@dataclass(frozen=True)
class Option:
    group: str
    help: str
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None


def option(default: Any, group: str, help: str, **limits: float) -> Any:
    """A field of a dataclass that derives from `Options`."""
    return field(default=default, metadata={"option": Option(group, help, **limits)})


def choice(names: Iterable[str]) -> Any:
    """The type of an option that is one of these names."""
    return Literal[tuple(names)]


@dataclass(frozen=True)
class Options:
    """Checks each option against its type and limits, and converts it to the plain type."""

    def __post_init__(self) -> None:
        for declared in declared_options(type(self)):
            object.__setattr__(
                self, declared.name, _checked(declared, getattr(self, declared.name))
            )


def declared_options(*owners: type) -> list[Field[Any]]:
    by_name = {each.name: each for owner in owners for each in fields(owner)}
    return [each for each in by_name.values() if "option" in each.metadata]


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


def _checked(declared: Field[Any], value: Any) -> Any:
    kind, name = value_type(declared), flag(declared.name)
    if value is None and NoneType in get_args(declared.type):
        return None
    if get_origin(kind) is Literal:
        if str(value).lower() not in get_args(kind):
            raise InputError(f"{name} is one of {', '.join(get_args(kind))}, not {value!r}.")
        return str(value).lower()
    if get_origin(kind) is Mapping:
        entry_kind = get_args(kind)[1]
        pairs = [*_dotted(value)] if isinstance(value, Mapping) else _pairs(value, entry_kind, name)
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"{name} gives a name twice in {value!r}.")
        return {key: _number(declared, entry_kind, entry) for key, entry in pairs}
    if kind == Sequence[str]:
        return _texts(value, name)
    if get_origin(kind) is Sequence:
        return tuple(_number(declared, int, item) for item in _items(value, name))
    if kind in (int, float):
        return _number(declared, kind, value)
    if kind is bool and not isinstance(value, bool):
        raise InputError(f"{name} is true or false, not {value!r}.")
    if kind in (str, Path) and not (isinstance(value, str | os.PathLike) and str(value)):
        raise InputError(f"{name} is a {'path' if kind is Path else 'text'}, not {value!r}.")
    # Unlike pathlib, this leaves alone a ~ that names no user.
    return Path(os.path.expanduser(value)) if kind is Path else kind(value)  # noqa: PTH111


def _texts(value: Any, name: str) -> tuple[str, ...]:
    texts = value.split(",") if isinstance(value, str) else value
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        raise InputError(f"{name} is names with commas between, not {value!r}.")
    return tuple(text.strip() for text in texts if text.strip())


def _dotted(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `convs.0 = 0.1` as a table within a table."""
    for key, entry in table.items():
        if isinstance(entry, Mapping):
            yield from _dotted(entry, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


def _pairs(value: Any, kind: type, name: str) -> list[tuple[str, Any]]:
    try:
        items = (item.rsplit("=", 1) for item in _texts(value, name))
        return [(key.strip(), kind(number)) for key, number in items]
    except ValueError:
        wanted = f"names and {'whole ' * (kind is int)}numbers, as in a=1,b=2"
        raise InputError(f"{name} is {wanted}, not {value!r}.") from None


def _items(value: Any, name: str) -> Iterable[Any]:
    if not isinstance(value, str):
        return value if isinstance(value, Iterable) else [value]
    try:
        return [int(item) for item in value.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{name} is whole numbers with commas between, not {value!r}.") from None


def _number(declared: Field[Any], kind: type, value: Any) -> Any:
    name, limits = flag(declared.name), declared.metadata["option"]
    wanted = Integral if kind is int else Real
    is_number = isinstance(value, wanted) and not isinstance(value, bool)
    if not (is_number and abs(value) <= sys.float_info.max):
        raise InputError(f"{name} is a {'whole ' * (kind is int)}number, not {value!r}.")
    for words, limit, holds in (
        ("at least", limits.least, operator.ge),
        ("at most", limits.most, operator.le),
        ("above", limits.above, operator.gt),
        ("below", limits.below, operator.lt),
    ):
        if limit is not None and not holds(value, limit):
            raise InputError(f"{name} is {words} {limit:,}, not {value}.")
    return kind(value)
