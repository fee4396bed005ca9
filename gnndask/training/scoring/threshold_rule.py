"""The value of `--threshold`. It imports no NumPy, so `--help` is instant."""

import re
from numbers import Real
from typing import Literal, NamedTuple

from gnndask.errors import InputError

HELP = (
    "The probability from which a class or label is predicted: a number, or chosen on the "
    "validation nodes by f1, 'precision>=0.8' or 'recall>=0.9'."
)
_RULE = re.compile(r"(?:(precision|recall)>=)?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")


class ThresholdRule(NamedTuple):
    """How a threshold is chosen."""

    kind: Literal["f1", "precision", "recall", "fixed"]
    value: float = 0.0  # the least precision or recall, or the threshold itself

    def __str__(self) -> str:
        return {"f1": "f1", "fixed": repr(self.value)}.get(self.kind, f"{self.kind}>={self.value}")

    @classmethod
    def read(cls, given: object) -> "ThresholdRule":
        plain = isinstance(given, str | Real) and not isinstance(given, bool)
        text = "".join(str(given).lower().split()).replace("≥", ">=") if plain else ""
        if text == "f1":
            return cls("f1")
        if (match := _RULE.fullmatch(text)) and 0 <= float(match[2]) <= 1:
            return cls(match[1] or "fixed", float(match[2]))  # type: ignore[arg-type]
        cut_off = " In a shell, > needs the quotes." * (text in ("precision", "recall"))
        raise InputError(
            "--threshold is f1, 'precision>=X', 'recall>=X' or X, with X from 0 to 1, "
            f"not {given!r}.{cut_off}"
        )
