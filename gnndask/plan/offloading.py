"""Move buffers to the offload space, and fetch their rows where they are needed.

Row-wise work sees a batch of an offloaded buffer at a time, and an aggregation a piece of its
results. What is read through edges is fetched whole, which in a sliced plan is one slab of columns.
"""

from collections.abc import Set
from dataclasses import replace

from gnndask.nn import ops
from gnndask.nn.value import Nodes
from gnndask.plan.kernel_ops import (
    Fetch,
    Move,
    NeighbourReduce,
    Offload,
    SpMM,
    makes_slabs,
)
from gnndask.plan.layout import slab_shape
from gnndask.plan.plan import Buffer, Plan, Stage, Step
from gnndask.plan.transfer_ops import SliceTransfer, Transfer


def can_be_offloaded(plan: Plan) -> list[Buffer]:
    """The buffers that may be offloaded. Not single columns, which kernels index by row."""
    held = {buffer for result, buffer in plan.results.items() if result.kind != "output"}
    held |= {step.inputs[0] for step in plan.steps if isinstance(step.op, SliceTransfer)}
    return [
        buffer
        for buffer in plan.buffers
        if (buffer.storage == "stored" or isinstance(buffer.op, ops.Features))
        and isinstance(buffer.rows, Nodes)
        and buffer.width > 1
        and buffer not in held
        and not isinstance(buffer.op, Transfer | Move)
        and not (makes_slabs(buffer.op) and slab_shape(plan.request.device, buffer.width)[0] > 1)
    ]


def read_whole(step: Step) -> int:
    """How many of the step's first inputs it reads at any row."""
    match step.op:
        case SpMM() | Transfer() | ops.FeatureMatMul(transposed=True):
            return 1
        case NeighbourReduce(matrices=matrices, route=route):
            return matrices * (1 + bool(route))
    return 0


def offload(plan: Plan, chosen: Set[Buffer]) -> Plan:
    offloaded = {
        buffer: replace(
            buffer,
            storage="offloaded",
            op=buffer.op if buffer.storage == "given" else Offload(buffer.op),
        )
        for buffer in chosen
    }
    stages: list[Stage] = []
    whole: dict[Buffer, Buffer] = {}
    for stage in plan.stages:
        before = whole if stages and stages[-1].phase is stage.phase else {}
        wanted = (source for step in stage.steps for source in step.inputs[: read_whole(step)])
        whole = {}
        for source in dict.fromkeys(source for source in wanted if source in chosen):
            whole[source] = before.get(source) or replace(
                source, storage="stored", op=Fetch(source.op)
            )
            if source not in before:
                fetch = Step((offloaded[source],), whole[source])
                stages.append(Stage(stage.phase, source.rows, (fetch,)))
        stages.append(_through_windows(stage, offloaded, whole))
    results = {result: offloaded.get(buffer, buffer) for result, buffer in plan.results.items()}
    return replace(plan, stages=tuple(stages), results=results)


def _through_windows(
    stage: Stage, offloaded: dict[Buffer, Buffer], whole: dict[Buffer, Buffer]
) -> Stage:
    steps: list[Step] = []
    windows: dict[Buffer, Buffer] = {}

    def window(buffer: Buffer) -> Buffer:
        return replace(buffer, rows=stage.rows, storage="piece" if stage.barrier else "batch")

    def read(source: Buffer) -> Buffer:
        if source in offloaded and source not in windows:
            windows[source] = replace(window(source), op=Fetch(source.op))
            steps.append(Step((offloaded[source],), windows[source]))
        return windows.get(source, source)

    for step in stage.steps:
        first, out = read_whole(step), step.output
        inputs = (*(whole.get(s, s) for s in step.inputs[:first]), *map(read, step.inputs[first:]))
        if out in offloaded:
            windows[out] = window(out)
            steps += [Step(inputs, windows[out]), Step((windows[out],), offloaded[out])]
        else:
            steps.append(Step(inputs, out))
    return replace(stage, steps=tuple(steps))
