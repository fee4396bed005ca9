"""Checks values from outside against types, with msgspec: settings, profiles and saved files."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, ValidationError, convert

from gnndask.errors import InputError

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Text = Annotated[str, Meta(min_length=1)]


class Rule(NamedTuple):
    """How to read a value that a person typed: `parse` it, then hold the result to `kind`."""

    wanted: str  # ends the sentence "The value is ..."
    kind: Any
    parse: Callable[[Any], Any] = lambda value: value
    secret: bool = False  # whether a refusal must not repeat the value

    def read(self, value: Any, name: str) -> Any:
        """Returns the value as a `kind`, or raises an InputError that begins with `name`."""
        try:
            return convert(self.parse(value), self.kind)
        except (ValidationError, ValueError, TypeError, OverflowError):
            shown = "" if self.secret else f", not {value!r}"
            raise InputError(f"{name} is {self.wanted}{shown}.") from None


def checked(value: Any, kind: Any, name: str) -> Any:
    """Returns part of a saved file as a `kind`, or raises a ValueError that calls it `name`."""
    try:
        return convert(value, kind)
    except ValidationError as error:
        raise ValueError(f"its {name} is unusable ({error})") from None


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def are_distinct(names: Sequence[str]) -> bool:
    return len(set(names)) == len(names)
