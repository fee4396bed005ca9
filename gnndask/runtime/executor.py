"""Runs the phases of a plan on one worker: each stage over all its partitions, then the next."""

from collections.abc import Callable
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from gnndask.backends.protocol import Array, Attention, Backend, Side
from gnndask.graph.edges import EdgeSet
from gnndask.graph.shard import release_pages
from gnndask.nn import edge_ops, ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import Fetch, Gather, SendHalo, Visit
from gnndask.plan.plan import Buffer, Phase, Plan, Stage, Step
from gnndask.plan.program import Result
from gnndask.runtime.exchange import Exchange, all_sum
from gnndask.runtime.halo import Halo, fetch_input_rows
from gnndask.runtime.job import Job
from gnndask.runtime.launches import Launch, bind
from gnndask.runtime.meter import Meter
from gnndask.runtime.readings import Readings
from gnndask.runtime.sweep import Sweep
from gnndask.runtime.territory import Territory
from gnndask.runtime.workspace import Workspace

Action = Callable[[Exchange], object]

# Launches of a stage. Each takes 2 kB of the host, and the tightest budgets make millions.
MOST_RECORDED = 10_000


class Executor:
    def __init__(
        self, plan: Plan, territory: Territory, backend: Backend, job: Job, memory_limit: int | None
    ) -> None:
        self.plan, self.backend = plan, backend
        open_shelf = partial(backend.shelf, scratch=job.scratch, memory_limit=memory_limit)
        self.space = Workspace(plan, territory, backend, open_shelf)
        self.meter = Meter(backend, len(territory.partitions))
        self.readings = Readings(job, self.space)
        self._halos: dict[Buffer, Halo] = {}
        self._actions: dict[Phase, list[Action]] = {phase: [] for phase in Phase}
        following = dict(pairwise(plan.stages))
        for (phase, small), stages in groupby(plan.stages, lambda s: (s.phase, _is_small(s))):
            actions = self._actions[phase]
            if small:
                actions.append(self._bind_small(list(stages)))
                continue
            for stage in stages:
                after = following.get(stage)
                if stage.barrier and after and any(isinstance(s.op, Fetch) for s in after.steps):
                    actions.append(partial(_expect, self.space, after))
                actions.append(self._bind(stage))

    def run(self, phase: Phase, exchange: Exchange) -> None:
        for action in self._actions[phase]:
            exchange.check()
            action(exchange)
        if phase is Phase.CONSTANTS:
            self._actions[phase].clear()
            release_pages(self.space.territory.shard.features)  # they may never be read again

    def output(self, name: str) -> np.ndarray:
        """A host copy of rows that the evaluation which has just run was asked to keep."""
        buffer = self.plan.results[Result("output", name)]
        if buffer.place == "shelved":
            return self.space.depot.read(buffer)
        return self.backend.read(self.space.array(buffer))

    def result(self, result: Result) -> Array:
        return self.space.array(self.plan.results[result])

    def sum_over_workers(
        self, array: Array, exchange: Exchange, *others: np.ndarray
    ) -> list[np.ndarray]:
        """In place. Gives the sums of the other, host arrays, which travel in the same message."""
        return _add_up(self.backend, self.meter, exchange, array, array, *others)

    def _bind(self, stage: Stage) -> Action:
        """No action holds `self`: the cycle would keep a finished run's memory from being freed."""
        step, space, meter = stage.barrier or stage.steps[0], self.space, self.meter
        match step.op:
            case SendHalo():
                return self._bind_send(step)
            case Gather() as op:
                return self._bind_gather(stage, step, op)
            case Visit() as op:
                return self._bind_visit(stage, step, op)
            case ops.AllSum():
                share, total = space.array(step.inputs[0]), space.array(step.output)
                return lambda exchange: _add_up(space.backend, meter, exchange, share, total)
        return self._each_partition(stage, Sweep(stage, space, self.readings.on_device).run)

    def _bind_small(self, stages: list[Stage]) -> Action:
        """They are recorded together, so that the backend can merge their launches."""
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

    def _each_partition(self, stage: Stage, run: Launch) -> Action:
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
            meter.halo_bytes += halo.bytes_by_partition

        return send

    def _bind_gather(self, stage: Stage, step: Step, op: Gather) -> Action:
        space, halo = self.space, self._halos.get(step.inputs[0])
        edges, epilogue = space.edges(op.edges, op.from_halo), space.epilogue(step)
        source, out = (
            halo.rows if halo else space.array(step.inputs[0]),
            space.batches(step.output, 0),
        )
        return self._over_edges(
            stage,
            [halo] if halo else [],
            lambda a, b, _: space.backend.aggregate(edges, source, out(a, b), epilogue, a),
        )

    def _bind_visit(self, stage: Stage, step: Step, visit: Visit) -> Action:
        space, op, edge_set = self.space, visit.op, visit.edges
        halos = [self._halos[source] for source in step.inputs if source in self._halos]
        read = step.inputs[len(halos) :][: visit.matrices]
        own = [space.batches(source, 0) for source in step.inputs[len(halos) + len(read) :]]
        out = space.batches(step.output, 0)
        sides = [Side(space.edges(edge_set, False), [space.array(source) for source in read])]
        if halos:
            sides.append(Side(space.edges(edge_set, True), [halo.rows[0] for halo in halos]))
        how: list[Attention] = []
        if isinstance(op, edge_ops.Attention):
            input_rows = space.node_array("input_rows", op.rows) if op.rate else None
            how.append(Attention(op.heads, op.slope, op.rate, op.numbers, input_rows))
            if op.rate:
                self._actions[Phase.CONSTANTS].append(partial(_key_edges, space, edge_set, sides))
        kernel = getattr(space.backend, op.kernel)
        return self._over_edges(
            stage,
            halos,
            lambda a, b, _: kernel(sides, [rows(a, b) for rows in own], out(a, b), a, *how),
        )

    def _over_edges(self, stage: Stage, halos: list[Halo], kernel: Launch) -> Action:
        """A partition at a time, or in pieces if any of the stage's rows are on the shelf."""
        space, meter, rows = self.space, self.meter, stage.rows
        assert isinstance(rows, Nodes)
        launches = [
            kernel if step is stage.barrier else bind(step, space, 0, None) for step in stage.steps
        ]
        pieces = (step.output for step in stage.steps if step.output.is_partial)
        piece = next((len(space.array(each)) for each in pieces), space.extent.count(rows))

        def run(start: int, stop: int, _: int) -> None:
            for first in range(start, stop, max(1, piece)):
                for launch in launches:
                    launch(first, min(first + piece, stop), 0)

        each_partition = self._each_partition(stage, run)

        def go_over_edges(exchange: Exchange) -> None:
            with meter.waiting():
                for halo in halos:
                    halo.wait()
            each_partition(exchange)

        return go_over_edges if halos else each_partition


def _is_small(stage: Stage) -> bool:
    """Whether it computes on a matrix that is whole on each worker."""
    return not (isinstance(stage.rows, Nodes) or isinstance(stage.steps[0].op, ops.AllSum))


def _expect(space: Workspace, stage: Stage, _: Exchange) -> None:
    space.depot.expect(stage)


def _key_edges(space: Workspace, edge_set: EdgeSet, sides: list[Side], exchange: Exchange) -> None:
    keys = [space.node_array("input_rows", Nodes(edge_set.source_hops))]
    if len(sides) > 1:
        keys.append(space.backend.upload(fetch_input_rows(space, edge_set, exchange)))
    sides[:] = (side._replace(input_rows=rows) for side, rows in zip(sides, keys, strict=True))


def _add_up(
    backend: Backend,
    meter: Meter,
    exchange: Exchange,
    share: Array,
    total: Array,
    *others: np.ndarray,
) -> list[np.ndarray]:
    meter.stop()
    own = backend.read(share)
    with meter.waiting():
        summed, *sums = all_sum(exchange, own, *others)
    backend.write(total, summed)
    return sums
