"""The kinds of value in a profile. Each function gives the value, or says what it must be."""

import datetime
import re
from typing import Any

WORD = re.compile(r"[\w.,:@+/=][\w.,:@+/=-]*")  # the same to a shell and to a queue's directives
UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
MOST = 4096


class Wanted(ValueError):
    """Its message ends the sentence "The key is ..."."""


def count(value: Any) -> int:
    if not (re.fullmatch(r"[0-9]{1,4}", str(value).strip()) and 1 <= int(value) <= MOST):
        raise Wanted(f"a whole number from 1 to {MOST}")
    return int(value)


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Wanted("true or false")
    return word in ("true", "yes", "on", "1")


def line(value: Any) -> str:
    text = str(value).strip() if type(value) in (str, int) else ""
    if not (text and text.isprintable()):
        raise Wanted("one line of text")
    return text


def word(value: Any) -> str:
    if type(value) not in (str, int) or not WORD.fullmatch(str(value).strip()):
        raise Wanted("one word of letters, digits and . , : @ + / = _ -")
    return str(value).strip()


def lines(value: Any) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list) and all(isinstance(each, str) for each in texts)):
        raise Wanted("a list of lines")
    return tuple(each for text in texts for each in text.splitlines() if each.strip())


def hosts(value: Any) -> tuple[str, ...]:
    wanted = Wanted('a list of different hosts, such as ["gpu1", "ada@gpu2:2222"]')
    try:
        names = tuple(" ".join(lines(value)).replace(",", " ").split())
    except Wanted:
        raise wanted from None
    pattern = r"(\w[\w.-]*@)?\w[\w.-]*(:[0-9]{1,5})?"
    if not names or len(set(names)) < len(names):
        raise wanted
    if not all(re.fullmatch(pattern, name) and _port(name) < 2**16 for name in names):
        raise wanted
    return names


def host_and_port(value: Any) -> str:
    """A port alone is on loopback. To Dask, ":8787" would be every interface."""
    found = re.fullmatch(r"(?:(\w[\w.-]*)?:)?([0-9]{1,5})", str(value).strip())
    if not found or int(found[2]) >= 2**16:
        raise Wanted('a port, or an address such as "127.0.0.1:8787"')
    return f"{found[1] or '127.0.0.1'}:{int(found[2])}"


def size(value: Any) -> int:
    """G, GB and GiB are all 2³⁰ bytes, as they are to the queues."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([kmgt])i?b?", str(value).strip().lower())
    if not found or float(found[1]) * UNITS[found[2]] < UNITS["m"]:
        raise Wanted('a size with its unit, such as "32GB"')
    return int(float(found[1]) * UNITS[found[2]])


def duration(value: Any) -> int:
    """In seconds. "04:00" is minutes to SLURM and hours to LSF, so it is refused."""
    text = value.strftime("%H:%M:%S") if isinstance(value, datetime.time) else str(value)
    text, seconds = text.strip().lower(), 0.0
    part = r"([0-9]{1,7}(?:\.[0-9]+)?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s) *"
    if clock := re.fullmatch(r"(?:([0-9]{1,3})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])", text):
        seconds = sum(
            int(number or 0) * SECONDS[unit]
            for number, unit in zip(clock.groups(), "dhms", strict=True)
        )
    elif re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(number) * SECONDS[unit[0]] for number, unit in re.findall(part, text))
    if seconds < 60:
        raise Wanted('a minute or more, written as "04:00:00", "2-00:00:00", "4h" or "90m"')
    return round(seconds)


def variables(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        and type(text) in (str, int, float, bool)
        and "\0" not in str(text)
        for name, text in value.items()
    ):
        raise Wanted('a table of variables, such as { TMPDIR = "/scratch" }')
    return {
        name: str(text).lower() if type(text) is bool else str(text) for name, text in value.items()
    }


def table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not _is_plain(value):
        raise Wanted("a table of text, numbers, lists and tables")
    return value


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float)


def _port(host: str) -> int:
    return int(host.partition(":")[2] or 0)
