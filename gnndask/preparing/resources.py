"""The memory, disk and workers that preparing may use."""

from dataclasses import dataclass
from pathlib import Path

from gnndask.errors import InputError
from gnndask.options import Options, flag, option
from gnndask.sizes import parse_size


@dataclass(frozen=True)
class Resources(Options):
    """With a budget or a cluster, edges and features are kept on disk and not in memory."""

    memory_budget: str | int | None = option(
        None, "Place", "For each process, such as 2GB. The edges are then sorted on disk."
    )
    scratch: Path | None = option(
        None, "Place", "Where to sort; by default, beside the store. Workers must share it."
    )
    workers: int | None = option(
        None, "Place", "Start a local cluster of this many processes.", least=1, most=512
    )
    scheduler: str | None = option(None, "Place", "The address of a running Dask scheduler.")
    scheduler_file: Path | None = option(None, "Place", "The scheduler file of a running cluster.")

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
        names = ("workers", "scheduler", "scheduler_file")
        return [flag(name) for name in names if getattr(self, name)]
