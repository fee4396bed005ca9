"""One worker's predicted memory, work and traffic, and the time that workers take together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnndask.forecast.machines import Machines
from gnndask.forecast.meta_graph import MetaGraph
from gnndask.forecast.timeline import (
    Segment,
    Timing,
    rows_by_peer,
    segments,
    sent_row_bytes,
    simulate,
)
from gnndask.plan.cost import Work, stage_work
from gnndask.plan.memory import Extent
from gnndask.plan.plan import Phase, Plan, Stage
from gnndask.runtime.executor import shared_out
from gnndask.runtime.footprint import Footprint, footprint
from gnndask.runtime.memory_budget import DoesNotFit

METRIC_SUMS_BYTES = 256  # about what an evaluation adds up


@dataclass(frozen=True, eq=False)
class Worker:
    """One worker's plan, on its part of the graph."""

    machines: Machines
    meta: MetaGraph
    plan: Plan
    memory_error: DoesNotFit | None = None

    @cached_property
    def extent(self) -> Extent:
        backend = self.machines.backend
        return self.meta.extent(self.plan, backend, backend.dtype.itemsize)

    @cached_property
    def footprint(self) -> Footprint:
        return footprint(self.machines.job, self.plan, self.meta, self.machines.backend)

    @cached_property
    def works(self) -> dict[Stage, Work]:
        meta = self.meta
        return stage_work(self.plan, self.extent, meta.edges_of, meta.feature_density)

    @cached_property
    def halo_bytes(self) -> np.ndarray:
        """What each partition receives in a training pass."""
        meta, received = self.meta, np.zeros(len(self.meta.partitions), np.int64)
        for stage in self.plan.stages:
            if (step := stage.transfer) and stage.phase in (Phase.SHARED, Phase.TRAIN):
                size = sent_row_bytes(step, self.plan, self.extent)
                for piece, readers in zip(meta.pieces(step), meta.readers(step), strict=True):
                    rows = sum(rows_by_peer(piece.received, meta.worker).values())
                    received += shared_out(round(rows * size), readers.tolist())
        return received

    @cached_property
    def table_seconds(self) -> float:
        """The optimiser's step on its learned rows, at the rate of a copy."""
        layout, slots = (
            self.plan.parameters.of_worker(self.extent.count),
            self.machines.job.optimizer.slots,
        )
        moved = 4 * (layout.trained_size - layout.summed_size) * (1 + 2 * (1 + slots))
        return moved / self.machines.rates.streamed

    def segments(self, phases: Collection[Phase], reduced_bytes: int) -> list[Segment]:
        seconds = {stage: work.seconds(self.machines.rates) for stage, work in self.works.items()}
        given = self.plan, self.extent, self.meta, self.machines.link
        return list(segments(*given, seconds, phases, reduced_bytes))


def epoch_timing(workers: Sequence[Worker]) -> Timing:
    """The training passes. An evaluation leaves the shared stages done for the first of them."""
    first = _timing(workers, [Phase.TRAIN], 4 * workers[0].plan.parameters.summed_size)
    first = Timing(first.seconds + max(each.table_seconds for each in workers), first.waiting)
    if not (more := workers[0].machines.job.schedule.passes - 1):
        return first
    again = _timing(workers, [Phase.SHARED, Phase.TRAIN], 0)
    return Timing(first.seconds + more * again.seconds, first.waiting + more * again.waiting)


def evaluation_timing(workers: Sequence[Worker]) -> Timing:
    return _timing(workers, [Phase.SHARED, Phase.EVALUATE], METRIC_SUMS_BYTES)


def _timing(workers: Sequence[Worker], phases: Collection[Phase], reduced_bytes: int) -> Timing:
    each = {worker: worker.segments(phases, reduced_bytes) for worker in set(workers)}
    return simulate([each[worker] for worker in workers], workers[0].machines.link)
