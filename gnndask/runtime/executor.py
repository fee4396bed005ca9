"""Runs the phases of a plan on one worker: each stage over all its partitions, then the next."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import accumulate, groupby, pairwise

import numpy as np

from gnndask.backends.protocol import Array
from gnndask.graph.shard import release_pages
from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fetch, NeighbourReduce
from gnndask.plan.overlap import Compute, Event, Send, interleave
from gnndask.plan.plan import Buffer, Phase, Stage
from gnndask.plan.program import Result
from gnndask.runtime.communicator import all_reduce_on_device
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.job import Job
from gnndask.runtime.launches import BatchCall
from gnndask.runtime.meter import Meter
from gnndask.runtime.operands import StepOperands
from gnndask.runtime.readings import Readings
from gnndask.runtime.sweep import Sweep
from gnndask.runtime.transfers import Transfer, fetch_input_rows, open_transfer
from gnndask.runtime.workspace import Workspace

Action = Callable[[Exchange], object]

# Launches of a stage. Each takes 2 kB of the host, and the tightest budgets make millions.
MOST_RECORDED = 10_000


class Executor:
    """Binds a plan's stages to a workspace's arrays once, and runs them a phase at a time."""

    def __init__(self, job: Job, space: Workspace, beside: "Executor | None" = None) -> None:
        """It adds to the meter and the readings of an executor that it runs `beside`."""
        self.space, self.plan, self.backend = space, space.plan, space.backend
        partitions = len(space.local_graph.partitions)
        self.meter: Meter = beside.meter if beside else Meter(self.backend, partitions)
        self.readings: Readings = beside.readings if beside else Readings(job, space)
        self._transfers: dict[Buffer, Transfer] = {}
        for step in filter(None, (stage.transfer for stage in self.plan.stages)):
            self._transfers[step.output] = open_transfer(step, space, self._transfers)
        self._calls: dict[Stage, BatchCall] = {}
        self._readers = cache(space.local_graph.readers)
        self._following = dict(pairwise(self.plan.stages))
        self._actions: dict[Phase, list[Action]] = {}
        for phase in Phase:
            stages = [stage for stage in self.plan.stages if stage.phase is phase]
            events = interleave(stages, space.extent, space.local_graph.pieces)
            actions = self._actions[phase] = []
            for small, run in groupby(events, _is_small):
                each = list(run)
                actions += [self._bind_small(each)] if small else map(self._bind, each)
        self._actions[Phase.CONSTANTS].insert(0, partial(fetch_input_rows, space))

    def run(self, phase: Phase, exchange: Exchange) -> None:
        for action in self._actions[phase]:
            exchange.check()
            action(exchange)
        if phase is Phase.CONSTANTS:
            self._actions[phase].clear()
            release_pages(self.space.local_graph.shard.features)  # they may never be read again

    def output(self, name: str) -> np.ndarray:
        """A host copy of a named output of the last evaluation."""
        buffer = self.plan.results[Result("output", name)]
        if buffer.storage == "offloaded":
            return self.space.offloader.read(buffer)
        return self.backend.read(self.space.array(buffer))

    def result(self, result: Result) -> Array:
        return self.space.array(self.plan.results[result])

    def _bind(self, event: Event) -> Action:
        """An event's action. None holds `self`: the cycle would keep a finished run's memory."""
        space, meter = self.space, self.meter
        if isinstance(event, Compute):
            step = event.stage.steps[0]
            if isinstance(step.op, ops.AllReduce):
                share, total = space.array(step.inputs[0]), space.array(step.output)
                return lambda exchange: all_reduce_on_device(
                    space.backend, meter, exchange, share, total
                )
            return self._bind_rows(event)
        transfer, piece = self._transfers[event.step.output], event.piece
        readers = partial(self._readers, event.step)

        def send(exchange: Exchange) -> None:
            meter.start()
            transfer.send(piece, exchange)

        def wait(_: Exchange) -> None:
            with meter.waiting():
                nbytes = transfer.wait(piece)
            meter.halo_bytes += shared_out(nbytes, readers()[piece].tolist())

        return send if isinstance(event, Send) else wait

    def _bind_small(self, events: Iterable[Event]) -> Action:
        """One action for consecutive small stages, so that the backend can merge launches."""
        meter = self.meter
        sweeps = [
            partial(self._call(event.stage), 0, event.stop, 0)
            for event in events
            if isinstance(event, Compute)
        ]

        def run_all() -> None:
            for sweep in sweeps:
                sweep()

        replay = self.backend.record(run_all)

        def run_whole(_: Exchange) -> None:
            meter.start()
            replay()

        return run_whole

    def _bind_rows(self, event: Compute) -> Action:
        stage, start, stop, partition = event
        meter, extent, offloader = self.meter, self.space.extent, self.space.offloader
        after = self._following.get(stage) if stage.barrier and stage not in self._calls else None
        prefetched = after if after and any(isinstance(s.op, Fetch) for s in after.steps) else None
        replay: Callable[[], object] = partial(self._call(stage), start, stop, partition)
        launches = len(stage.steps) * extent.count(stage.rows) // extent.batch(stage.rows)
        in_windows = stage.barrier and any(step.output.is_partial for step in stage.steps)
        if in_windows and stage.barrier and isinstance(op := stage.barrier.op, NeighbourReduce):
            # A recording would hold launches for each relation, or partial sums, for each window.
            launches += (MOST_RECORDED + 1) * op.op.has_projection
        once_for_all_batches = self.backend.chunks > 1 and not in_windows
        if once_for_all_batches or launches <= MOST_RECORDED:
            replay = self.backend.record(replay)

        def run(_: Exchange) -> None:
            if prefetched:
                offloader.expect(prefetched)
            meter.start(partition)
            replay()

        return run

    def _call(self, stage: Stage) -> BatchCall:
        if stage not in self._calls:
            space, sums = self.space, self.readings.on_device
            over_edges = stage.barrier is not None
            self._calls[stage] = (
                self._over_edges(stage) if over_edges else Sweep(stage, space, sums).run
            )
        return self._calls[stage]

    def _over_edges(self, stage: Stage) -> BatchCall:
        """A stage over edges takes its rows at once, or a few at a time if they are offloaded."""
        space = self.space
        calls = [
            space.bind(launch, stage.rows)
            for each in stage.steps
            for launch in each.op.launches(StepOperands(each, space, self._transfers))
        ]
        windows = (each.output for each in stage.steps if each.output.is_partial)
        most = next((len(space.array(each)) for each in windows), space.extent.count(stage.rows))

        sums = [space.array(s.output) for s in stage.steps if not isinstance(s.output.rows, Nodes)]

        def run(start: int, stop: int, _: int) -> None:
            for total in () if start else sums:
                space.backend.zero(total)
            for first in range(start, stop, max(1, most)):
                for call in calls:
                    call(first, min(first + most, stop), 0)

        return run


def shared_out(total: int, weights: list[int]) -> np.ndarray:
    """Whole numbers in proportion to the weights, which add up to the total unless all are zero."""
    whole = sum(weights) or 1
    return np.diff([total * part // whole for part in accumulate(weights, initial=0)])


def _is_small(event: Event) -> bool:
    """Whether it computes on a matrix that is whole on each worker, such as a weight."""
    if not isinstance(event, Compute):
        return False
    stage = event.stage
    return not (isinstance(stage.rows, Nodes) or isinstance(stage.steps[0].op, ops.AllReduce))
