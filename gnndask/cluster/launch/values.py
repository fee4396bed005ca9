"""The rules for the kinds of value in a profile."""

import datetime
import json
import re
from typing import Annotated, Any

from msgspec import Meta, convert

from gnndask.durations import duration_seconds
from gnndask.sizes import size_bytes
from gnndask.validation import Rule, Text, are_distinct

WORD = re.compile(r"[\w.,:@+/=][\w.,:@+/=-]*")  # the same to a shell and to a queue's directives
SWITCHES = {"true": True, "yes": True, "on": True, "1": True}
SWITCHES |= {"false": False, "no": False, "off": False, "0": False}


def _matching(pattern: str) -> Any:
    return Annotated[str, Meta(pattern=rf"\A(?:{pattern})\Z")]


def _line(value: Any) -> str | None:
    text = str(convert(value, str | int)).strip()
    return text if text.isprintable() else None


def _lines(value: Any) -> list[str]:
    texts = convert([value] if isinstance(value, str) else value, list[str])
    return [each for text in texts for each in text.splitlines() if each.strip()]


def _hosts(value: Any) -> list[str] | None:
    names = " ".join(_lines(value)).replace(",", " ").split()
    ports = [int(name.partition(":")[2] or 0) for name in names]
    return names if names and are_distinct(names) and max(ports) < 2**16 else None


def _address(value: Any) -> str | None:
    """Returns "host:port". A port alone is on loopback: to Dask, ":8787" is every interface."""
    found = re.fullmatch(r"(?:(\w[\w.-]*)?:)?([0-9]{1,5})", str(value).strip())
    return f"{found[1] or '127.0.0.1'}:{int(found[2])}" if found and int(found[2]) < 2**16 else None


def _seconds(value: Any) -> int | None:
    text = value.strftime("%H:%M:%S") if isinstance(value, datetime.time) else str(value)
    seconds = duration_seconds(text) or 0
    return round(seconds) if seconds >= 60 else None


def _variables(value: Any) -> dict[str, str]:
    given = convert(value, dict[str, str | int | float | bool]).items()
    return {name: str(text).lower() if type(text) is bool else str(text) for name, text in given}


count = Rule(
    "a whole number from 1 to 4096",
    Annotated[int, Meta(ge=1, le=4096)],
    lambda value: int(str(value)),
)
switch = Rule("true or false", bool, lambda value: SWITCHES.get(str(value).strip().lower()))
line = Rule("one line of text", Text, _line)
word = Rule("one word of letters, digits and . , : @ + / = _ -", _matching(WORD.pattern), _line)
lines = Rule("a list of lines", tuple[str, ...], _lines)
Host = _matching(r"(\w[\w.-]*@)?\w[\w.-]*(:[0-9]{1,5})?")
hosts = Rule(
    'a list of different hosts, such as ["gpu1", "ada@gpu2:2222"]',
    tuple[Host, ...],  # type: ignore[valid-type]
    _hosts,
)
host_and_port = Rule('a port, or an address such as "127.0.0.1:8787"', str, _address)
size = Rule(
    'a size with its unit, such as "32GB"',
    Annotated[int, Meta(ge=2**20)],
    lambda value: size_bytes(str(value), binary=True),
)
duration = Rule(
    'a minute or more, written as "04:00:00", "2-00:00:00", "4h" or "90m"', int, _seconds
)
variables = Rule(
    'a table of variables, such as { TMPDIR = "/scratch" }',
    dict[_matching("[A-Za-z_][A-Za-z0-9_]*"), _matching(r"[^\0]*")],  # type: ignore[misc]
    _variables,
    secret=True,
)
table = Rule(
    "a table of text, numbers, lists and tables",
    dict[str, Any],
    lambda value: json.loads(json.dumps(value)),  # TOML has dates too
)
