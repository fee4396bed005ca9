"""The kernels' source text, and the names under which they are compiled."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

KERNELS = files("gnndask.backends.cuda") / "kernels"
OPTIONS = ("--std=c++17",)
C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}


class Kernel(NamedTuple):
    """A kernel's source file and name."""

    file: str
    name: str  # with its template arguments


@cache
def read_source(*names: str) -> str:
    """The files' text with their headers inlined, since CuPy's cache would miss a header."""
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (KERNELS / name).read_text(encoding="utf-8")
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(text.splitlines(), start=1):
            if header := re.fullmatch(r'#include "(.+)"', line):
                lines += [expand(header[1]), f'#line {number + 1} "{name}"']
            else:
                lines.append("" if line == "#pragma once" else line)
        return "\n".join(lines)

    return "".join(expand(name) + "\n" for name in names)
