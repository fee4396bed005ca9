"""What training and preparing share of their options: a memory budget, and at most one cluster."""

from gnndask.errors import InputError
from gnndask.options import Options, flag
from gnndask.sizes import parse_size

CLUSTER_OPTIONS = ("workers", "scheduler", "scheduler_file")


class PlaceOptions(Options):
    """Checks `memory_budget` and the `CLUSTER_OPTIONS`, which a subclass declares."""

    memory_budget: str | int | None

    def __post_init__(self) -> None:
        if type(self.memory_budget) in (int, float):
            object.__setattr__(self, "memory_budget", f"{self.memory_budget:.0f}B")
        super().__post_init__()
        _ = self.budget_bytes  # refused here if it is no size
        if len(self.cluster_flags) > 1:
            raise InputError(f"{' and '.join(self.cluster_flags)} each name a cluster. Give one.")

    @property
    def budget_bytes(self) -> int | None:
        given = self.memory_budget
        return None if given is None else parse_size(str(given), "--memory-budget")

    @property
    def cluster_flags(self) -> list[str]:
        return [flag(name) for name in CLUSTER_OPTIONS if getattr(self, name)]
