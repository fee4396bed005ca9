"""All that the host reads in an epoch. It lies in one device array, so it costs one wait."""

from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from gnndask.backends.protocol import Array
from gnndask.graph.graph import SPLITS
from gnndask.runtime.job import Job
from gnndask.runtime.scores import metric_sums_width
from gnndask.runtime.workspace import Workspace


class EpochSums(NamedTuple):
    """An epoch's float64 sums, for each member and then an ensemble's mean prediction."""

    training: Array  # metric sums: [partitions, members, splits, …], summed over the epoch's passes
    evaluation: Array  # the same
    ranking: Array  # [members, classes, 2, splits]; see `Scorer`
    missed_probability: Array  # [1]


def shapes_of_sums(job: Job, partitions: int) -> list[tuple[int, ...]]:
    members, classes, task = len(job.network.members), job.network.outputs, job.request.graph.task
    scored = members + (members > 1)
    sums = partitions, scored, len(SPLITS), metric_sums_width(task, classes)
    return [sums, sums, (scored, len(job.ranked_classes), 2, len(SPLITS)), (1,)]


class Readings:
    """The device array that holds an epoch's `EpochSums`."""

    def __init__(self, job: Job, space: Workspace) -> None:
        self._backend = space.backend
        self._shapes = shapes_of_sums(job, len(space.local_graph.partitions))
        self._stops = list(accumulate(map(prod, self._shapes)))
        self._flat = space.zeros((self._stops[-1],), np.float64)
        self.on_device = self._cut(self._flat)

    def clear(self) -> None:
        self._backend.zero(self._flat)

    def read(self) -> EpochSums:
        return self._cut(self._backend.read(self._flat))

    def _cut(self, flat: Array) -> EpochSums:
        parts = zip(self._stops, self._shapes, strict=True)
        return EpochSums(*(flat[stop - prod(shape) : stop].reshape(shape) for stop, shape in parts))
