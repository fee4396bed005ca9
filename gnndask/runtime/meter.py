"""Where a worker's time goes, by partition."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from gnndask.backends.protocol import Backend, Mark

ALL = slice(None)
WAITING = -1  # in place of a partition


class Meter:
    """Times each partition's work. What belongs to none, such as waiting, is shared equally.

    It marks the device's stream only where work passes from one partition to another, or stops.
    """

    def __init__(self, backend: Backend, partitions: int) -> None:
        self._backend = backend
        self._marks: list[tuple[int | slice | None, Mark]] = []  # whose work begins there
        self._waited = 0.0
        self.halo_bytes = np.zeros(partitions, np.int64)

    def start(self, partition: int | slice = ALL) -> None:
        """Counts the work from here on as this partition's."""
        self._switch(partition if len(self.halo_bytes) > 1 else 0)

    def stop(self) -> Mark:
        """Gives the mark at which the work so far ends."""
        self._switch(None)
        return self._marks[-1][1]

    def _switch(self, partition: int | slice | None) -> None:
        if not self._marks or self._marks[-1][0] != partition:
            self._marks.append((partition, self._backend.mark()))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if self._backend.link:  # the device waits, while the host goes on
            self._switch(WAITING)
            yield
            self.stop()
            return
        self.stop()
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    def take(self) -> np.ndarray:
        """[partitions, 3]: compute seconds, wait seconds and halo bytes, since last taken."""
        self.stop()
        usage = np.zeros((len(self.halo_bytes), 3))
        for (owners, start), (_, stop) in pairwise(self._marks):
            if owners == WAITING:
                self._waited += self._backend.seconds(start, stop)
            elif owners is not None:
                usage[owners, 0] += self._backend.seconds(start, stop) / usage[owners, 0].size
        usage[:, 1] = self._waited / len(usage)
        usage[:, 2] = self.halo_bytes
        self._marks, self._waited, self.halo_bytes[:] = [], 0.0, 0
        return usage
