"""Runs the phases of a plan on one worker: each stage over all its partitions, then the next."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gnndask.backends.protocol import TALLY_HEAD, Backend
from gnndask.graph.graph import SPLITS
from gnndask.graph.shard import release_pages
from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Gather, SendHalo
from gnndask.plan.plan import Buffer, Phase, Plan, Stage, Step
from gnndask.plan.program import Result
from gnndask.runtime.exchange import Exchange, all_sum
from gnndask.runtime.halo import Halo
from gnndask.runtime.meter import Meter
from gnndask.runtime.sweep import Sweep
from gnndask.runtime.territory import Territory
from gnndask.runtime.workspace import Workspace

Action = Callable[[Exchange], None]


class Executor:
    def __init__(self, plan: Plan, territory: Territory, backend: Backend, classes: int) -> None:
        self.plan, self.backend = plan, backend
        self.space = Workspace(plan, territory, backend)
        partitions = len(territory.partitions)
        self.meter = Meter(backend, partitions)
        shape = (partitions, len(SPLITS), TALLY_HEAD + 3 * classes)
        self.tallies = self.space.zeros(shape, np.float64)  # of the latest pass
        self._halos: dict[Buffer, Halo] = {}
        self._actions: dict[Phase, list[Action]] = {phase: [] for phase in Phase}
        for stage in plan.stages:
            self._actions[stage.phase].append(self._bind(stage))

    def run(self, phase: Phase, exchange: Exchange) -> None:
        for action in self._actions[phase]:
            exchange.check()
            action(exchange)
        if phase is Phase.CONSTANTS:
            self._actions[phase].clear()
            release_pages(self.space.territory.shard.features)  # they may never be read again

    def output(self, name: str) -> np.ndarray:
        """A host copy of rows that the evaluation which has just run was asked to keep."""
        return self.backend.read(self.space.array(self.plan.results[Result("output", name)]))

    def _bind(self, stage: Stage) -> Action:
        """No action holds `self`: the cycle would keep a finished run's memory from being freed."""
        step, space, meter = stage.steps[0], self.space, self.meter
        match step.op:
            case SendHalo():
                return self._bind_send(step)
            case Gather() as op:
                return self._bind_gather(step, op)
            case ops.AllSum():
                return self._bind_all_sum(step)
        sweep, rows = Sweep(stage, space, self.tallies), stage.rows
        if isinstance(rows, Nodes):
            return lambda _: _each_partition(space, meter, rows, sweep.run)

        def run_whole(_: Exchange) -> None:
            with meter.computing():
                sweep.run(0, rows, 0)

        return run_whole

    def _bind_send(self, step: Step) -> Action:
        halo = self._halos[step.output] = Halo(step, self.space)
        meter = self.meter

        def send(exchange: Exchange) -> None:
            with meter.computing():
                halo.send(exchange)
            meter.halo_bytes += halo.bytes_by_partition

        return send

    def _bind_gather(self, step: Step, op: Gather) -> Action:
        space, meter, halo = self.space, self.meter, self._halos.get(step.inputs[0])
        edges, epilogue = space.edges(op.edges, op.from_halo), space.epilogue(step)
        source, out = halo.rows if halo else space.array(step.inputs[0]), space.array(step.output)

        def gather(_: Exchange) -> None:
            if halo:
                with meter.waiting():
                    halo.wait()
            _each_partition(
                space,
                meter,
                Nodes(op.edges.target_hops),
                lambda a, b, _: space.backend.aggregate(edges, source, out[a:b], epilogue, a),
            )

        return gather

    def _bind_all_sum(self, step: Step) -> Action:
        share, total = self.space.array(step.inputs[0]), self.space.array(step.output)
        backend, meter = self.backend, self.meter

        def add_up(exchange: Exchange) -> None:
            own = backend.read(share)
            with meter.waiting():
                (summed,) = all_sum(exchange, own)
            backend.write(total, summed)

        return add_up


def _each_partition(
    space: Workspace, meter: Meter, rows: Nodes, run: Callable[[int, int, int], None]
) -> None:
    for partition, (start, stop) in enumerate(pairwise(space.extent.cuts[rows])):
        with meter.computing(partition):
            run(start, stop, partition)
