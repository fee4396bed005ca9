"""A sweep at work: chunks of rows go to the lanes, and each batch goes through every step."""

from gnndask.backends.protocol import Array
from gnndask.nn import ops
from gnndask.plan.memory import chunks_of, partial_bytes
from gnndask.plan.plan import Stage, Step
from gnndask.runtime.launches import bind
from gnndask.runtime.workspace import Workspace


class Sweep:
    """Sums are kept per chunk and added in order, so it does not matter which lane ran which."""

    def __init__(self, stage: Stage, space: Workspace, tallies: Array) -> None:
        self._backend = space.backend
        self._chunks = chunks_of(stage, space.extent)
        self._batch = space.extent.batch(stage.rows)
        self._tallies: list[tuple[Array, Array]] = []
        self._sums: list[tuple[Array, Array]] = []
        partials: dict[Step, Array] = {}
        for step in stage.steps:
            if isinstance(step.op, ops.Loss):
                partials[step] = space.zeros((self._chunks, *tallies.shape[2:]), tallies.dtype)
                self._tallies.append((partials[step], tallies[:, step.op.member]))
            elif partial_bytes(step, space.extent):
                partials[step] = space.partials(step, self._chunks)
                self._sums.append((partials[step], space.array(step.output)))
        self._partials = list(partials.values())
        self._launches = [
            [bind(step, space, lane, partials.get(step)) for step in stage.steps]
            for lane in range(min(self._backend.lanes, self._chunks))
        ]

    def run(self, start: int, stop: int, partition: int) -> None:
        """`partition` counts this worker's partitions, which are run in order."""
        backend, batch = self._backend, self._batch
        batches = -(-(stop - start) // batch)
        chunks = max(1, min(self._chunks, batches))

        def run_chunk(chunk: int, lane: int) -> None:
            for partials in self._partials:
                backend.zero(partials[chunk])
            for number in range(batches * chunk // chunks, batches * (chunk + 1) // chunks):
                first = start + number * batch
                last = min(first + batch, stop)
                for launch in self._launches[lane]:
                    launch(first, last, chunk)

        backend.run_chunks(run_chunk, chunks)
        for partials, total in self._sums:
            backend.sum_partials(partials[:chunks], total, accumulate=partition > 0)
        for partials, tallies in self._tallies:
            backend.sum_partials(partials[:chunks], tallies[partition], accumulate=False)
