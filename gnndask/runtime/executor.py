"""Runs the phases of a plan on one worker: each stage over all its partitions, then the next."""

from collections.abc import Callable
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from gnndask.backends.protocol import Array
from gnndask.graph.shard import release_pages
from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fetch, SendHalo
from gnndask.plan.plan import Buffer, Phase, Stage, Step
from gnndask.plan.program import Result
from gnndask.runtime.communicator import all_reduce_on_device
from gnndask.runtime.exchange import Exchange
from gnndask.runtime.halo import Halo, fetch_input_rows
from gnndask.runtime.job import Job
from gnndask.runtime.launches import BatchCall
from gnndask.runtime.meter import Meter
from gnndask.runtime.operands import StepOperands
from gnndask.runtime.readings import Readings
from gnndask.runtime.sweep import Sweep
from gnndask.runtime.workspace import Workspace

Action = Callable[[Exchange], object]

# Launches of a stage. Each takes 2 kB of the host, and the tightest budgets make millions.
MOST_RECORDED = 10_000


class Executor:
    """Binds a plan's stages to a workspace's arrays once, and runs them a phase at a time."""

    def __init__(self, job: Job, space: Workspace) -> None:
        self.space, self.plan, self.backend = space, space.plan, space.backend
        self.meter = Meter(self.backend, len(space.local_graph.partitions))
        self.readings = Readings(job, space)
        self._halos: dict[Buffer, Halo] = {}
        self._actions: dict[Phase, list[Action]] = {phase: [] for phase in Phase}
        following = dict(pairwise(self.plan.stages))
        for (phase, small), stages in groupby(self.plan.stages, lambda s: (s.phase, _is_small(s))):
            actions = self._actions[phase]
            if small:
                actions.append(self._bind_small(list(stages)))
                continue
            for stage in stages:
                after = following.get(stage)
                if stage.barrier and after and any(isinstance(s.op, Fetch) for s in after.steps):
                    actions.append(partial(_expect, self.space, after))
                actions.append(self._bind(stage))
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

    def _bind(self, stage: Stage) -> Action:
        """A stage's action. None holds `self`: the cycle would keep a finished run's memory."""
        step, space, meter = stage.barrier or stage.steps[0], self.space, self.meter
        if isinstance(step.op, SendHalo):
            return self._bind_send(step)
        if isinstance(step.op, ops.AllReduce):
            share, total = space.array(step.inputs[0]), space.array(step.output)
            return lambda exchange: all_reduce_on_device(
                space.backend, meter, exchange, share, total
            )
        if stage.barrier:
            return self._bind_over_edges(stage, step)
        return self._each_partition(stage, Sweep(stage, space, self.readings.on_device).run)

    def _bind_small(self, stages: list[Stage]) -> Action:
        """One action for consecutive small stages, so that the backend can merge launches."""
        space, meter = self.space, self.meter
        sweeps = [
            (Sweep(stage, space, self.readings.on_device), space.extent.count(stage.rows))
            for stage in stages
        ]

        def run_all() -> None:
            for sweep, rows in sweeps:
                sweep.run(0, rows, 0)

        replay = self.backend.record(run_all)

        def run_whole(_: Exchange) -> None:
            meter.start()
            replay()

        return run_whole

    def _each_partition(self, stage: Stage, run: BatchCall) -> Action:
        assert isinstance(stage.rows, Nodes)
        meter, cuts = self.meter, self.space.extent.cuts[stage.rows]
        replays: list[Callable[[], object]] = [
            partial(run, start, stop, partition)
            for partition, (start, stop) in enumerate(pairwise(cuts))
        ]
        if len(stage.steps) * cuts[-1] // self.space.extent.batch(stage.rows) <= MOST_RECORDED:
            replays = list(map(self.backend.record, replays))

        def run_all(_: Exchange) -> None:
            for partition, replay in enumerate(replays):
                meter.start(partition)
                replay()

        return run_all

    def _bind_send(self, step: Step) -> Action:
        halo = self._halos[step.output] = Halo(step, self.space)
        meter = self.meter

        def send(exchange: Exchange) -> None:
            meter.start()
            halo.send(exchange)
            meter.halo_bytes += halo.bytes_by_partition()

        return send

    def _bind_over_edges(self, stage: Stage, step: Step) -> Action:
        """The action of a stage over edges: by partition, or in pieces if rows are offloaded."""
        space, meter = self.space, self.meter
        halos = [self._halos[source] for source in step.inputs if source in self._halos]
        calls = [
            space.bind(launch, stage.rows)
            for each in stage.steps
            for launch in each.op.launches(StepOperands(each, space, self._halos))
        ]
        pieces = (each.output for each in stage.steps if each.output.is_partial)
        piece = next((len(space.array(each)) for each in pieces), space.extent.count(stage.rows))

        def run(start: int, stop: int, _: int) -> None:
            for first in range(start, stop, max(1, piece)):
                for call in calls:
                    call(first, min(first + piece, stop), 0)

        each_partition = self._each_partition(stage, run)

        def wait_and_run(exchange: Exchange) -> None:
            with meter.waiting():
                for halo in halos:
                    halo.wait()
            each_partition(exchange)

        return wait_and_run if halos else each_partition


def _is_small(stage: Stage) -> bool:
    """Whether a stage computes on a matrix that is whole on each worker, such as a weight."""
    return not (isinstance(stage.rows, Nodes) or isinstance(stage.steps[0].op, ops.AllReduce))


def _expect(space: Workspace, stage: Stage, _: Exchange) -> None:
    space.offloader.expect(stage)
