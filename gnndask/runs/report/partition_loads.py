"""What an epoch costs each partition."""

from collections import deque
from statistics import fmean, median
from typing import Any, NamedTuple

from gnndask.validation import checked

RECENT_EPOCHS = 9  # times are the median of so many, since one epoch's are noisy


class Load(NamedTuple):
    """Of one partition, in one epoch."""

    partition: int
    worker: str
    compute_seconds: float
    wait_seconds: float
    halo_bytes: int
    memory_bytes: int | None


class RecentLoads:
    def __init__(self) -> None:
        self._epochs: deque[list[Load]] = deque(maxlen=RECENT_EPOCHS)

    def add(self, partitions: list[dict[str, Any]]) -> dict[str, float]:
        """Take an epoch's partitions, and give their figures for the curves."""
        if not partitions:  # `gd.steps` records none
            return {}
        rows = [[each.get(name) for name in Load._fields] for each in partitions]
        loads: list[Load] = checked(rows, list[Load], "list of partitions")
        if self._epochs and [load[:2] for load in self._epochs[-1]] != [load[:2] for load in loads]:
            self._epochs.clear()  # the graph was cut anew
        self._epochs.append(loads)
        _, _, computing, waiting, halos, memories = zip(*loads, strict=True)
        figures = {
            "compute.most": max(computing),
            "compute.mean": fmean(computing),
            "wait.mean": fmean(waiting),
            "halo.sum": sum(halos),
            "halo.most": max(halos),
        }
        if None not in memories:
            figures |= {"memory.most": max(memories), "memory.least": min(memories)}
        return figures

    def typical(self) -> list[Load]:
        return [
            epochs[-1]._replace(
                compute_seconds=median(load.compute_seconds for load in epochs),
                wait_seconds=median(load.wait_seconds for load in epochs),
            )
            for epochs in zip(*self._epochs, strict=True)
        ]
