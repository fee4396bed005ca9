"""The memory, disk and workers that preparing may use."""

from dataclasses import dataclass
from pathlib import Path

from gnndask.options import option
from gnndask.place_options import PlaceOptions


@dataclass(frozen=True)
class Resources(PlaceOptions):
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
