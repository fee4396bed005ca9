"""Runs a sweep: chunks of rows go to the threads, and each batch goes through every step."""

from gnndask.backends.protocol import Array
from gnndask.nn import ops
from gnndask.nn.operands import Launch
from gnndask.plan.kernel_ops import Map
from gnndask.plan.memory import chunks_for, chunks_of
from gnndask.plan.plan import Stage, Step
from gnndask.runtime.operands import StepOperands
from gnndask.runtime.readings import EpochSums
from gnndask.runtime.workspace import Workspace

GRAIN = 64  # rows; chunks are cut at multiples of it, which products take at a time


class Sweep:
    """The bound launches of a stage of row-wise steps.

    Partial sums are per chunk and added in order, so it does not matter which thread ran which.
    """

    def __init__(self, stage: Stage, space: Workspace, sums: EpochSums) -> None:
        self._backend = space.backend
        self._chunks = chunks_of(stage, space.extent)
        self._batch = space.extent.batch(stage.rows)
        self._direct = space.backend.chunks == 1  # then sums go straight into the results
        self._metric_sums: dict[Step, Array] = {}  # by partition
        self._sums: dict[Step, Array] = {}
        self._partials: dict[Step, Array] = {}  # by chunk
        for step in stage.steps:
            if isinstance(step.op, ops.Loss):
                kind = sums.evaluation if step.op.scale is None else sums.training
                totals = self._metric_sums[step] = kind[:, step.op.member]
                if not self._direct:
                    shape = self._chunks, *totals.shape[1:]
                    self._partials[step] = space.zeros(shape, totals.dtype)
            elif isinstance(step.op, ops.Reduction):
                self._sums[step] = space.array(step.output)
                if not self._direct:
                    self._partials[step] = space.partials(step, self._chunks)
        parts = self._metric_sums if self._direct else self._partials
        self._calls = [
            [space.bind(launch, stage.rows) for launch in _launches(stage, space, thread, parts)]
            for thread in range(min(self._backend.threads, self._chunks))
        ]

    def run(self, start: int, stop: int, partition: int) -> None:
        """Run the steps on some of a partition's rows. A worker goes through its rows in order."""
        backend, batch = self._backend, self._batch
        chunks, grain = min(self._chunks, chunks_for(stop - start, batch)), min(batch, GRAIN)
        grains = -(-(stop - start) // grain)
        cuts = [min(stop, start + grains * at // chunks * grain) for at in range(chunks + 1)]

        def begin(chunk: int) -> None:
            for partials in self._partials.values():
                backend.zero(partials[chunk])

        def run_batch(first: int, last: int, chunk: int, thread: int) -> None:
            for call in self._calls[thread]:
                call(first, last, partition if self._direct else chunk)

        if self._direct and partition == stop == 0:  # no batch from row 0 may come to clear them
            for total in self._sums.values():
                backend.zero(total)
        backend.run_batches(run_batch, cuts, batch, begin)
        for step, partials in self._partials.items():
            if step in self._sums:
                backend.sum_partials(partials[:chunks], self._sums[step], accumulate=start > 0)
            else:
                backend.sum_partials(partials[:chunks], self._metric_sums[step][partition], True)


def _launches(
    stage: Stage, space: Workspace, thread: int, parts: dict[Step, Array]
) -> list[Launch]:
    """A stage's launches, with the column sums of a map's result fused into the map."""

    def of(step: Step) -> list[Launch]:
        return step.op.launches(StepOperands(step, space, {}, thread, parts.get(step)))

    launches, waiting = [], list(stage.steps)
    while waiting:
        step = waiting.pop(0)
        launches += of(step)
        for later in waiting if isinstance(step.op, Map) else ():
            sums_it = isinstance(later.op, ops.ColumnSums) and later.inputs[0] is step.output
            if sums_it and not any(each.output in later.inputs for each in waiting):
                waiting.remove(later)
                (summing,) = of(later)
                launches[-1] = Launch("map_and_sum", launches[-1].arguments + summing.arguments[1:])
                break
    return launches
