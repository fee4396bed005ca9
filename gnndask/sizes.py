"""Numbers of bytes as people write them."""

import re

from gnndask.errors import InputError


def size_text(nbytes: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:,.{2 * (unit == 'GiB')}f} {unit}"
    return f"{nbytes:.0f} B"


def parse_size(text: str, flag: str) -> int:
    """As in Dask, 6GB and 6G are 6 · 10⁹ bytes, and 6GiB is 6 · 2³⁰."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found:
        raise InputError(f"{flag} is a size such as 6GB or 500MiB, not {text!r}.")
    number, prefix, binary = found.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
