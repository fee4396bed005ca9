"""Numbers of bytes as people write them."""

import re

from gnndask.errors import InputError
from gnndask.validation import Rule

NUMBER = r"\d{1,18}(?:\.\d*)?|\.\d+"


def size_text(nbytes: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:,.{2 * (unit == 'GiB')}f} {unit}"
    return f"{nbytes:.0f} B"


def size_bytes(text: str, binary: bool = False) -> int | None:
    """The bytes in a size with a unit, or None if the text is not one.

    6GiB is 6 · 2³⁰. 6GB and 6G are 6 · 10⁹ as in Dask, or with `binary` 6 · 2³⁰ as in SLURM.
    """
    found = re.fullmatch(rf"({NUMBER})\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found or not text.strip()[-1].isalpha():  # a bare 6 is more likely a slip than 6 bytes
        return None
    return int(_scaled(found[1], found[2], binary or bool(found[3])))


def parse_size(text: str, flag: str) -> int:
    """The bytes in a flag's size, where 6GB is 6 · 10⁹."""
    return Rule("a size such as 6GB or 500MiB", int, size_bytes).read(text, flag)


def parse_bandwidth(text: str, flag: str) -> float:
    """Parses a rate into bytes a second. 10Gb is refused, as it may mean bytes or bits."""
    units = r"(?i:(?P<bits>bits?(?:/s)?|be))|(?P<short>b(?:/s|ps))|B(?:/s|ps)"
    found = re.fullmatch(rf"({NUMBER})\s*(?:([kmgtKMGT])(i?))?(?:{units})", text.strip())
    if not (found and float(found[1]) > 1e-9):
        raise InputError(f"{flag} is a rate such as 10Gbit or 1.2GB/s, not {text!r}.")
    rate = _scaled(found[1], found[2], bool(found[3]))
    return rate / 8 if found["bits"] or found["short"] else rate


def _scaled(number: str, prefix: str | None, binary: bool) -> float:
    return float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
