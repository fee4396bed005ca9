"""Figures as people read them."""

from datetime import UTC, datetime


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


def score(value: float, name: str) -> str:
    if name == "accuracy":
        return f"{100 * value:.2f} %"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1000 or not value else f"{value:.4g}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
