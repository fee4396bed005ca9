"""The structs that kernels take by value, as NumPy types that are read from their declarations."""

import re
from functools import cache

import numpy as np

from gnndask.backends.cuda.sources import KERNELS, read_source

_PLAIN = {"int": "i4", "unsigned": "u4", "int64": "i8", "float": "f4", "Code": "i4", "Spread": "i4"}
_FIELD = re.compile(r"^    (\w[\w ]*\*?) (\w+)(?:\[(.+)\])?;", re.MULTILINE)


@cache
def struct(name: str) -> np.dtype:
    """A struct's layout. Each field has a line of its own; a test holds the result to NVRTC's."""
    source = read_source(*sorted(file.name for file in KERNELS.iterdir() if ".cu" in file.name))
    (body,) = re.findall(rf"\nstruct (?:alignas\(16\) )?{name} {{(.*?)\n}};", source, re.DOTALL)

    def number(term: str) -> int:
        return int(term if term.isdigit() else re.findall(rf"\b{term} = (\d+)", source)[0])

    fields = []
    for kind, field, length in _FIELD.findall(body):
        dtype = "u8" if kind.endswith("*") or kind == "Salt" else _PLAIN.get(kind) or struct(kind)
        fields.append((field, dtype, (sum(map(number, length.split(" + "))),) if length else ()))
    return np.dtype(fields, align=True)


def pack(name: str, *fields: object) -> np.ndarray:
    """A struct with these fields or, given none, of zeros."""
    return np.array(fields, struct(name)) if fields else np.zeros((), struct(name))
