"""Recompute a buffer's rows in each sweep that reads them, so that it is never stored."""

from collections.abc import Set
from dataclasses import replace
from functools import cache

from gnndask.nn import ops
from gnndask.nn.value import Nodes, Op, Rows
from gnndask.plan.kernel_ops import Fused, Map, makes_slabs
from gnndask.plan.offloading import read_whole
from gnndask.plan.plan import Buffer, Plan, Stage, Step, Storage
from gnndask.plan.transfer_ops import JoinSlices


def can_be_recomputed(plan: Plan) -> dict[Buffer, set[Buffer]]:
    """The buffers that can be recomputed, each with those of them that it is made from."""
    sources: dict[Buffer, set[Buffer]] = {}  # the whole buffers behind a result of row-wise work
    barred = set(plan.results.values())
    tied = _tied_to_their_rows(plan)
    for stage in plan.stages:
        for step in stage.steps:
            barred.update(
                source
                for at, source in enumerate(step.inputs)
                if stage.barrier
                or at < read_whole(step)
                or not _are_among(stage.rows, source.rows)
                or (source in tied and source.rows != stage.rows)
            )
            out, parts = step.output, [source for source in step.inputs if source.is_partial]
            row_wise = isinstance(out.rows, Nodes) and not stage.barrier
            if row_wise and not isinstance(step.op, ops.Loss) and sources.keys() >= set(parts):
                sources[out] = set(step.inputs).union(*(sources[part] for part in parts))

    found: dict[Buffer, set[Buffer]] = {}
    for buffer, behind in sources.items():
        plain = buffer.width > 1 and not makes_slabs(buffer.op)
        if buffer.storage == "stored" and plain and buffer not in barred:
            nearest = behind & found.keys()
            found[buffer] = nearest.union(*(found[each] for each in nearest))
    return found


def _are_among(rows: Rows, others: Rows) -> bool:
    if not (isinstance(rows, Nodes) and isinstance(others, Nodes)):
        return False
    inner, outer = rows.hops, others.hops
    near = outer is None or (inner is not None and (0 <= inner <= outer or outer <= inner < 0))
    return near and others.type in (None, rows.type)


def _tied_to_their_rows(plan: Plan) -> set[Buffer]:
    """What follows from a product of sparse features or from slices: its rows can't be picked."""
    tied: set[Buffer] = set()
    for step in (step for stage in plan.stages if not stage.barrier for step in stage.steps):
        if isinstance(step.op, ops.FeatureMatMul | JoinSlices) or not tied.isdisjoint(step.inputs):
            tied.add(step.output)
    return tied


def recompute_buffers(plan: Plan, chosen: Set[Buffer]) -> Plan:
    makers = {step.output: step for step in plan.steps}
    stages = [_with_own_copies(stage, chosen, makers) for stage in plan.stages]
    needed, kept = set(plan.results.values()), []
    for stage in reversed(stages):
        steps = []
        for step in reversed(stage.steps):
            if step.output in needed:
                steps.append(step)
                needed.update(step.inputs)
        kept += [replace(stage, steps=tuple(reversed(steps)))] if steps else []
    recomputed = tuple(buffer for buffer in makers if buffer in chosen)
    return replace(plan, stages=tuple(reversed(kept)), recomputed=recomputed)


def _with_own_copies(stage: Stage, chosen: Set[Buffer], makers: dict[Buffer, Step]) -> Stage:
    steps: list[Step] = []
    copies: dict[Buffer, Buffer] = {}

    def made(buffer: Buffer, op: Op, inputs: tuple[Buffer, ...]) -> Buffer:
        op = replace(op, rows=stage.rows) if isinstance(op, Fused) else op
        # Kernels look up a single column by the row's own number.
        storage: Storage = "batch" if buffer.width > 1 or buffer.is_partial else "stored"
        steps.append(Step(inputs, replace(buffer, rows=stage.rows, storage=storage, op=op)))
        return steps[-1].output

    def at_hand(buffer: Buffer) -> Buffer:
        """The buffer, or a copy of this sweep's rows of it if it has to be recomputed."""
        if buffer not in copies and (buffer in chosen or buffer.is_partial):
            inputs = tuple(map(at_hand, makers[buffer].inputs))
            if buffer.rows != stage.rows:
                inputs = tuple(map(picked, inputs))
            copies[buffer] = made(buffer, buffer.op, inputs)
        return copies.get(buffer, buffer)

    @cache
    def picked(source: Buffer) -> Buffer:
        if source.rows == stage.rows or not isinstance(source.rows, Nodes):
            return source
        return made(source, Map(rows=stage.rows, width=source.width), (source,))

    for step in stage.steps:
        if step.output in chosen:
            at_hand(step.output)
        else:
            inputs = tuple(map(at_hand, step.inputs))
            steps.append(Step(inputs, step.output))
            copies[step.output] = step.output
    return replace(stage, steps=tuple(steps))
