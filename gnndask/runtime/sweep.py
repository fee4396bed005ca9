"""A sweep at work: chunks of rows go to the lanes, and each batch goes through every step."""

from gnndask.backends.protocol import Array
from gnndask.nn import ops
from gnndask.plan.kernel_ops import Map
from gnndask.plan.memory import chunks_of, partial_bytes
from gnndask.plan.plan import Stage, Step
from gnndask.plan.schedule import REDUCTIONS
from gnndask.runtime.launches import Launch, Totals, bind, bind_map
from gnndask.runtime.readings import EpochSums
from gnndask.runtime.workspace import Workspace


class Sweep:
    """EpochSums are kept per chunk and added in order, so it does not matter which lane ran which.

    A backend with one chunk has no such partial sums, and adds straight into the results.
    """

    def __init__(self, stage: Stage, space: Workspace, sums: EpochSums) -> None:
        self._backend = space.backend
        self._chunks = chunks_of(stage, space.extent)
        self._batch = space.extent.batch(stage.rows)
        self._direct = space.backend.chunks == 1
        self._tallies: list[tuple[Array, Array]] = []
        self._sums: list[tuple[Array, Array]] = []
        totals: dict[Step, Totals] = {}
        for step in stage.steps:
            if isinstance(step.op, ops.Loss):
                kind = sums.evaluation if step.op.scale is None else sums.training
                partials = tallies = kind[:, step.op.member]
                if not self._direct:
                    partials = space.zeros((self._chunks, *tallies.shape[1:]), tallies.dtype)
                    self._tallies.append((partials, tallies))
                totals[step] = Totals(partials, cleared=True)
            elif isinstance(step.op, REDUCTIONS):
                total = space.array(step.output)
                partial = partial_bytes(step, space.extent)
                parts = space.partials(step, self._chunks) if partial else total[None]
                totals[step] = Totals(parts, cleared=bool(partial))
                self._sums.append((parts, total))
        self._launches = [
            _bind_all(stage, space, lane, totals)
            for lane in range(min(self._backend.lanes, self._chunks))
        ]

    def run(self, start: int, stop: int, partition: int) -> None:
        """`partition` counts this worker's partitions, which are run in order."""
        backend, batch = self._backend, self._batch
        batches = -(-(stop - start) // batch)
        chunks = max(1, min(self._chunks, batches))

        def run_batches(numbers: range, lane: int, part: int) -> None:
            for number in numbers:
                first = start + number * batch
                last = min(first + batch, stop)
                for launch in self._launches[lane]:
                    launch(first, last, part)

        def run_chunk(chunk: int, lane: int) -> None:
            for partials, _ in (*self._sums, *self._tallies):
                backend.zero(partials[chunk])
            run_batches(
                range(batches * chunk // chunks, batches * (chunk + 1) // chunks), lane, chunk
            )

        if self._direct:
            if partition == stop == 0:  # there may be no batch from row 0 to clear the sums
                for _, total in self._sums:
                    backend.zero(total)
            run_batches(range(batches), 0, partition)
            return
        backend.run_chunks(run_chunk, chunks)
        for partials, total in self._sums:
            backend.sum_partials(partials[:chunks], total, accumulate=partition > 0)
        for partials, tallies in self._tallies:
            backend.sum_partials(partials[:chunks], tallies[partition], accumulate=True)


def _bind_all(
    stage: Stage, space: Workspace, lane: int, totals: dict[Step, Totals]
) -> list[Launch]:
    """The column sums of a map's result are taken by the map's own kernel."""
    launches, waiting = [], list(stage.steps)
    while waiting:
        step = waiting.pop(0)
        unmade = {later.output for later in waiting}
        sums = (
            later
            for later in waiting
            if isinstance(later.op, ops.ColumnSums)
            and later.inputs[0] is step.output
            and unmade.isdisjoint(later.inputs)
        )
        if isinstance(step.op, Map) and (summing := next(sums, None)):
            waiting.remove(summing)
            launches.append(bind_map(step, space, lane, (summing, totals[summing])))
        else:
            launches.append(bind(step, space, lane, totals.get(step)))
    return launches
