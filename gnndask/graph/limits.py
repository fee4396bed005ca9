"""The largest inputs that are accepted, checked before anything is allocated for them."""

from __future__ import annotations

import psutil

from gnndask import memory_caps
from gnndask.errors import InputError
from gnndask.graph.spill import LEAST_TASK_BYTES, current_spill
from gnndask.sizes import size_text

TO_SPILL = "With prepare --memory-budget, they are kept on disk."
LIMITS = {
    "nodes": 2**31 - 2,  # node numbers are int32
    "edges": 2**40,
    "features": 2**24,
    "classes": 2**16,
    "targets": 2**16,
    "node types": 64,
    "relations": 2**16 - 1,  # their numbers are uint16
    "edge features": 2**10,
    "stored splits": 2**10,
    "unpacked bytes": 2**38,
}


def check_limit(what: str, count: int, origin: str, advice: str = "") -> None:
    if count > LIMITS[what]:
        problem = f"{origin} has {count:,} {what}; the limit is {LIMITS[what]:,}."
        raise InputError(f"{problem} {advice}".strip())


def check_memory(size: int, purpose: str, advice: str = "") -> None:
    """Refuse work that this machine could not hold, or this process within its caps."""
    available = {
        "on this machine": psutil.virtual_memory().total
    } | memory_caps.rooms_under_ulimit()
    if groups := memory_caps.rooms_in_groups():
        available["within the limit of this job or container"] = min(groups)
    if (spill := current_spill()) and spill.budget:
        available["in --memory-budget"] = max(spill.budget, LEAST_TASK_BYTES)
    where = min(available, key=available.__getitem__)
    if size > available[where]:
        raise InputError(
            f"{purpose} needs at least {size_text(size)} of memory, and there is "
            f"{size_text(max(0, available[where]))} {where}. {advice}".strip()
        )
