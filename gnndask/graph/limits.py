"""The largest inputs that are accepted, checked before anything is allocated for them."""

from __future__ import annotations

from gnndask.errors import InputError

LIMITS = {
    "nodes": 2**31 - 2,  # node numbers are int32
    "edges": 2**40,
    "features": 2**24,
    "classes": 2**16,
    "targets": 2**16,
    "node types": 64,
    "stored splits": 2**10,
    "unpacked bytes": 2**38,
}


def check_limit(what: str, count: int, origin: str, advice: str = "") -> None:
    if count > LIMITS[what]:
        problem = f"{origin} has {count:,} {what}; the limit is {LIMITS[what]:,}."
        raise InputError(f"{problem} {advice}".strip())


def check_memory(size: int, purpose: str) -> None:
    """Refuse work that this machine could not hold even with nothing else running."""
    import psutil

    total = psutil.virtual_memory().total
    if size > total:
        raise InputError(
            f"{purpose} needs at least {size / 2**30:,.1f} GiB of memory, and this machine has "
            f"{total / 2**30:,.1f} GiB."
        )
