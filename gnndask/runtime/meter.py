"""Where a worker's time goes, by partition."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gnndask.backends.protocol import Backend, Mark


class Meter:
    """What belongs to no one partition, such as waiting, is shared equally among them."""

    def __init__(self, backend: Backend, partitions: int) -> None:
        self._backend = backend
        self._spans: list[tuple[int | slice, Mark, Mark]] = []
        self._waited = 0.0
        self.halo_bytes = np.zeros(partitions, np.int64)

    @contextmanager
    def computing(self, partition: int | None = None) -> Iterator[None]:
        start = self._backend.mark()
        yield
        self._spans.append(
            (slice(None) if partition is None else partition, start, self._backend.mark())
        )

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    def take(self) -> np.ndarray:
        """[partitions, 3]: compute seconds, wait seconds and halo bytes, since last taken."""
        usage = np.zeros((len(self.halo_bytes), 3))
        for partitions, start, stop in self._spans:
            usage[partitions, 0] += self._backend.seconds(start, stop) / usage[partitions, 0].size
        usage[:, 1] = self._waited / len(usage)
        usage[:, 2] = self.halo_bytes
        self._spans, self._waited, self.halo_bytes[:] = [], 0.0, 0
        return usage
