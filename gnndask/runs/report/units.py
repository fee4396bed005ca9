"""Figures as people read them."""

from datetime import UTC, datetime
from typing import Any


def time_unit(seconds: float) -> tuple[str, float]:
    return ("ms", 1e-3) if seconds < 0.9995 else ("s", 1)


def byte_unit(count: float) -> tuple[str, float]:
    units = ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)
    return next(((unit, size) for unit, size in units if count >= 0.9995 * size), ("B", 1))


def duration(seconds: float) -> str:
    if seconds < 99.5:
        unit, size = time_unit(seconds)
        return f"{seconds / size:.3g} {unit}"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{seconds / 60:.1f} min"


def size(count: float) -> str:
    unit, each = byte_unit(count)
    return f"{count / each:.3g} {unit}"


def number(value: float) -> str:
    """At least four digits, and an exponent only where there would be too many zeros."""
    size = abs(value)
    if value and not 1e-4 <= size < 1e15:
        return f"{value:.3e}"
    decimals = 4 if size >= 0.01 or not value else 6
    return f"{value:,.{0 if size >= 9999.5 else 2 if size >= 100 else decimals}f}"


def score(value: float, name: str) -> str:
    return f"{100 * value:.2f} %" if name == "accuracy" else number(value)


def threshold_span(summary: dict[str, Any]) -> str | None:
    """A summary's threshold, or the least and the most of its labels'."""
    if (found := summary.get("threshold")) is None:
        return None
    values = sorted(found.values()) if isinstance(found, dict) else [found]
    return " to ".join(dict.fromkeys(f"{value:.4g}" for value in (values[0], values[-1])))


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
